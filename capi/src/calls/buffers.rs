//! The buffers of buffered sends: the process's, a communicator's and a session's.

use trunkline::raw::{Attachment, Class, Result, SendBuffer};

use super::not_negative;
use crate::abi::constants::BUFFER_AUTOMATIC;
use crate::argument::{Arg, Call};
use crate::kinds::PointerOut;

pub fn attach(buffer: &SendBuffer, address: Arg, size: isize) -> Result<()> {
    if address.is(BUFFER_AUTOMATIC) {
        return buffer.attach(Attachment::Automatic);
    }
    let size = not_negative("size", size, Class::Arg)?;
    buffer.attach(Attachment::Memory {
        address: address.word as usize,
        size,
    })
}

pub fn detach(call: Call, buffer: &SendBuffer, detached: PointerOut) -> Result<usize> {
    let (address, size) = match buffer.detach()? {
        None => (0, 0),
        Some(Attachment::Automatic) => (call.abi.value(BUFFER_AUTOMATIC) as usize, 0),
        Some(Attachment::Memory { address, size }) => (address, size),
    };
    detached.set(address);
    Ok(size)
}
