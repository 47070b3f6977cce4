//! The buffers of buffered sends: the process's, a communicator's and a session's.

use trunkline::raw::{Attachment, Class, Comm, Request, Result, SendBuffer, Session};

use super::not_negative;
use crate::abi::constants::BUFFER_AUTOMATIC;
use crate::argument::{Arg, Call};
use crate::kinds::PointerOut;

/// What a buffer can be attached to.
pub trait Holder {
    fn buffer(&self) -> &SendBuffer;
}

impl Holder for std::sync::Arc<Comm> {
    fn buffer(&self) -> &SendBuffer {
        self.send_buffer()
    }
}

impl Holder for Session {
    fn buffer(&self) -> &SendBuffer {
        self.send_buffer()
    }
}

impl Holder for SendBuffer {
    fn buffer(&self) -> &SendBuffer {
        self
    }
}

pub fn attach_to(holder: &impl Holder, address: Arg, size: isize) -> Result<()> {
    if address.is(BUFFER_AUTOMATIC) {
        return holder.buffer().attach(Attachment::Automatic);
    }
    let size = not_negative("size", size, Class::Arg)?;
    holder.buffer().attach(Attachment::Memory {
        address: address.word as usize,
        size,
    })
}

pub fn detach_from(call: Call, holder: &impl Holder, detached: PointerOut) -> Result<usize> {
    let (address, size) = match holder.buffer().detach()? {
        None => (0, 0),
        Some(Attachment::Automatic) => (call.abi.value(BUFFER_AUTOMATIC) as usize, 0),
        Some(Attachment::Memory { address, size }) => (address, size),
    };
    detached.set(address);
    Ok(size)
}

pub fn flush_of(holder: &impl Holder) -> Result<()> {
    holder.buffer().flush()
}

pub fn iflush_of(holder: &impl Holder) -> Request {
    holder.buffer().iflush()
}

pub fn attach(address: Arg, size: isize) -> Result<()> {
    attach_to(SendBuffer::process(), address, size)
}

pub fn detach(call: Call, detached: PointerOut) -> Result<usize> {
    detach_from(call, SendBuffer::process(), detached)
}

pub fn flush() -> Result<()> {
    SendBuffer::process().flush()
}

pub fn iflush() -> Request {
    SendBuffer::process().iflush()
}
