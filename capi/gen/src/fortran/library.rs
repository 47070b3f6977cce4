//! The generated part of one ABI's Fortran library: its wrappers, and the names that each has.

use super::buffers::has_buffers;
use super::wrappers::Wrapper;
use super::{Style, f08_styles, functions};
use crate::functions::{Form, Function};
use crate::{Abi, Table, exports, header};

/// What is compiled together with the C files in `fortran/`.
pub struct Library {
    /// The `mpi.h` that they all include.
    pub header: String,
    /// The wrappers, and the data of other libraries' modules.
    pub source: String,
    /// A linker script that gives the procedures their other names.
    pub aliases: String,
}

/// The symbols that a procedure's ordinary names and its profiling names stand for.
type Definitions<'a> = [&'a str; 2];

impl Library {
    /// The library of the MPICH ABI or of Open MPI's.
    pub fn new(table: &Table, abi: Abi) -> Self {
        let mut library = Library {
            header: c_interface(table, abi),
            source: "#include \"convert.h\"\n#include \"sections.h\"\n".to_owned(),
            aliases: String::new(),
        };
        for function in functions(table).filter(|it| !it.variants_in(abi).is_empty()) {
            library.add_function(function, abi);
        }
        library.add_modules(table, abi);
        library
    }

    fn add_function(&mut self, function: &Function, abi: Abi) {
        let first_name = function.name.to_lowercase();
        let first = Wrapper::new(function, Style::Integers, false);
        let [ordinary, profiling] = self.define(&first, &first_name, abi);
        let wrapper = [&*ordinary, &*profiling];
        self.name_external(&first_name, wrapper);
        // The standard gives the `TYPE(C_PTR)` form of these a linker name of its own.
        if function.parameters().any(|each| each.name == "baseptr") {
            self.name_external(&format!("{first_name}_cptr"), wrapper);
        }
        // Open MPI 4 has the persistent collectives as an extension.
        if abi == Abi::OpenMpi && function.form == Some(Form::Persistent) {
            let name = first_name.replacen("mpi_", "mpix_", 1);
            self.name_external(&name, wrapper);
            self.name_specific(&format!("{name}_f08"), wrapper, abi);
        }
        for &style in f08_styles(function) {
            if style.is_large() && abi == Abi::OpenMpi {
                continue;
            }
            let name = style.name(function).to_lowercase();
            match Wrapper::new(function, style, false) {
                same if same == first => self.name_specific(&name, wrapper, abi),
                other => self.add_specific(&other, &name, abi),
            }
            if has_buffers(function) && abi == Abi::Mpich {
                self.add_specific(&Wrapper::new(function, style, true), &(name + "ts"), abi);
            }
        }
    }

    /// As in MPICH, the ordinary procedure calls C's ordinary function, which a tool may have
    /// replaced. As in Open MPI, whose tools wrap Fortran themselves, it does not in that ABI.
    fn define(&mut self, wrapper: &Wrapper, name: &str, abi: Abi) -> [String; 2] {
        let profiling = wrapper.write(&mut self.source, "P", name);
        match abi {
            Abi::Mpich => [wrapper.write(&mut self.source, "", name), profiling],
            _ => [profiling.clone(), profiling],
        }
    }

    fn add_specific(&mut self, wrapper: &Wrapper, name: &str, abi: Abi) {
        let [ordinary, profiling] = self.define(wrapper, name, abi);
        self.name_specific(name, [&ordinary, &profiling], abi);
    }

    /// Names a procedure of `mpif.h` in each way that compilers and their options spell it.
    pub(super) fn name_external(&mut self, name: &str, same: Definitions) {
        for (name, same) in [name.to_owned(), format!("p{name}")].into_iter().zip(same) {
            let (one, two) = (format!("{name}_"), format!("{name}__"));
            for spelling in [name.to_uppercase(), name, one, two] {
                self.alias(&spelling, same);
            }
        }
    }

    /// Names a specific procedure of `mpi_f08`.
    pub(super) fn name_specific(&mut self, name: &str, same: Definitions, abi: Abi) {
        let ([ordinary, profiling], mut names) = (same, vec![name.to_owned()]);
        // MPICH 4.0 marked large counts at the end.
        if let Some((stem, suffix)) = name.split_once("_c_f08") {
            names.push(format!("{stem}_f08{suffix}_large"));
        }
        for name in names {
            self.alias(&format!("{name}_"), ordinary);
            self.alias(&format!("p{name}_"), profiling);
            if abi == Abi::Mpich {
                self.alias(&format!("p{}_", name.replacen('_', "r_", 1)), profiling);
            }
        }
    }

    pub(super) fn alias(&mut self, name: &str, same: &str) {
        if name != same {
            emit!(self.aliases, "{name} = {same};");
        }
    }
}

/// Under Open MPI's ABI the wrappers call the entry points that take Fortran's handles.
fn c_interface(table: &Table, abi: Abi) -> String {
    if abi == Abi::Mpich {
        return header::generate(table, abi);
    }
    let (abi, mut text) = (Abi::OpenMpiFortran, "#define OPEN_MPI\n".to_owned());
    for (name, _) in table.functions().flat_map(|it| it.variants_in(abi)) {
        emit!(text, "#define P{name} {}", exports::entry_point(abi, &name));
    }
    text + &header::generate(table, abi)
}
