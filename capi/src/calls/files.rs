//! Adapts the `MPI_File_` calls to `raw::File`. One macro writes the many forms of reading and
//! writing.

use trunkline::raw::file::{AccessMode, Direction, Elements, Place};
use trunkline::raw::{self, Comm, Datatype, Errhandler, Error, File, Info, Request, Result};

use crate::abi::constants::*;
use crate::argument::{Arg, Input, Slot};
use crate::kinds::{self, FILES, Null, Status, TextOut, os_string};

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
    // After a failure the handle stays, for its error handler and for another try.
    file.get()?.close()?;
    FILES.remove(file.current()?)?;
    file.set(Null)
}

pub fn delete(name: Arg, _hints: &Info) -> Result<()> {
    File::delete(os_string(name)?.as_ref())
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

pub fn type_extent(file: &File, datatype: &Datatype) -> Result<isize> {
    file.view().extent_of(datatype)
}

pub fn byte_offset(file: &File, offset: i64) -> Result<i64> {
    file.view().byte_offset(offset)
}

pub fn end(file: &File, _buffer: Arg, status: Status) -> Result<()> {
    report(file.end_access(), status)
}

fn report(bytes: Result<usize>, status: Status) -> Result<()> {
    status.report(bytes.map(|bytes| raw::Status {
        bytes,
        ..raw::Status::EMPTY
    }))
}

/// Declares a module of the data-access calls in one direction.
macro_rules! access_calls {
    ($module:ident, $direction:expr) => {
        pub mod $module {
            use super::*;

            access_calls!(@at $direction, Place::At(offset), [offset], at, at_all, begin_at, start_at);
            access_calls!(@at $direction, Place::Own, [], own, own_all, begin_own, start_own);
            access_calls!(@at $direction, Place::Shared, [], shared, ordered, begin_ordered, start_shared);
        }
    };
    (@at $direction:expr, $place:expr, [$($offset:ident)?], $alone:ident, $all:ident, $begin:ident, $start:ident) => {
        pub fn $alone(file: &File, $($offset: i64,)? data: Elements, status: Status) -> Result<()> {
            // SAFETY: `data` is the call's own argument.
            report(unsafe { file.access($direction, $place, data) }, status)
        }

        pub fn $all(file: &File, $($offset: i64,)? data: Elements, status: Status) -> Result<()> {
            // SAFETY: `data` is the call's own argument.
            report(unsafe { file.access_all($direction, $place, data) }, status)
        }

        pub fn $begin(file: &File, $($offset: i64,)? data: Elements) -> Result<()> {
            // SAFETY: `data` is the call's own argument.
            unsafe { file.begin_access($direction, $place, data) }
        }

        pub fn $start(file: &File, $($offset: i64,)? data: Elements) -> Result<Request> {
            // SAFETY: `data` is the call's own argument.
            unsafe { file.start_access($direction, $place, data) }
        }
    };
}

access_calls!(read, Direction::Read);
access_calls!(write, Direction::Write);
