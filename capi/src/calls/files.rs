//! Adapts the `MPI_File_` calls to `raw::File`. The rows that read and write make their access
//! themselves, and pass its outcome to [`report`].

use trunkline::raw::file::AccessMode;
use trunkline::raw::{self, Comm, Datatype, Errhandler, Error, File, Info, Result};

use crate::abi::constants::*;
use crate::argument::{Arg, Input, Slot};
use crate::kinds::{self, FILES, Status, TextOut, os_string};

pub fn open(comm: &Comm, name: Arg, mode: AccessMode, info: &Info) -> Result<File> {
    let path = os_string(name).map_err(|error| File::decline_open(comm, error))?;
    File::open(comm, path.as_ref(), mode, info)
}

/// Without a valid communicator there is nobody to tell.
pub fn decline_open(comm: Arg, error: Error) -> Error {
    match kinds::Comm::read(comm) {
        Ok(comm) => File::decline_open(comm, error),
        Err(_) => error,
    }
}

/// Without a valid file there is nobody to tell.
pub fn decline(file: Arg, error: Error) -> Error {
    match kinds::File::read(file) {
        Ok(file) => file.decline(error),
        Err(_) => error,
    }
}

pub fn close(file: Slot<kinds::File>) -> Result<()> {
    let outcome = file.get()?.close();
    match outcome.as_ref().map_err(Error::comm) {
        Ok(()) => {}
        Err(Some(handler)) => handler.set_handle(file.current()?.word as usize),
        // The handle stays, for its error handler and for another try.
        Err(None) => return outcome,
    }
    FILES.free(file).and(outcome)
}

pub fn errhandler(file: Arg) -> Result<Errhandler> {
    match file.is(FILE_NULL) {
        true => Ok(File::default_errhandler()),
        false => Ok(kinds::File::read(file)?.errhandler()),
    }
}

pub fn set_errhandler(file: Arg, handler: Errhandler) -> Result<()> {
    match file.is(FILE_NULL) {
        true => File::set_default_errhandler(handler),
        false => kinds::File::read(file)?.set_errhandler(handler),
    }
    Ok(())
}

pub fn call_errhandler(file: Arg, code: i32) -> Result<()> {
    super::errors::invoke(errhandler(file)?, file.word as usize, "File", code);
    Ok(())
}

pub fn set_view(
    file: &File,
    displacement: Arg,
    etype: &Datatype,
    filetype: &Datatype,
    representation: &str,
    info: &Info,
) -> Result<()> {
    let current =
        displacement.is(DISPLACEMENT_CURRENT) && file.mode().contains(AccessMode::SEQUENTIAL);
    file.set_view(
        (!current).then_some(displacement.word),
        etype,
        filetype,
        representation,
    )?;
    file.set_info(info)
}

pub fn view(file: &File, representation: TextOut) -> Result<(i64, Datatype, Datatype)> {
    let view = file.view();
    representation.write_within(view.representation_name(), MAX_DATAREP_STRING)?;
    Ok((
        view.displacement(),
        view.etype().clone(),
        view.filetype().clone(),
    ))
}

pub fn end(file: &File, _buffer: Arg, status: Status) -> Result<()> {
    report(file.end_access(), status)
}

pub fn report(bytes: Result<usize>, status: Status) -> Result<()> {
    status.report(bytes.map(|bytes| raw::Status {
        bytes,
        ..raw::Status::EMPTY
    }))
}
