//! The Fortran bindings: C wrappers around the C library, `mpif.h` and the two modules.
//!
//! A handle of `mpi_f08` is a structure of one integer, so all three interfaces can call the same
//! wrappers, except where `mpi_f08` passes a buffer's descriptor (`buffers`).

mod buffers;
mod declarations;
mod library;
mod symbols;
mod wrappers;

pub use declarations::{include_file, modules};
pub use library::Library;

use crate::constants::Section;
use crate::functions::Function;
use crate::kinds::{HANDLES, Parameter};
use crate::{Abi, Table};

/// How a program reaches a procedure.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    /// `mpif.h` or `use mpi`.
    Integers,
    /// `use mpi_f08`.
    F08,
    /// `use mpi_f08`, with large counts.
    F08Large,
}

impl Style {
    fn is_large(self) -> bool {
        self == Style::F08Large
    }

    /// The name of the specific procedure.
    fn name(self, function: &Function) -> String {
        let suffix = match self {
            Style::Integers => "",
            Style::F08 => "_f08",
            Style::F08Large => "_c_f08",
        };
        format!("{}{suffix}", function.name)
    }
}

/// The functions that Fortran has.
fn functions(table: &Table) -> impl Iterator<Item = &Function> {
    const ONLY_C: [&str; 6] = ["MPI_T_", "_c2f", "_f2c", "_f082c", "_toint", "_fromint"];
    table
        .functions_of(Abi::Mpich)
        .filter(|function| !function.is_foreign)
        .filter(|function| !ONLY_C.iter().any(|part| function.name.contains(part)))
}

/// The styles of `mpi_f08` in which a function exists.
fn f08_styles(function: &Function) -> &'static [Style] {
    let has_large_callback = |each: &Parameter| each.grows() && each.kind.ends_with("_fn");
    if has_large_integer(function) || function.parameters().any(has_large_callback) {
        &[Style::F08, Style::F08Large]
    } else {
        &[Style::F08]
    }
}

/// Whether Fortran can tell the large-count variant from the other, so that they share a name.
fn has_large_integer(function: &Function) -> bool {
    (function.parameters()).any(|each| each.grows() && each.c_type(false) == "int")
}

/// Whether Fortran lacks the parameter: its programs have no `argc` and `argv`.
fn is_omitted(function: &Function, parameter: &Parameter) -> bool {
    function.name.starts_with("MPI_In") && ["argc", "argv"].contains(&parameter.name.as_str())
}

fn is_handle(section: &Section) -> bool {
    let kind = section.c_type.trim_start_matches("MPI_").to_lowercase();
    HANDLES.contains(&kind.as_str())
}

fn has_error_argument(function: &Function) -> bool {
    function.returns.is_none() && !function.variadic
}

/// Whether attribute values are default integers, as in MPI-1, rather than addresses.
fn has_small_attributes(function: &Function) -> bool {
    function.name.starts_with("MPI_Attr_") || function.name.starts_with("MPI_Keyval_")
}

/// Whether the parameter is an address in C but a default integer in Fortran, as in MPI-1.
fn is_small_address(function: &Function, parameter: &Parameter, style: Style) -> bool {
    // Of the functions that take addresses, the standard ABI lacks just those of MPI-1.
    style == Style::Integers && parameter.kind == "aint" && !function.is_in(Abi::Standard)
}
