//! The one-sided calls and the `MPI_Win_` calls that need more than one call of `raw::Window`.

use trunkline::raw::datatype::Builtin;
use trunkline::raw::{
    Buffer, Class, Comm, Datatype, Info, Op, PROC_NULL, Request, Result, Target, Window,
};

use super::not_negative;
use crate::abi::constants::{MAX_OBJECT_NAME, WIN_NULL};
use crate::argument::{Arg, Input, Slot};
use crate::kinds::{
    self, AttributeOut, Block, Family, KeyNumber, NameOut, OpenWindow, PointerOut, WINDOWS,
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

pub unsafe fn create(
    base: Arg,
    size: isize,
    unit: isize,
    info: &Info,
    comm: &Comm,
) -> Result<Window> {
    let (len, unit) = dimensions(size, unit)?;
    // SAFETY: the caller's promise.
    unsafe { Window::create_with(comm, lent(base, len)?, len, unit, info) }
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

pub fn free(window: Slot<kinds::Win>) -> Result<()> {
    let outcome = window.get()?.free();
    if window.get()?.is_freed() {
        WINDOWS.free(window)?;
    }
    outcome
}

/// The standard lets every hint be ignored.
pub fn set_info(_: &Window, _: &Info) {}

pub fn get_name(window: Arg, name: NameOut) -> Result<()> {
    if window.is(WIN_NULL) {
        return name.write(WIN_NULL.name, MAX_OBJECT_NAME);
    }
    name.write(&kinds::Win::read(window)?.comm().name(), MAX_OBJECT_NAME)
}

pub fn get_attribute(window: &OpenWindow, key: KeyNumber, value: AttributeOut) -> Result<bool> {
    let found = match window.predefined(key.0) {
        None => window.comm().attributes().get(&key.of(Family::Win)?),
        predefined => predefined,
    };
    Ok(found.map(|found| value.set(found)).is_some())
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

/// The request that completes with an access, if that has `started`.
pub fn request_for(started: Result<()>, target: Target, window: &OpenWindow) -> Result<Request> {
    started.map(|()| window.completion(target.rank))
}

pub unsafe fn rget_accumulate(
    data: Block,
    room: &Buffer,
    target: Target,
    op: &Op,
    window: &OpenWindow,
) -> Result<Request> {
    // SAFETY: the caller's promise.
    let started = unsafe { get_accumulate(data, room, target, op, window) };
    request_for(started, target, window)
}
