//! The libraries behind the `MPI::` classes of MPICH's and Open MPI's headers.
//!
//! They are written in C, so that building needs no C++ compiler. Mangled names, virtual tables and
//! type information are laid out by the Itanium C++ ABI.

mod classes;
mod methods;

use anyhow::Result;

use crate::{Abi, Table, header};
use classes::{Class, Classes};
use methods::Methods;

/// The name of the C++ library of `abi`, if it has one.
pub fn soname(abi: Abi) -> Option<&'static str> {
    match abi {
        Abi::Mpich => Some("libmpicxx.so.12"),
        Abi::OpenMpi => Some("libmpi_cxx.so.40"),
        Abi::Standard | Abi::OpenMpiFortran => None,
    }
}

/// A version script that hides all but the library's interface.
pub const VISIBILITY: &str = "{ global: _Z*; ompi_*; local: *; };\n";

/// What one library is built from.
pub struct Sources {
    /// All of its C, which includes the files of `capi/cxx`.
    pub code: String,
    /// A linker script that gives its functions their mangled names.
    pub aliases: String,
}

/// The sources of the library for `abi`, which has a [`soname`].
pub fn sources(table: &Table, abi: Abi) -> Result<Sources> {
    let classes = Classes::load(abi)?;
    let mut methods = Methods::new(table);
    let mut aliases = String::new();
    for (symbol, method) in &classes.symbols {
        let (class, word) = method.split_once('.').unzip();
        let class = class.and_then(|name| classes.find(name));
        let name = methods.name(class.map(|it| classes.kind(it)), word.unwrap_or(method))?;
        emit!(aliases, "{symbol} = {name};");
    }

    let mut code = header::generate(table, abi);
    let mut tables = String::new();
    for class in &classes.all {
        declare_class(&mut code, class);
        define_class(&mut tables, &classes, class, &mut methods)?;
    }
    let own = if abi == Abi::Mpich {
        "mpich.c"
    } else {
        "open_mpi.c"
    };
    for file in ["object.h", "exceptions.c", "methods.c", "callbacks.c", own] {
        emit!(code, "#include \"{file}\"");
    }
    code += &(methods.definitions() + &tables);
    define_constants(&mut code, table, &classes, abi);
    Ok(Sources { code, aliases })
}

/// `MPI::name`, as it appears inside a symbol.
fn mangled(name: &str) -> String {
    format!("N3MPI{}{name}E", name.len())
}

fn declare_class(text: &mut String, Class { name, .. }: &Class) {
    let class = mangled(name);
    emit!(
        text,
        "extern const void *const _ZTV{class}[], *const _ZTI{class}[];"
    );
    emit!(text, "#define VPTR_{name} (_ZTV{class} + 2)");
    emit!(text, "#define TYPE_{name} _ZTI{class}");
}

/// Its name, its type information and its virtual table.
fn define_class(
    text: &mut String,
    classes: &Classes,
    class: &Class,
    methods: &mut Methods,
) -> Result<()> {
    let name = mangled(&class.name);
    let information = match classes.base(class) {
        Some(base) => format!("derived_class + 2, _ZTS{name}, TYPE_{}", base.name),
        None => format!("root_class + 2, _ZTS{name}"),
    };
    let slots = (classes.methods(class).into_iter())
        .map(|word| methods.name(Some(classes.kind(class)), word))
        .collect::<Result<Vec<_>>>()?
        .join(", ");
    emit!(text, "const char _ZTS{name}[] = \"{name}\";");
    emit!(text, "const void *const _ZTI{name}[] = {{{information}}};");
    emit!(
        text,
        "const void *const _ZTV{name}[] = {{0, _ZTI{name}, {slots}}};"
    );
    Ok(())
}

/// A variable for each constant of C. Open MPI's header defines the integers itself.
fn define_constants(text: &mut String, table: &Table, classes: &Classes, abi: Abi) {
    for section in &table.sections {
        let c_type = section.c_type.as_str();
        for constant in section
            .constants
            .iter()
            .filter(|it| it.value(abi).is_some())
        {
            let value = &constant.name;
            let Some(usual) = value.strip_prefix("MPI_") else {
                continue;
            };
            let renamed = classes.renamed.iter().find(|(_, from)| from == value);
            let name = match (renamed, usual.strip_prefix('2')) {
                (Some((name, _)), _) => mangled(name),
                (None, Some(halves)) => mangled(&format!("TWO{halves}")),
                (None, None) => mangled(usual),
            };
            let class = match (value.as_str(), abi) {
                ("MPI_COMM_NULL", Abi::Mpich) => "Nullcomm",
                ("MPI_COMM_NULL", _) => "Comm_Null",
                _ if c_type == "MPI_Comm" => "Intracomm",
                _ => c_type.trim_start_matches("MPI_"),
            };
            let is_number = ["int", "MPI_Offset"].contains(&c_type) && abi == Abi::Mpich;
            if let Some(found) = classes.find(class) {
                let member = classes.kind(found);
                emit!(
                    text,
                    "Object _Z{name} = {{VPTR_{class}, .{member} = {value}}};"
                );
            } else if is_number || ["void *", "char **", "char ***"].contains(&c_type) {
                emit!(text, "{c_type} _Z{name} = {value};");
            }
        }
    }
}
