//! Reads the table in `capi/table` and writes everything that follows from it.
//!
//! `capi/README.md` describes the table's syntax.

#![forbid(unsafe_code)]

/// Appends a formatted line to a `String`.
macro_rules! emit {
    ($text:expr) => { $text.push('\n') };
    ($text:expr, $($format:tt)*) => {{
        $text.push_str(&format!($($format)*));
        $text.push('\n');
    }};
}

pub mod constants;
pub mod cxx;
pub mod exports;
pub mod fortran;
pub mod functions;
pub mod header;
pub mod kinds;
pub mod objects;
pub mod rust;
pub mod support;

use anyhow::Result;

use constants::Section;
use functions::{Chapter, Function};

/// A binary interface of the C library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// The ABI of MPICH and its derivatives.
    Mpich,
    /// The ABI of MPI 5.0.
    Standard,
    /// The ABI of Open MPI 3 to 5.
    OpenMpi,
    /// Open MPI's constants with the integer handles of Fortran, for its Fortran libraries to call.
    OpenMpiFortran,
}

impl Abi {
    /// Every ABI that has entry points.
    pub const ALL: [Abi; 4] = [Abi::Mpich, Abi::Standard, Abi::OpenMpi, Abi::OpenMpiFortran];
    /// Those that have a library of their own, in the order of the table's columns.
    pub const LIBRARIES: [Abi; 3] = [Abi::Mpich, Abi::Standard, Abi::OpenMpi];
    /// Those for which programs can be compiled with our headers.
    pub const WITH_HEADER: [Abi; 2] = [Abi::Mpich, Abi::Standard];

    /// The ABI whose library and constants this one uses.
    pub fn library(self) -> Abi {
        match self {
            Abi::OpenMpiFortran => Abi::OpenMpi,
            own => own,
        }
    }

    /// The name by which programs ask for this ABI's library.
    pub fn soname(self) -> &'static str {
        match self {
            Abi::Mpich => "libmpi.so.12",
            Abi::Standard => "libmpi_abi.so.1",
            Abi::OpenMpi | Abi::OpenMpiFortran => "libmpi.so.40",
        }
    }

    /// The name of this ABI's header, if it is one of [`Self::WITH_HEADER`].
    pub fn header(self) -> &'static str {
        match self {
            Abi::Standard => "mpi_abi.h",
            _ => "mpi.h",
        }
    }

    /// Whether handles other than files are `int`s rather than pointers.
    pub fn has_integer_handles(self) -> bool {
        matches!(self, Abi::Mpich | Abi::OpenMpiFortran)
    }
}

/// The whole table.
pub struct Table {
    /// The functions, by chapter.
    pub chapters: Vec<Chapter>,
    /// The constants, by type and purpose.
    pub sections: Vec<Section>,
}

impl Table {
    /// Parses the table that was compiled into this crate.
    pub fn load() -> Result<Table> {
        Ok(Table {
            chapters: functions::load(&kinds::Kinds::load()?)?,
            sections: constants::load()?,
        })
    }

    /// Every function, whichever ABI has it.
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.chapters.iter().flat_map(|chapter| &chapter.functions)
    }

    /// The functions of one ABI.
    pub fn functions_of(&self, abi: Abi) -> impl Iterator<Item = &Function> {
        self.functions().filter(move |function| function.is_in(abi))
    }
}

/// The rows of a table file: comments and blank lines dropped, indented lines joined to the last.
fn rows(text: &str) -> Vec<String> {
    let mut rows: Vec<String> = Vec::new();
    for line in text.lines() {
        let content = line.trim();
        if content.is_empty() || content.starts_with('#') {
            continue;
        }
        match rows.last_mut() {
            Some(row) if line.starts_with(' ') => *row = format!("{row} {content}"),
            _ => rows.push(content.to_owned()),
        }
    }
    rows
}
