//! The blocking receive that needs no request.

use super::{Core, Ob1, Pattern, RequestId, Status, frame};
use std::ptr;
use trunkline_datatype::Buffer;
use trunkline_plugin_sdk::Header;

/// A blocking receive that has no request. It is older than every receive of its context.
pub(super) struct Direct {
    /// Its context is [`Direct::NO_CONTEXT`] unless a message is wanted.
    pattern: Pattern,
    /// The caller's buffer; null unless the caller is waiting.
    buffer: *const Buffer,
    /// The request that took over, if the message needs more than one frame; otherwise 0.
    pub request: RequestId,
    pub status: Status,
}

impl Direct {
    /// Makes the one place for a direct receive look taken for good.
    pub fn forbid(&mut self) {
        self.buffer = ptr::dangling();
    }

    const NO_CONTEXT: u32 = u32::MAX;
    pub const IDLE: Self = Self {
        pattern: Pattern {
            context: Self::NO_CONTEXT,
            key: 0,
        },
        buffer: ptr::null(),
        request: 0,
        status: Status::EMPTY,
    };

    pub fn pattern(&self) -> Option<Pattern> {
        Some(self.pattern).filter(|pattern| pattern.context != Self::NO_CONTEXT)
    }

    /// The buffer, if it wants this message; it then wants no other.
    #[inline(always)]
    pub fn claim(&mut self, header: Header) -> Option<*const Buffer> {
        let wanted =
            self.pattern.context == frame::slot(header) && self.pattern.accepts(header.high);
        wanted.then(|| {
            self.pattern.context = Self::NO_CONTEXT;
            self.buffer
        })
    }

    pub fn fail(&mut self, peer: u32) {
        (self.pattern.context, self.status) = (Self::NO_CONTEXT, Status::failed(peer));
    }
}

impl Ob1 {
    /// Starts a blocking receive without a request, if its context is quiet.
    ///
    /// # Safety
    /// The buffer must stay in place and writable until [`Self::end_direct`].
    #[inline(always)]
    pub unsafe fn receive_directly(&mut self, pattern: Pattern, buffer: &Buffer) -> bool {
        let Core {
            direct,
            matcher,
            failures,
            ..
        } = &mut self.core;
        let possible =
            matcher.is_quiet(pattern.context) && direct.buffer.is_null() && failures.is_empty();
        if possible {
            (direct.pattern, direct.buffer, direct.request) = (pattern, buffer, 0);
        }
        possible
    }

    /// Whether the direct receive has its message, or a request that takes over.
    #[inline(always)]
    pub fn is_direct_over(&self) -> bool {
        self.core.direct.pattern.context == Direct::NO_CONTEXT
    }

    /// Ends a direct receive that is over. Returns the request to wait for instead, or 0.
    #[inline(always)]
    pub fn end_direct(&mut self) -> RequestId {
        self.core.direct.buffer = ptr::null();
        self.core.direct.request
    }

    /// The status of the direct receive that ended last, if no request took over.
    #[inline(always)]
    pub fn direct_status(&self) -> Status {
        self.core.direct.status
    }
}
