//! Packing into a program's own buffers.

use std::slice;

use trunkline::raw::datatype::{Buffer, Datatype};
use trunkline::raw::{Class, Comm, Error, Result};

use crate::argument::{Arg, Slot};
use crate::kinds::{Bytes, Count, Elements, RecvBlock, SendBlock};

/// The address of `length` bytes at `position` in a packed buffer of `size` bytes.
fn place(buffer: Arg, size: isize, position: isize, length: usize) -> Result<*mut u8> {
    if !(0..=size).contains(&position) {
        let complaint =
            format!("argument 'position' is {position}, outside the {size} packed bytes");
        return Err(Error::new(Class::Arg, complaint));
    }
    let left = size - position;
    if length > left as usize {
        let complaint =
            format_args!("has {left} bytes after the position, but the data takes {length}");
        return Err(buffer.refuse(Class::Truncate, complaint));
    }
    if length == 0 {
        return Ok(std::ptr::dangling_mut());
    }
    buffer.require_address()?;
    Ok(buffer.pointer::<u8>().wrapping_offset(position))
}

pub fn pack(
    data: &Buffer,
    packed: Arg,
    size: usize,
    position: Slot<Count>,
    _: &Comm,
) -> Result<()> {
    let start = position.get()?;
    let target = place(packed, size as isize, start as isize, data.len())?;
    // SAFETY: the place lies in the packed buffer, and both buffers are the call's arguments.
    unsafe { data.pack_raw(0, target, data.len()) };
    position.set(start + data.len())
}

pub fn unpack(
    packed: Arg,
    size: usize,
    position: Slot<Count>,
    data: &Buffer,
    _: &Comm,
) -> Result<()> {
    let start = position.get()?;
    let source = place(packed, size as isize, start as isize, data.len())?;
    // SAFETY: as in `pack`.
    unsafe { data.unpack_raw(0, source, data.len()) };
    position.set(start + data.len())
}

fn require_external32(representation: &str) -> Result<()> {
    if representation == "external32" {
        return Ok(());
    }
    let complaint = format!("argument 'datarep' is {representation:?}, but must be \"external32\"");
    Err(Error::new(Class::UnsupportedDatarep, complaint))
}

fn external_length(data: Elements) -> usize {
    data.count.saturating_mul(data.datatype.external32_size())
}

pub fn pack_external(
    representation: &str,
    data: SendBlock,
    packed: Arg,
    size: isize,
    position: Slot<Bytes>,
) -> Result<()> {
    require_external32(representation)?;
    let (data, start) = (data.elements()?, position.get()?);
    let length = external_length(data);
    let target = place(packed, size, start, length)?;
    // SAFETY: as in `pack`.
    let (native, target) = unsafe {
        (
            data.buffer().to_vec(),
            slice::from_raw_parts_mut(target, length),
        )
    };
    data.datatype.encode_external32(&native, target);
    position.set(start + length as isize)
}

pub fn unpack_external(
    representation: &str,
    packed: Arg,
    size: isize,
    position: Slot<Bytes>,
    data: RecvBlock,
) -> Result<()> {
    require_external32(representation)?;
    let (data, start) = (data.elements()?, position.get()?);
    let length = external_length(data);
    let source = place(packed, size, start, length)?;
    let buffer = data.buffer();
    let mut native = vec![0; buffer.len()];
    // SAFETY: as in `pack`.
    unsafe {
        data.datatype
            .decode_external32(slice::from_raw_parts(source, length), &mut native);
        buffer.unpack(0, &native);
    }
    position.set(start + length as isize)
}

pub fn external_size(
    representation: &str,
    count: usize,
    datatype: &Datatype,
) -> Result<Option<usize>> {
    require_external32(representation)?;
    Ok(count.checked_mul(datatype.external32_size()))
}
