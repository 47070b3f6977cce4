//! Writes `mpi.h` and `mpi_abi.h`.

use crate::constants::Section;
use crate::functions::Function;
use crate::{Abi, Table};

/// The text of the header of `abi`.
pub fn generate(table: &Table, abi: Abi) -> String {
    let (opening, types) = match abi {
        Abi::Standard => (
            "#ifndef MPI_H_ABI\n#define MPI_H_ABI",
            include_str!("../../c/standard.h"),
        ),
        Abi::OpenMpi => ("#if 1", include_str!("../../c/open_mpi.h")),
        Abi::Mpich | Abi::OpenMpiFortran => (
            "#if defined(MPI_ABI)\n#include \"mpi_abi.h\"\n#elif !defined(MPI_INCLUDED)\n#define MPI_INCLUDED",
            include_str!("../../c/mpich.h"),
        ),
    };
    let (soname, version) = (abi.soname(), env!("CARGO_PKG_VERSION"));
    let mut text = format!(
        r#"/* Trunkline's MPI interface, for {soname}. Generated; do not edit. */
{opening}

#include <stddef.h>
#include <stdint.h>

#define TRUNKLINE 1
#define TRUNKLINE_VERSION "{version}"

#ifdef __cplusplus
extern "C" {{
#endif

{types}
"#
    );
    for section in &table.sections {
        match section.c_type.strip_prefix("enum ") {
            Some(name) => define_enumeration(&mut text, name, section, abi),
            None => define_constants(&mut text, section, abi),
        }
    }
    emit!(text, "{}", include_str!("../../c/callbacks.h"));
    for chapter in &table.chapters {
        emit!(text, "/* {} */", chapter.title);
        for function in chapter.functions.iter().filter(|it| it.is_in(abi)) {
            if !function.is_foreign || function.implementation.is_some() {
                declare(&mut text, function);
            }
        }
        emit!(text);
    }
    emit!(text, "#ifdef __cplusplus\n}}\n#endif\n#endif");
    text
}

fn define_constants(text: &mut String, section: &Section, abi: Abi) {
    emit!(text, "/* {} */", section.title);
    for constant in &section.constants {
        let Some(value) = constant.value(abi) else {
            continue;
        };
        let object = constant.object.as_ref().filter(|_| abi == Abi::OpenMpi);
        if let Some(object) = object {
            emit!(text, "extern char {object}[];");
            emit!(text, "#define {} ((void *){object})", constant.name);
            continue;
        }
        let value = match section.c_type.as_str() {
            // Build systems read the version macros with patterns that allow only digits.
            "int" if value >= 0 => value.to_string(),
            "int" => format!("({value})"),
            c_type if value > 9 => format!("(({c_type}){value:#x})"),
            c_type => format!("(({c_type}){value})"),
        };
        emit!(text, "#define {} {value}", constant.name);
    }
    emit!(text);
}

/// C++ mangles an enumeration by its name, so it cannot be an `int` where MPICH has one.
fn define_enumeration(text: &mut String, name: &str, section: &Section, abi: Abi) {
    let members: Vec<_> = (section.constants.iter())
        .filter_map(|it| Some(format!("    {} = {}", it.name, it.value(abi)?)))
        .collect();
    emit!(text, "/* {} */", section.title);
    emit!(
        text,
        "typedef enum {name} {{\n{}\n}} {name};",
        members.join(",\n")
    );
    for constant in &section.constants {
        emit!(text, "#define {0} {0}", constant.name);
    }
    emit!(text);
}

fn declare(text: &mut String, function: &Function) {
    let returns = function.result_type().unwrap_or("int");
    for (name, large) in function.variants() {
        let mut list: Vec<_> = function
            .parameters()
            .map(|each| each.declaration(large))
            .collect();
        if function.variadic {
            list.push("...".to_owned());
        }
        if list.is_empty() {
            list.push("void".to_owned());
        }
        let list = list.join(", ");
        emit!(
            text,
            "{returns} {name}({list});\n{returns} P{name}({list});"
        );
    }
}
