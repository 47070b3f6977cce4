//! Bounce buffers, which carry a payload to a peer and stay there to carry one of the peer's back.
//!
//! A ring's lines are always written by one core and read by the other, so each crosses twice: the
//! writer must first take it back. A bounce buffer is written by the core that has just read it,
//! and so crosses once. Where traffic goes one way the buffers gather at its end, and the ring
//! serves.
//!
//! Whoever holds a buffer has it to itself. It changes hands with the frame that names it. A fast box
//! is given back only when its reader and its writer hold all of its buffers between them.

use crate::segment::{BOUNCE_BUFFERS, BOUNCE_LEN, BOX_PLACES, Segment};

/// The payloads that take a bounce buffer. Shorter ones are too few lines to gain.
pub const LENGTHS: std::ops::RangeInclusive<usize> = 192..=BOUNCE_LEN;

/// A bounce buffer, as one of the two processes that share it names it.
#[derive(Clone, Copy)]
pub struct BounceId {
    /// Whether it lies in this process's segment, or in the peer's.
    pub is_local: bool,
    pub fast_box: u8,
    pub index: u8,
}

impl BounceId {
    /// The payload of the frame that hands it over with `len` bytes.
    pub fn encode(self, len: usize) -> [u8; 8] {
        let [a, b, c, d] = (len as u32).to_le_bytes();
        let local_there = u8::from(!self.is_local);
        [a, b, c, d, local_there, self.fast_box, self.index, 0]
    }

    pub fn decode(payload: [u8; 8]) -> (Self, usize) {
        let [a, b, c, d, is_local, fast_box, index, _] = payload;
        let id = Self {
            is_local: is_local != 0,
            fast_box,
            index,
        };
        (
            id,
            BOUNCE_LEN.min(u32::from_le_bytes([a, b, c, d]) as usize),
        )
    }

    pub fn start(self, segment: &Segment) -> *mut u8 {
        let buffers = &segment.bounce_buffers[usize::from(self.fast_box) % BOX_PLACES];
        buffers[usize::from(self.index) % BOUNCE_BUFFERS].start()
    }
}
