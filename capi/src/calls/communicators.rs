//! Groups and communicators.

use std::collections::BTreeMap;
use std::slice;
use std::sync::{Arc, Mutex};

use trunkline::raw::{Class, Comm, Errhandler, Info, Request, Result, SplitType};

use crate::abi::Word;
use crate::abi::constants::*;
use crate::argument::{Arg, Input, Slot};
use crate::handles::{Reserved, lock};
use crate::kinds::{self, COMMS, GROUPS, NameOut, Null, open_info};
use crate::raise;

/// The communicators that are still being made, with the error handlers that they were given since.
static UNFINISHED: Mutex<BTreeMap<Word, Option<Errhandler>>> = Mutex::new(BTreeMap::new());

pub fn triples(count: usize, ranges: Arg) -> Result<Vec<[i32; 3]>> {
    if count == 0 {
        return Ok(Vec::new());
    }
    ranges.require_address()?;
    // SAFETY: by the contract of `Arg`, the array holds `count` triples.
    Ok(unsafe { slice::from_raw_parts(ranges.pointer(), count) }.to_vec())
}

pub fn free_group(group: Slot<kinds::Group>) -> Result<()> {
    let handle = group.current()?;
    if !handle.is(GROUP_EMPTY) {
        GROUPS.remove(handle)?;
    }
    group.set(Null)
}

pub fn start_dup(comm: &Comm, info: Option<&Info>, new: Slot<kinds::Comm>) -> Result<Request> {
    let unfinished = Unfinished::stored_in(new)?;
    Ok(comm.idup(info, move |made| unfinished.finish(made)))
}

pub fn start_shrink(comm: &Comm, new: Slot<kinds::Comm>) -> Result<Request> {
    let unfinished = Unfinished::stored_in(new)?;
    Ok(comm.ishrink(move |made| unfinished.finish(made)))
}

/// The handle of a communicator that is being made, which goes with this if that fails.
struct Unfinished(Option<Reserved>);

impl Unfinished {
    /// The handle is stored at once, since programs copy it and let the variable go.
    fn stored_in(new: Slot<kinds::Comm>) -> Result<Self> {
        new.pointer().require_address()?;
        let reserved = COMMS.reserve()?;
        new.set(&reserved)?;
        lock(&UNFINISHED).insert(reserved.handle(), None);
        Ok(Self(Some(reserved)))
    }

    fn finish(mut self, made: Arc<Comm>) {
        let reserved = self.0.take().expect("only this call takes it");
        made.set_handle(reserved.handle() as usize);
        // Held until the handle works, so that `set_errhandler` finds it in one place or the other.
        let mut unfinished = lock(&UNFINISHED);
        if let Some(Some(handler)) = unfinished.remove(&reserved.handle()) {
            made.set_errhandler(handler);
        }
        COMMS.fill(reserved, made);
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some(reserved) = self.0.take() {
            // Dropping the handler may run a program's destructor, so the lock is released first.
            let _handler = lock(&UNFINISHED).remove(&reserved.handle());
            COMMS.release(reserved);
        }
    }
}

/// mpi4py calls this for a duplicate before it waits for it, as other libraries allow.
pub fn set_errhandler(comm: Arg, handler: Errhandler) -> Result<()> {
    if let Some(wanted) = lock(&UNFINISHED).get_mut(&comm.word) {
        *wanted = Some(handler);
        return Ok(());
    }
    raise::set_comm_handler(kinds::Comm::read(comm)?, handler);
    Ok(())
}

/// The hardware that one of Open MPI's `OMPI_COMM_TYPE_` constants names, up to that of a host.
fn open_mpi_resource(kind: Arg) -> Option<&'static str> {
    const RESOURCES: [&str; 9] = [
        "hwthread", "core", "l1", "l2", "l3", "socket", "numa", "board", "host",
    ];
    let resource = RESOURCES.get(usize::try_from(kind.word - 1).ok()?);
    resource.copied().filter(|_| kind.abi().is_open_mpi())
}

/// An unguided split tells the program, in its own info object, what the new members share.
pub fn split_type(comm: &Comm, kind: Arg, key: i32, info: Arg) -> Result<Option<Arc<Comm>>> {
    let hints = kinds::Info::read(info)?;
    if let Some(resource) = open_mpi_resource(kind) {
        let hints = Info::from_iter([("mpi_hw_resource_type", resource.to_owned())]);
        return comm.split_type(Some(SplitType::HardwareGuided), key, &hints);
    }
    let kind = kinds::SplitType::read(kind)?;
    if kind != Some(SplitType::HardwareUnguided) {
        return comm.split_type(kind, key, &hints);
    }
    let Some((part, resource)) = comm.split_unguided(key, &hints)? else {
        return Ok(None);
    };
    if !info.is(INFO_NULL) {
        open_info(info)?.set("mpi_hw_resource_type", resource)?;
    }
    Ok(Some(part))
}

pub fn free(comm: Slot<kinds::Comm>) -> Result<()> {
    let handle = comm.current()?;
    if handle.is(COMM_WORLD) || handle.is(COMM_SELF) {
        return Err(handle.refuse(Class::Comm, "is predefined, and so cannot be freed"));
    }
    comm.get()?.free()?;
    raise::keep_handler(COMMS.remove(handle)?.as_ref());
    comm.set(Null)
}

pub fn get_name(comm: Arg, name: NameOut) -> Result<()> {
    if comm.is(COMM_NULL) {
        return name.write(COMM_NULL.name, MAX_OBJECT_NAME);
    }
    name.write(&kinds::Comm::read(comm)?.name(), MAX_OBJECT_NAME)
}

pub fn create_inter(
    local: &Comm,
    leader: i32,
    bridge: Arg,
    remote_leader: i32,
    tag: i32,
) -> Result<Arc<Comm>> {
    let bridge = (local.rank() == leader)
        .then(|| kinds::Comm::read(bridge))
        .transpose()?;
    local.create_inter(leader, bridge.map(|bridge| (&**bridge, remote_leader)), tag)
}
