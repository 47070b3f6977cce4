//! File handles, and the constants that file calls take.

use trunkline::raw::{self, Class, Result, file};

use super::{Elements, read_elements};
use crate::abi::constants::*;
use crate::abi::{Constant, Word};
use crate::argument::{Arg, Input, Output};

handle_kind!(File, raw::File, FILE_NULL, Class::File, "file");

table_kind!(File, raw::File, FILES);

/// Data that is written to a file.
pub enum ToFile {}

/// The room for data that is read from a file.
pub type FromFile = ToFile;

impl ToFile {
    pub fn read(address: Arg, count: Arg, datatype: Arg) -> Result<Elements> {
        read_elements(address, count, datatype)
    }
}

kinds!(AccessMode);

const MODES: [(Constant, file::AccessMode); 9] = [
    (MODE_RDONLY, file::AccessMode::READ_ONLY),
    (MODE_WRONLY, file::AccessMode::WRITE_ONLY),
    (MODE_RDWR, file::AccessMode::READ_WRITE),
    (MODE_CREATE, file::AccessMode::CREATE),
    (MODE_EXCL, file::AccessMode::EXCLUSIVE),
    (MODE_DELETE_ON_CLOSE, file::AccessMode::DELETE_ON_CLOSE),
    (MODE_UNIQUE_OPEN, file::AccessMode::UNIQUE_OPEN),
    (MODE_SEQUENTIAL, file::AccessMode::SEQUENTIAL),
    (MODE_APPEND, file::AccessMode::APPEND),
];

impl Input for AccessMode {
    type Value = file::AccessMode;

    fn read(arg: Arg) -> Result<file::AccessMode> {
        let given = MODES
            .iter()
            .filter(|(bit, _)| arg.word & arg.abi().value(*bit) != 0);
        let mode = given.map(|(_, flag)| *flag).collect();
        match Self::word(arg, mode)? == arg.word {
            true => Ok(mode),
            false => Err(arg.invalid(
                Class::Amode,
                "must be made of the MPI_MODE_ constants of files",
            )),
        }
    }
}

impl Output<file::AccessMode> for AccessMode {
    fn word(destination: Arg, mode: file::AccessMode) -> Result<Word> {
        let given = MODES.iter().filter(|(_, flag)| mode.contains(*flag));
        Ok(given.map(|(bit, _)| destination.abi().value(*bit)).sum())
    }
}

enumeration!(Whence, file::Whence, Class::Arg, {
    SEEK_SET => file::Whence::Start,
    SEEK_CUR => file::Whence::Current,
    SEEK_END => file::Whence::End,
});
