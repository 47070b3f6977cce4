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
        first.write(&mut self.source, &first_name);
        let wrapper = format!("p{first_name}_");
        self.name_external(&first_name, &wrapper);
        // The standard gives the `TYPE(C_PTR)` form of these a linker name of its own.
        if function.parameters().any(|each| each.name == "baseptr") {
            self.name_external(&format!("{first_name}_cptr"), &wrapper);
        }
        // Open MPI 4 has the persistent collectives as an extension.
        if abi == Abi::OpenMpi && function.form == Some(Form::Persistent) {
            let name = first_name.replacen("mpi_", "mpix_", 1);
            self.name_external(&name, &wrapper);
            self.name_specific(&format!("{name}_f08"), &wrapper, abi);
        }
        for &style in f08_styles(function) {
            if style.is_large() && abi == Abi::OpenMpi {
                continue;
            }
            let name = style.name(function).to_lowercase();
            match Wrapper::new(function, style, false) {
                same if same == first => self.name_specific(&name, &wrapper, abi),
                other => self.add_specific(&other, &name, abi),
            }
            if has_buffers(function) && abi == Abi::Mpich {
                self.add_specific(&Wrapper::new(function, style, true), &(name + "ts"), abi);
            }
        }
    }

    fn add_specific(&mut self, wrapper: &Wrapper, name: &str, abi: Abi) {
        wrapper.write(&mut self.source, name);
        self.name_specific(name, &format!("p{name}_"), abi);
    }

    /// Names a procedure of `mpif.h` in each way that compilers and their options spell it.
    pub(super) fn name_external(&mut self, name: &str, same: &str) {
        for name in [name.to_owned(), format!("p{name}")] {
            let (one, two) = (format!("{name}_"), format!("{name}__"));
            for spelling in [name.to_uppercase(), name, one, two] {
                self.alias(&spelling, same);
            }
        }
    }

    /// Names a specific procedure of `mpi_f08`.
    pub(super) fn name_specific(&mut self, name: &str, same: &str, abi: Abi) {
        let mut names = vec![name.to_owned()];
        // MPICH 4.0 marked large counts at the end.
        if let Some((stem, suffix)) = name.split_once("_c_f08") {
            names.push(format!("{stem}_f08{suffix}_large"));
        }
        for name in names {
            let mut spellings = vec![format!("{name}_"), format!("p{name}_")];
            if abi == Abi::Mpich {
                spellings.push(format!("p{}_", name.replacen('_', "r_", 1)));
            }
            for spelling in spellings {
                self.alias(&spelling, same);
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
