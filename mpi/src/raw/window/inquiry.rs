//! A reply that an origin expects from a target, and that no wait for its accesses includes.

use trunkline_datatype::Buffer;
use trunkline_framework::{Fault, PmlComm, Request, Subcontext::User};

pub(super) struct Inquiry {
    request: Request,
    /// It is dropped after `request`.
    room: Vec<u8>,
}

impl Inquiry {
    /// The reply has at most `len` bytes.
    pub fn new(pml: &PmlComm, rank: u32, tag: i32, len: usize) -> Self {
        let mut room = vec![0; len];
        // SAFETY: the vector's memory outlives the request, and is read only once that has ended.
        let request = unsafe { pml.irecv(User, rank as i32, tag, &Buffer::of_mut(&mut room)) };
        Self { request, room }
    }

    /// `None` until it has come. Makes no progress.
    pub fn reply(&self) -> Option<Result<&[u8], Fault>> {
        let status = self.request.peek()?;
        Some((status.fault).map_or_else(|| Ok(&self.room[..status.bytes]), Err))
    }
}
