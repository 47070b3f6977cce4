//! Adapts the one-sided calls and the `MPI_Win_` calls to `raw::Window`.

use trunkline::raw::datatype::Builtin;
use trunkline::raw::{
    Buffer, Class, Comm, Datatype, Errhandler, Group, Info, LockKind, Op, PROC_NULL, Request,
    Result, Target, Window,
};

use super::errors::invoke;
use super::not_negative;
use crate::abi::constants::{MAX_OBJECT_NAME, MODE_NOCHECK, MODE_NOSUCCEED, WIN_NULL};
use crate::argument::{Arg, Input, Slot};
use crate::kinds::{
    self, Assertion, AttributeOut, Block, Family, KeyNumber, Keyval, NameOut, NewKey, Null,
    OpenWindow, PointerOut, WINDOWS,
};

fn dimensions(size: isize, unit: isize) -> Result<(usize, usize)> {
    let len = not_negative("size", size, Class::Size)?;
    Ok((len, not_negative("disp_unit", unit, Class::Disp)?))
}

/// Checks the address of `len` bytes that are lent to a window.
fn lent(base: Arg, len: usize) -> Result<*mut u8> {
    if len > 0 {
        base.require_address()?;
    }
    Ok(base.pointer())
}

pub unsafe fn create(base: Arg, size: isize, unit: isize, _: &Info, comm: &Comm) -> Result<Window> {
    let (len, unit) = dimensions(size, unit)?;
    // SAFETY: the caller's promise.
    unsafe { Window::create(comm, lent(base, len)?, len, unit) }
}

pub fn allocate<const SHARED: bool>(
    size: isize,
    unit: isize,
    info: &Info,
    comm: &Comm,
    base: PointerOut,
) -> Result<Window> {
    let (len, unit) = dimensions(size, unit)?;
    let window = match SHARED {
        false => Window::allocate_with(comm, len, unit, info),
        true => Window::allocate_shared_with(comm, len, unit, info),
    };
    window.inspect(|window| base.set(window.local().base))
}

pub fn create_dynamic(_: &Info, comm: &Comm) -> Result<Window> {
    Window::dynamic(comm)
}

pub fn shared_query(window: &Window, rank: i32, base: PointerOut) -> Result<(usize, usize)> {
    let segment = window.shared_query((rank != PROC_NULL).then_some(rank))?;
    base.set(segment.base);
    Ok((segment.len, segment.unit))
}

pub unsafe fn attach(window: &Window, base: Arg, size: isize) -> Result<()> {
    let len = not_negative("size", size, Class::Size)?;
    // SAFETY: the caller's promise.
    unsafe { window.attach(lent(base, len)?, len) }
}

pub fn detach(window: &Window, base: Arg) -> Result<()> {
    window.detach(base.pointer())
}

pub fn free(window: Slot<kinds::Win>) -> Result<()> {
    let outcome = window.get()?.free();
    if window.get()?.is_freed() {
        WINDOWS.remove(window.current()?)?;
        window.set(Null)?;
    }
    outcome
}

pub fn group(window: &Window) -> &Group {
    window.comm().group()
}

/// The standard lets every hint be ignored.
pub fn set_info(_: &Window, _: &Info) {}

pub fn get_name(window: Arg, name: NameOut) -> Result<()> {
    if window.is(WIN_NULL) {
        return name.write(WIN_NULL.name, MAX_OBJECT_NAME);
    }
    name.write(&kinds::Win::read(window)?.comm().name(), MAX_OBJECT_NAME)
}

pub fn set_name(window: &Window, name: &str) {
    window.comm().set_name(name);
}

pub fn errhandler(window: &Window) -> Errhandler {
    window.comm().errhandler()
}

pub fn set_errhandler(window: &Window, handler: Errhandler) {
    window.comm().set_errhandler(handler);
}

pub fn call_errhandler(window: &Window, code: i32) {
    invoke(errhandler(window), window.comm().handle(), "Win", code);
}

pub fn create_key(copy: Arg, delete: Arg, state: Arg) -> NewKey {
    NewKey(Family::Win, copy, delete, state)
}

pub fn free_key(key: Slot<Keyval>) -> Result<()> {
    key.get()?.free(Family::Win)?;
    key.set(Null)
}

pub fn set_attribute(window: &Window, key: KeyNumber, value: Arg) -> Result<()> {
    let comm = window.comm();
    key.set(Family::Win, comm.attributes(), comm.handle(), value)
}

pub fn get_attribute(window: &OpenWindow, key: KeyNumber, value: AttributeOut) -> Result<bool> {
    let found = match window.predefined(key.0) {
        None => window.comm().attributes().get(&key.of(Family::Win)?),
        predefined => predefined,
    };
    Ok(found.map(|found| value.set(found)).is_some())
}

