//! Creating and joining processes. Arguments that count only at the root are read only there.

use std::iter;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use trunkline::raw::{Class, Comm, Info, Program, Result};

use super::communicators;
use crate::abi::Word;
use crate::abi::constants::*;
use crate::argument::{Arg, Array, Input, Output, Slot};
use crate::kinds::{self, Combiner, Size, os_string};

fn program(command: Arg, argv: Arg, count: usize, info: Info) -> Result<Program> {
    let arguments = (0..).map(|index| argv.address_at(index));
    let words = iter::once(command).chain(arguments.take_while(|argument| argument.word != 0));
    Ok(Program {
        command: words.map(os_string).collect::<Result<_>>()?,
        count: count as u32,
        info,
    })
}

/// Gives each process its code. After a failure only the root knows how many there are.
fn spawn_programs(
    comm: &Comm,
    root: i32,
    errcodes: Arg,
    programs: impl FnOnce() -> Result<Vec<Program>>,
) -> Result<Arc<Comm>> {
    let mut wanted = 0;
    let outcome = comm.spawn(root, || {
        programs().inspect(|all| wanted = all.iter().map(|each| each.count as usize).sum())
    });
    let (count, code) = match &outcome {
        Ok(children) => (children.peer_count(), SUCCESS),
        Err(_) => (wanted, ERR_SPAWN),
    };
    if !errcodes.is(ERRCODES_IGNORE) {
        Array::<Combiner>::new(errcodes.pointing_to_ints()).write(count, iter::repeat(code))?;
    }
    outcome
}

pub fn spawn(
    command: Arg,
    argv: Arg,
    maxprocs: Arg,
    info: Arg,
    root: i32,
    comm: &Comm,
    errcodes: Arg,
) -> Result<Arc<Comm>> {
    spawn_programs(comm, root, errcodes, || {
        let (count, info) = (Size::read(maxprocs)?, kinds::Info::read(info)?);
        Ok(vec![program(command, argv, count, info)?])
    })
}

#[expect(clippy::too_many_arguments, reason = "they are the standard's")]
pub fn spawn_multiple(
    count: Arg,
    commands: Arg,
    argvs: Arg,
    maxprocs: Array<Size>,
    infos: Array<kinds::Info>,
    root: i32,
    comm: &Comm,
    errcodes: Arg,
) -> Result<Arc<Comm>> {
    spawn_programs(comm, root, errcodes, || {
        let count = Size::read(count)?;
        let each = maxprocs.read(count)?.into_iter().zip(infos.read(count)?);
        each.enumerate()
            .map(|(at, (count, info))| {
                program(commands.address_at(at), argvs.address_at(at), count, info)
            })
            .collect()
    })
}

/// The parent communicator, which has the same handle every time.
pub struct Parent(pub Option<Arc<Comm>>);

impl Output<Parent> for kinds::Comm {
    fn word(destination: Arg, Parent(comm): Parent) -> Result<Word> {
        match comm {
            Some(comm) if comm.handle() != 0 => Ok(comm.handle() as Word),
            comm => Self::word(destination, comm),
        }
    }
}

fn port(name: Arg, info: Arg) -> Result<(String, Info)> {
    Ok((kinds::String::read(name)?, kinds::Info::read(info)?))
}

pub fn accept(name: Arg, info: Arg, root: i32, comm: &Comm) -> Result<Arc<Comm>> {
    comm.accept(root, || port(name, info))
}

pub fn connect(name: Arg, info: Arg, root: i32, comm: &Comm) -> Result<Arc<Comm>> {
    comm.connect(root, || port(name, info))
}

pub fn join(fd: Arg) -> Result<Arc<Comm>> {
    if fd.word < 0 {
        return Err(fd.invalid(Class::Arg, "must be a connected socket"));
    }
    // SAFETY: the standard has the program keep the socket open during the call.
    Comm::join_socket(unsafe { BorrowedFd::borrow_raw(fd.word as i32) })
}

pub fn disconnect(handle: Slot<kinds::Comm>) -> Result<()> {
    let comm = handle.get()?.clone();
    communicators::free(handle)?;
    comm.part()
}
