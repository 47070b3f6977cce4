//! Ordered frames that the peer has not acknowledged yet.
//!
//! Their payloads lie in blocks from a pool that all peers share, so a peer holds memory only for
//! what is unacknowledged.

use crate::buffer_pool::BufferPool;
use crate::frame::{self, CHECKSUM_LEN, SEQUENCED};
use crate::loader::Payload;
use std::collections::VecDeque;
use std::ops::Range;
use trunkline_plugin_sdk::Header;

/// Short payloads share blocks. A peer's first has this size, and the next ones double so often.
const LEAST_BLOCK: usize = 256;
const DOUBLINGS: usize = 6;

struct Frame {
    header: Header,
    /// The number of its payload's block, and its place in that.
    block: u32,
    place: Range<u32>,
}

/// A copy of each frame, to send again when its link breaks.
#[derive(Default)]
pub(super) struct Replay {
    frames: VecDeque<Frame>,
    /// The newest block, which is block number `first_block + full.len()`.
    open: Vec<u8>,
    full: VecDeque<Vec<u8>>,
    first_block: u32,
    /// The sequence number of `frames[0]`.
    first: u32,
    /// How many of the last frames the primary link has yet to take.
    unsent: usize,
}

impl Replay {
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        let blocks = self.full.iter().chain([&self.open]).map(Vec::capacity);
        blocks.sum::<usize>() + self.frames.capacity() * size_of::<Frame>()
    }

    /// Gives `header` the next sequence number.
    #[inline]
    pub fn number(&self, header: Header) -> Header {
        frame::stamped(
            header,
            SEQUENCED,
            self.first.wrapping_add(self.frames.len() as u32),
        )
    }

    /// Keeps a numbered frame, with a checksum if `checked`, and returns its payload.
    #[inline]
    pub fn keep(
        &mut self,
        pool: &mut BufferPool,
        header: Header,
        payload: Payload<'_>,
        checked: bool,
    ) -> &[u8] {
        let len = payload.len() + if checked { CHECKSUM_LEN } else { 0 };
        if self.open.capacity() - self.open.len() < len {
            self.open_block(pool, len);
        }
        let start = self.open.len();
        payload.append_to(&mut self.open);
        if checked {
            let sum = frame::checksum(header, &self.open[start..]);
            self.open.extend_from_slice(&sum);
        }
        self.frames.push_back(Frame {
            header,
            block: self.first_block.wrapping_add(self.full.len() as u32),
            place: start as u32..self.open.len() as u32,
        });
        &self.open[start..]
    }

    #[inline(never)]
    fn open_block(&mut self, pool: &mut BufferPool, len: usize) {
        let least = LEAST_BLOCK << self.full.len().min(DOUBLINGS);
        let former = std::mem::replace(&mut self.open, pool.take(len.max(least)));
        self.full.extend((former.capacity() > 0).then_some(former));
    }

    /// Undoes [`Self::keep`].
    pub fn retract(&mut self) {
        if let Some(frame) = self.frames.pop_back() {
            self.open.truncate(frame.place.start as usize);
        }
    }

    /// Drops the frames before the sequence number `next`.
    pub fn acknowledge(&mut self, pool: &mut BufferPool, next: u32) {
        let count = next.wrapping_sub(self.first) as usize;
        if count > self.frames.len() {
            return;
        }
        self.frames.drain(..count);
        self.first = next;
        self.unsent = self.unsent.min(self.frames.len());
        let unused = (self.frames.front()).map_or(self.full.len(), |oldest| {
            oldest.block.wrapping_sub(self.first_block) as usize
        });
        self.full.drain(..unused).for_each(|block| pool.put(block));
        self.first_block = self.first_block.wrapping_add(unused as u32);
        if self.frames.is_empty() && self.open.capacity() > 0 {
            pool.put(std::mem::take(&mut self.open));
        }
    }

    pub fn shrink(&mut self) {
        self.frames.shrink_to_fit();
        self.full.shrink_to_fit();
    }

    /// Starts again from the oldest frame.
    pub fn rewind(&mut self) {
        self.unsent = self.frames.len();
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.unsent > 0
    }

    /// The next frame to send again.
    #[inline]
    pub fn next_unsent(&self) -> Option<(Header, &[u8])> {
        let frame = self.frames.get(self.frames.len() - self.unsent)?;
        let index = frame.block.wrapping_sub(self.first_block) as usize;
        let block = self.full.get(index).unwrap_or(&self.open);
        let Range { start, end } = frame.place;
        Some((frame.header, &block[start as usize..end as usize]))
    }

    pub fn advance(&mut self) {
        self.unsent -= 1;
    }
}
