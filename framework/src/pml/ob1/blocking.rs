//! The one blocking receive that needs no request, which is the short way for `MPI_Recv`.
//!
//! It may `begin` only on a context with no receive and no message, so it is older than every other
//! receive there, and arriving messages try to `claim` it first. Its caller waits until it
//! `is_over`, and then `end`s it.

use crate::pml::base::{Fault, Pattern, RequestId, Status};
use std::ptr;
use trunkline_datatype::Buffer;

const NO_CONTEXT: u32 = u32::MAX;

pub(crate) struct BlockingReceive {
    /// Its context is [`NO_CONTEXT`] unless a message is wanted.
    pattern: Pattern,
    /// The caller's buffer; null unless the caller is waiting.
    buffer: *const Buffer,
    /// The request that took over, if the message needs more than one frame; otherwise 0.
    pub(super) request: RequestId,
    pub(super) status: Status,
}

impl Default for BlockingReceive {
    fn default() -> Self {
        Self {
            pattern: Pattern::new(NO_CONTEXT, 0, 0),
            buffer: ptr::null(),
            request: 0,
            status: Status::EMPTY,
        }
    }
}

impl BlockingReceive {
    /// Returns false if another one is under way.
    ///
    /// # Safety
    /// The buffer must stay in place and writable until [`Self::end`].
    #[inline(always)]
    pub(super) unsafe fn begin(&mut self, pattern: Pattern, buffer: &Buffer) -> bool {
        let is_free = self.buffer.is_null();
        if is_free {
            (self.pattern, self.buffer, self.request) = (pattern, buffer, 0);
        }
        is_free
    }

    /// What it still waits for.
    pub fn pattern(&self) -> Option<Pattern> {
        (!self.is_over()).then_some(self.pattern)
    }

    /// The buffer, if it wants this message; it then wants no other.
    #[inline(always)]
    pub(super) fn claim(&mut self, message: Pattern) -> Option<&Buffer> {
        let is_wanted =
            self.pattern.context == message.context && self.pattern.accepts(message.key);
        is_wanted.then(|| {
            self.pattern.context = NO_CONTEXT;
            // SAFETY: it wanted a message, so its caller is waiting and keeps the buffer in place.
            unsafe { &*self.buffer }
        })
    }

    pub(super) fn fail(&mut self, fault: Fault) {
        (self.pattern.context, self.status) = (NO_CONTEXT, Status::of(fault));
    }

    /// Whether it has its message, or a request that takes over.
    #[inline(always)]
    pub fn is_over(&self) -> bool {
        self.pattern.context == NO_CONTEXT
    }

    /// Ends one that is over. Returns the request to wait for instead, or else 0 and sets `status`.
    #[inline(always)]
    pub fn end(&mut self, status: &mut Status) -> RequestId {
        (self.buffer, *status) = (ptr::null(), self.status);
        self.request
    }
}
