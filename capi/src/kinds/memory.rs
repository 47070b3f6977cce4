//! Addresses, and the buffers of messages.

use trunkline::raw::datatype as raw;
use trunkline::raw::{Class, Result};

use super::{Count, Size, committed_for, predefined};
use crate::abi::Word;
use crate::abi::constants::*;
use crate::argument::{Arg, Input, Kind};

/// Where to store an address.
pub struct PointerOut(Arg);

pub type AttributeOut = PointerOut;

impl Kind for PointerOut {}

impl Input for PointerOut {
    type Value = Self;

    fn read(arg: Arg) -> Result<Self> {
        arg.require_address()?;
        Ok(Self(arg))
    }
}

impl PointerOut {
    pub fn set(&self, address: usize) {
        // SAFETY: it is not null, so by the contract of `Arg` it points to a pointer.
        unsafe { self.0.pointer::<usize>().write_unaligned(address) }
    }
}

/// The data of a message that is sent.
pub enum Outgoing {}

/// The room for a message that is received.
pub type Incoming = Outgoing;

impl Outgoing {
    #[inline(always)]
    pub fn read(address: Arg, count: Arg, datatype: Arg) -> Result<raw::Buffer> {
        let elements = Count::read(count)?;
        // The common case: no padding, and an address that is none of the ABIs' special values.
        if let Some(named) = predefined(datatype)
            && named.datatype().is_contiguous()
            && address.word > LAST_SPECIAL_ADDRESS
            && let Some(bytes) = elements.checked_mul(named.size())
        {
            return Ok(raw::Buffer::contiguous(address.pointer(), bytes));
        }
        Ok(read_elements(address, count, datatype)?.buffer())
    }
}

const LAST_SPECIAL_ADDRESS: Word = 2;

pub type Elements = trunkline::raw::Elements<'static>;

/// Checks so many elements of a datatype at an address.
#[inline(always)]
pub fn read_elements(address: Arg, count: Arg, datatype: Arg) -> Result<Elements> {
    let elements = Count::read(count)?;
    let datatype = committed_for(elements, datatype)?;
    Ok(Elements {
        base: base(address, elements, datatype)?,
        count: elements,
        datatype,
    })
}

/// Checks the address and the size of `count` elements of `datatype`.
#[inline(always)]
pub fn base(address: Arg, count: usize, datatype: &raw::Datatype) -> Result<*mut u8> {
    if count
        .checked_mul(datatype.size())
        .is_none_or(|bytes| bytes > isize::MAX as usize)
    {
        return Err(address.refuse(
            Class::Count,
            "has so many elements that they exceed the address space",
        ));
    }
    if address.word <= LAST_SPECIAL_ADDRESS && count > 0 && datatype.size() > 0 {
        if address.is(IN_PLACE) {
            return Err(address.refuse(Class::Buffer, "is MPI_IN_PLACE, which is not allowed here"));
        }
        // Null is also `MPI_BOTTOM`, for which the datatype holds the addresses.
        if address.word == 0 && datatype.true_lower_bound() == 0 {
            return Err(address.refuse(
                Class::Buffer,
                "is a null pointer, but the count is not zero",
            ));
        }
    }
    Ok(address.pointer())
}

/// All the partitions of a message, and how many they are.
pub struct Partitions {
    pub data: raw::Buffer,
    pub partitions: usize,
}

pub type SendPartitions = Partitions;
pub type RecvPartitions = Partitions;

impl Partitions {
    pub fn read(address: Arg, partitions: Arg, count: Arg, datatype: Arg) -> Result<Self> {
        let partitions = Size::read(partitions)?;
        let count = Count::read(count)?.saturating_mul(partitions);
        let datatype = committed_for(count, datatype)?;
        let data = raw::Buffer::typed(base(address, count, datatype)?, count, datatype);
        Ok(Self { data, partitions })
    }
}
