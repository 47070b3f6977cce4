//! The symbols that programs take from MPICH's, Intel's and Open MPI's modules, besides the calls.
//!
//! `fortran/predefined.c` has the few procedures that all these names stand for.

use super::{Library, is_handle};
use crate::kinds::HANDLES;
use crate::{Abi, Table};

/// The names that `MPI_Sizeof` has for each size, in MPICH's two modules and in Open MPI.
const SIZES: [(usize, [&str; 3]); 6] = [
    (1, ["ch ch1 i1", "character xint8", "character int8"]),
    (2, ["i2", "xint16", "int16"]),
    (
        4,
        [
            "i i4 l l4 r r4",
            "logical xint32 xreal32",
            "logical int32 real32",
        ],
    ),
    (
        8,
        [
            "cx cx8 d i8 r8",
            "xcomplex32 xint64 xreal64",
            "complex32 int64 real64",
        ],
    ),
    (16, ["cx16", "xcomplex64 xreal128", "complex64 real128"]),
    (32, ["", "xcomplex128", "complex128"]),
];

const OPERATORS: [(&str, &str); 3] = [
    ("eq", "trunkline_same_"),
    ("ne", "trunkline_other_"),
    ("neq", "trunkline_other_"),
];

const CALLBACKS: &str = "comm_dup_fn comm_null_copy_fn comm_null_delete_fn type_dup_fn \
    type_null_copy_fn type_null_delete_fn win_dup_fn win_null_copy_fn win_null_delete_fn \
    conversion_fn_null conversion_fn_null_c";

/// What gfortran and Intel's compilers call a member of a module.
fn members(module: &str, name: &str) -> [String; 2] {
    [
        format!("__{module}_MOD_{name}"),
        format!("{module}_mp_{name}_"),
    ]
}

/// Up to version 4.0 these constants were variables with names for C.
fn open_mpi_handle_names(name: &str) -> Vec<String> {
    let other = match name {
        "mpi_cxx_float_complex" => Some("mpi_cxx_complex"),
        _ => name.strip_suffix("_t"),
    };
    let mut symbols = Vec::new();
    for name in other.into_iter().chain([name]) {
        symbols.extend(members("mpi_f08_types", name));
        symbols.push(format!("ompi_f08_{name}"));
    }
    symbols
}

impl Library {
    pub(super) fn add_modules(&mut self, table: &Table, abi: Abi) {
        for callback in CALLBACKS.split_whitespace() {
            let name = format!("mpi_{callback}");
            self.member("mpi_f08_callbacks", &name, &format!("{name}_"));
            self.name_external(&name, [&*format!("{name}_"); 2]);
        }
        for name in ["dup_fn", "null_copy_fn", "null_delete_fn", "f_sync_reg"] {
            self.name_external(&format!("mpi_{name}"), [&*format!("mpi_{name}_"); 2]);
        }
        for name in ["mpi_f_sync_reg_f08", "mpi_f_sync_reg_f08ts"] {
            self.name_specific(name, ["mpi_f_sync_reg_"; 2], abi);
        }
        self.add_handles(table, abi);
        if abi == Abi::Mpich {
            self.add_mpich_modules();
        } else {
            self.add_open_mpi_modules();
        }
    }

    fn add_mpich_modules(&mut self) {
        for kind in HANDLES {
            for (operator, same) in OPERATORS {
                self.member("mpi_constants", &format!("{kind}{operator}"), same);
                for form in ["@", "f08_@_f", "f_@_f08"] {
                    let name = format!("mpi_{kind}_{}", form.replace('@', operator));
                    self.member("mpi_f08_types", &name, same);
                }
            }
        }
        for name in ["mpi_status_f082f", "mpi_status_f2f08"] {
            for prefix in ["", "p"] {
                let same = format!("{prefix}{name}_");
                self.member("mpi_f08_types", &format!("{prefix}{name}"), &same);
            }
        }
        for (size, [integers, f08, _]) in SIZES {
            let same = format!("trunkline_size_{size}_");
            for (name, vector) in product(integers, ["", "v"]) {
                self.member("mpi_sizeofs", &format!("mpi_sizeof_{name}{vector}"), &same);
            }
            for name in f08.split(' ') {
                self.member("mpi_f08_types", &format!("mpi_sizeof_{name}"), &same);
            }
        }
        for module in ["mpi_constants", "mpi_f08_types", "mpi_c_interface_types"] {
            self.add_types(module, 20);
        }
    }

    fn add_open_mpi_modules(&mut self) {
        // Version 5 moved the types to a module that `use mpi` has too.
        for module in ["mpi_f08_types", "mpi_types"] {
            for kind in HANDLES {
                for (operator, same) in OPERATORS {
                    self.member(module, &format!("ompi_{kind}_op_{operator}"), same);
                }
            }
            self.add_types(module, 24);
        }
        let ranks = (1..=15).map(|rank| format!("r{rank}"));
        let shapes: Vec<_> = ranks.chain(["scalar".to_owned()]).collect();
        for (size, [.., names]) in SIZES {
            for (name, shape) in product(names, &shapes) {
                for prefix in ["", "p"] {
                    let name = format!("{prefix}mpi_sizeof_{name}_{shape}_");
                    self.alias(&name, &format!("trunkline_size_{size}_"));
                }
            }
        }
    }

    /// Compilers pass a constant of a derived type by the address that its module gives it.
    fn add_handles(&mut self, table: &Table, abi: Abi) {
        for section in table.sections.iter().filter(|it| is_handle(it)) {
            for constant in &section.constants {
                let Some(value) = constant.value(abi) else {
                    continue;
                };
                let name = constant.name.to_lowercase();
                let names = match abi {
                    Abi::Mpich => members("mpi_f08_compile_constants", &name).to_vec(),
                    _ => open_mpi_handle_names(&name),
                };
                // An alias would lack the size that a copy relocation needs.
                for symbol in names {
                    emit!(self.source, "const MPI_Fint {symbol} = {};", value as i32);
                }
            }
        }
    }

    /// What gfortran needs to hold a handle or a status in a `class(*)`.
    fn add_types(&mut self, module: &str, status_size: usize) {
        let sized = HANDLES.map(|kind| (kind, 4)).into_iter();
        let own = (sized.chain([("status", status_size)]))
            .map(|(kind, size)| (format!("{module}_Mpi_{kind}"), size));
        let pointers = ["ptr", "funptr"].map(|it| (format!("__iso_c_binding_C_{it}"), 8));
        for (name, size) in own.chain(pointers) {
            let hash = (name.bytes()).fold(0_u32, |hash, letter| {
                hash.wrapping_mul(65599).wrapping_add(letter.into())
            });
            let hash = hash % 100_000_000;
            emit!(
                self.source,
                "DERIVED_TYPE(__{module}_MOD_, {name}, {hash}, {size});"
            );
        }
    }

    fn member(&mut self, module: &str, name: &str, same: &str) {
        for symbol in members(module, name) {
            self.alias(&symbol, same);
        }
    }
}

/// Each of `words` with each of `others`.
fn product<T>(
    words: &str,
    others: impl IntoIterator<Item = T> + Copy,
) -> impl Iterator<Item = (&str, T)> {
    (words.split_whitespace())
        .flat_map(move |word| others.into_iter().map(move |other| (word, other)))
}
