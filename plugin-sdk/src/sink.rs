//! The upcalls that a module makes during `progress`.

use crate::abi::{self, Bytes, SinkTable};
use crate::{Error, Header, PeerId, Token};
use std::ptr::NonNull;

/// Whether the host wants more frames now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// It does.
    Continue,
    /// It has what it waited for, so `progress` may return early.
    Enough,
}

/// The final place of a payload, for a module that receives without a copy.
#[derive(Debug)]
pub struct Placement {
    from: PeerId,
    header: Header,
    place: NonNull<[u8]>,
}

// SAFETY: the host leaves the place to the module, whichever thread writes it.
unsafe impl Send for Placement {}

impl Placement {
    /// The memory to fill.
    ///
    /// # Safety
    /// The module must not have reported this peer as failed, or fenced it, since it got the place.
    pub unsafe fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the host keeps the place writable until one of the events that the caller rules
        // out, or until `Sink::placed`, which consumes `self`.
        unsafe { self.place.as_mut() }
    }
}

/// Takes a module's events. Its methods never call back into the module.
pub struct Sink<'a>(&'a SinkTable);

impl<'a> Sink<'a> {
    /// Wraps a host's table.
    ///
    /// # Safety
    /// The table's functions must accept its context throughout `'a`.
    #[inline]
    pub unsafe fn from_raw(table: &'a SinkTable) -> Self {
        Self(table)
    }

    /// Lends the host a whole frame.
    #[inline]
    pub fn deliver(&mut self, from: PeerId, header: Header, payload: &[u8]) -> Flow {
        // SAFETY: the function gets its own context, and a payload that outlives the call.
        match unsafe { (self.0.deliver)(self.0.context, from, header, Bytes::new(payload)) } {
            abi::FLOW_CONTINUE => Flow::Continue,
            _ => Flow::Enough,
        }
    }

    /// Asks where a payload of `len` bytes belongs. `None` means "use [`deliver`](Self::deliver)".
    pub fn place(&mut self, from: PeerId, header: Header, len: usize) -> Option<Placement> {
        // SAFETY: the function gets its own context.
        let start = NonNull::new(unsafe { (self.0.place)(self.0.context, from, header, len) })?;
        Some(Placement {
            from,
            header,
            place: NonNull::slice_from_raw_parts(start, len),
        })
    }

    /// Says that a placement is full.
    pub fn placed(&mut self, placement: Placement) {
        let (from, header, len) = (placement.from, placement.header, placement.place.len());
        // SAFETY: the function gets its own context.
        unsafe { (self.0.placed)(self.0.context, from, header, len) }
    }

    /// Ends an operation that was left pending.
    pub fn complete(&mut self, token: Token, succeeded: bool) {
        let status = if succeeded { abi::OK } else { abi::FAILED };
        // SAFETY: the function gets its own context.
        unsafe { (self.0.complete)(self.0.context, token, status) }
    }

    /// Reports that the path to a peer broke or could not be made, and that it is fenced.
    pub fn failed(&mut self, peer: PeerId, error: &Error) {
        // SAFETY: the function gets its own context, and an error that outlives the call.
        unsafe { (self.0.failed)(self.0.context, peer, &error.as_info()) }
    }
}
