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

mod abi;
pub mod constants;
pub mod cxx;
pub mod exports;
pub mod fortran;
pub mod functions;
pub mod header;
pub mod kinds;
pub mod objects;
mod profile;
mod rows;
pub mod rust;
pub mod support;

use anyhow::Result;

pub use abi::Abi;
use constants::Section;
use functions::{Chapter, Function};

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