pub fn delete_attribute(window: &Window, key: KeyNumber) -> Result<()> {
    window
        .comm()
        .attributes()
        .delete(window.comm().handle(), &key.of(Family::Win)?)
}

#[inline(always)]
pub unsafe fn put(data: &Buffer, target: Target, window: &Window) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { window.put(data, &target) }
}

#[inline(always)]
pub unsafe fn get(room: &Buffer, target: Target, window: &Window) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { window.get(room, &target) }
}

pub unsafe fn accumulate(data: &Buffer, target: Target, op: &Op, window: &Window) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { window.accumulate(data, None, &target, op) }
}

/// The operand of `op`, whose arguments may hold anything if it is `MPI_NO_OP`.
fn operand(op: &Op, read: impl FnOnce() -> Result<Buffer>) -> Result<Buffer> {
    if op.as_builtin() == Some(Builtin::NoOp) {
        Ok(Buffer::empty())
    } else {
        read()
    }
}

pub unsafe fn get_accumulate(
    data: Block,
    room: &Buffer,
    target: Target,
    op: &Op,
    window: &Window,
) -> Result<()> {
    let data = operand(op, || Ok(data.elements()?.buffer()))?;
    // SAFETY: the caller's promise.
    unsafe { window.accumulate(&data, Some(room), &target, op) }
}

pub unsafe fn fetch_and_op(
    data: Arg,
    room: Arg,
    datatype: &Datatype,
    rank: i32,
    displacement: isize,
    op: &Op,
    window: &Window,
) -> Result<()> {
    let element = |address| {
        Ok(Buffer::typed(
            kinds::base(address, 1, datatype)?,
            1,
            datatype,
        ))
    };
    let (data, room) = (operand(op, || element(data))?, element(room)?);
    let target = Target {
        rank,
        displacement,
        count: 1,
        datatype,
    };
    // SAFETY: the caller's promise.
    unsafe { window.accumulate(&data, Some(&room), &target, op) }
}

pub unsafe fn compare_and_swap(
    new: Arg,
    expected: Arg,
    room: Arg,
    datatype: &Datatype,
    rank: i32,
    displacement: isize,
    window: &Window,
) -> Result<()> {
    let element = |address| kinds::base(address, 1, datatype);
    let target = Target {
        rank,
        displacement,
        count: 1,
        datatype,
    };
    // SAFETY: the caller's promise.
    unsafe { window.compare_and_swap(element(new)?, element(expected)?, element(room)?, &target) }
}

pub unsafe fn rput(data: &Buffer, target: Target, window: &OpenWindow) -> Result<Request> {
    // SAFETY: the caller's promise.
    unsafe { put(data, target, window) }.map(|()| window.completion(target.rank))
}

pub unsafe fn rget(room: &Buffer, target: Target, window: &OpenWindow) -> Result<Request> {
    // SAFETY: the caller's promise.
    unsafe { get(room, target, window) }.map(|()| window.completion(target.rank))
}

pub unsafe fn raccumulate(
    data: &Buffer,
    target: Target,
    op: &Op,
    window: &OpenWindow,
) -> Result<Request> {
    // SAFETY: the caller's promise.
    unsafe { accumulate(data, target, op, window) }.map(|()| window.completion(target.rank))
}

pub unsafe fn rget_accumulate(
    data: Block,
    room: &Buffer,
    target: Target,
    op: &Op,
    window: &OpenWindow,
) -> Result<Request> {
    // SAFETY: the caller's promise.
    unsafe { get_accumulate(data, room, target, op, window) }
        .map(|()| window.completion(target.rank))
}

pub fn fence(assertion: Assertion, window: &Window) -> Result<()> {
    window.fence(assertion.has(MODE_NOSUCCEED))
}

pub fn start(group: &Group, assertion: Assertion, window: &Window) -> Result<()> {
    window.start(group, assertion.has(MODE_NOCHECK))
}

pub fn post(group: &Group, assertion: Assertion, window: &Window) -> Result<()> {
    window.post(group, assertion.has(MODE_NOCHECK))
}

pub fn lock(kind: LockKind, rank: i32, assertion: Assertion, window: &Window) -> Result<()> {
    window.lock(kind, rank, assertion.has(MODE_NOCHECK))
}

pub fn unlock(rank: i32, window: &Window) -> Result<()> {
    window.unlock(rank)
}

pub fn lock_all(assertion: Assertion, window: &Window) -> Result<()> {
    window.lock_all(assertion.has(MODE_NOCHECK))
}

pub fn flush(rank: i32, window: &Window) -> Result<()> {
    window.flush(Some(rank))
}

pub fn flush_all(window: &Window) -> Result<()> {
    window.flush(None)
}

pub fn flush_local(rank: i32, window: &Window) -> Result<()> {
    window.flush_local(Some(rank))
}

pub fn flush_local_all(window: &Window) -> Result<()> {
    window.flush_local(None)
}
