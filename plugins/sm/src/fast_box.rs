//! How a fast box passes from one writer to the next.
//!
//! A writer takes a free one, and says so with a `JOIN` in the FIFO, behind its earlier frames. Once
//! the box is idle its reader *recalls* it, which names the position up to which it has read. The
//! writer answers with a `LEAVE` only if that is where it stands itself. So nothing that it later
//! puts into the FIFO can overtake a frame in the box, a recall that crosses a frame is void, and
//! sending needs no check at all. The reader then clears the box and frees it.

use crate::sync::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use trunkline_plugin_sdk::Header;

/// A bit for each fast box that is not free.
#[derive(Default)]
#[repr(C)]
pub struct Taken(AtomicU32);

impl Taken {
    /// Takes the lowest free one of so many boxes.
    pub fn take(&self, boxes: usize) -> Option<usize> {
        let with_first_free =
            |taken: u32| (taken.trailing_ones() < boxes as u32).then(|| taken | (taken + 1));
        // Pairs with the release in `free`.
        let before = self.0.fetch_update(Acquire, Relaxed, with_first_free);
        Some(before.ok()?.trailing_ones() as usize)
    }

    /// Keeps every writer from taking a box.
    pub fn reserve(&self, number: usize) {
        self.0.fetch_or(1 << number, Relaxed);
    }

    pub fn free(&self, number: usize) {
        self.0.fetch_and(!(1 << number), Release);
    }
}

/// What a `JOIN` says. A reader of revision 0 knows only the first two.
#[derive(Clone, Copy)]
pub struct Join {
    pub number: u8,
    pub other_job: bool,
    /// The writer answers recalls.
    pub is_recallable: bool,
    /// The writer uses only a quarter of the lines.
    pub is_small: bool,
}

impl Join {
    pub fn encode(self) -> Header {
        let flags = u64::from(self.is_recallable) << 8 | u64::from(self.is_small) << 9;
        Header {
            low: u64::from(self.number) | flags,
            high: self.other_job.into(),
        }
    }

    pub fn decode(header: Header) -> Self {
        Self {
            number: header.low as u8,
            other_job: header.high != 0,
            is_recallable: header.low >> 8 & 1 != 0,
            is_small: header.low >> 9 & 1 != 0,
        }
    }
}
