//! Ordered frames that the peer has not acknowledged yet.

use crate::frame::{self, SEQUENCED};
use crate::loader::Payload;
use std::collections::VecDeque;
use std::ops::Range;
use trunkline_plugin_sdk::Header;

/// A copy of each frame, to send again when its link breaks.
#[derive(Default)]
pub(super) struct Replay {
    /// Each frame's header, and its payload's place in the stream of all payloads.
    frames: VecDeque<(Header, Range<usize>)>,
    bytes: Vec<u8>,
    /// The place in that stream of `bytes[0]`.
    base: usize,
    /// The sequence number of `frames[0]`.
    first: u32,
    /// How many of the last frames the primary link has yet to take.
    unsent: usize,
}

impl Replay {
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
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
    pub fn keep(&mut self, header: Header, payload: Payload<'_>, checked: bool) -> &[u8] {
        let start = self.bytes.len();
        payload.append_to(&mut self.bytes);
        if checked {
            let sum = frame::checksum(header, &self.bytes[start..]);
            self.bytes.extend_from_slice(&sum);
        }
        self.frames
            .push_back((header, self.base + start..self.base + self.bytes.len()));
        &self.bytes[start..]
    }

    /// Undoes [`Self::keep`].
    pub fn retract(&mut self) {
        if let Some((_, place)) = self.frames.pop_back() {
            self.bytes.truncate(place.start - self.base);
        }
    }

    /// Drops the frames before the sequence number `next`.
    pub fn acknowledge(&mut self, next: u32) {
        let count = next.wrapping_sub(self.first) as usize;
        if count > self.frames.len() {
            return;
        }
        self.frames.drain(..count);
        self.first = next;
        self.unsent = self.unsent.min(self.frames.len());
        let kept_from = self
            .frames
            .front()
            .map_or(self.bytes.len(), |(_, place)| place.start - self.base);
        if kept_from >= self.bytes.len() / 2 {
            self.bytes.drain(..kept_from);
            self.base += kept_from;
        }
    }

    /// Starts again from the oldest frame.
    pub fn rewind(&mut self) {
        self.unsent = self.frames.len();
    }

    /// The next frame to send again.
    #[inline]
    pub fn next_unsent(&self) -> Option<(Header, &[u8])> {
        let (header, place) = self.frames.get(self.frames.len() - self.unsent)?;
        Some((
            *header,
            &self.bytes[place.start - self.base..place.end - self.base],
        ))
    }

    pub fn advance(&mut self) {
        self.unsent -= 1;
    }
}
