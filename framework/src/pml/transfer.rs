//! Messages that take more than one step.

use super::frame::Start;
use super::rdma::Registrations;
use super::{Envelope, RequestId, Status};
use std::collections::VecDeque;
use std::ops::Range;
use trunkline_datatype::Buffer;

/// A send that is queued, or waits for its receiver.
pub(super) struct Outgoing {
    pub request: RequestId,
    pub envelope: Envelope,
    pub buffer: Buffer,
    pub synchronous: bool,
    /// Its sender does nothing else until it ends.
    pub blocking: bool,
    /// Its announcement, once that has been decided.
    pub start: Option<Start>,
    pub announced: bool,
    /// How many of the unsolicited bytes have gone.
    pub eager_sent: usize,
    /// It is in its peer's backlog.
    pub queued: bool,
    /// The receiver has yet to say that it is done with the buffer.
    pub awaited: bool,
    pub chunks: Option<Chunks>,
    /// Chunks that modules are still reading.
    pub loans: u32,
    pub registrations: Registrations,
    pub status: Status,
}

/// What a receiver has asked for.
pub(super) struct Chunks {
    pub receive: u32,
    pub stamp: u32,
    pub unsent: Range<usize>,
    /// Parts that were lost on the way. They take turns, so that none starves if losses go on.
    pub again: VecDeque<Range<usize>>,
    /// It is in its peer's queue of cleared sends.
    pub queued: bool,
}

impl Chunks {
    /// The range whose start goes next; empty if everything has gone.
    pub fn next(&mut self) -> &mut Range<usize> {
        if self.again.front().is_some_and(Range::is_empty) {
            self.again.pop_front();
        }
        self.again
            .front_mut()
            .filter(|_| self.unsent.is_empty())
            .unwrap_or(&mut self.unsent)
    }
}

/// A matched receive whose data is still coming.
pub(super) struct Incoming {
    pub request: RequestId,
    pub peer: u32,
    pub buffer: Buffer,
    /// Tells its chunks from those of an earlier receive in the same slot.
    pub stamp: u32,
    pub start: Start,
    /// The sender keeps its buffer until it hears `Done`, even after sending every chunk.
    pub owes_done: bool,
    /// How many of the unsolicited bytes have come.
    pub eager_received: usize,
    /// What has not come of the rest.
    pub missing: Missing,
    /// Direct reads that are under way or have yet to start.
    pub reads: u32,
    pub read_failed: bool,
    pub registrations: Registrations,
    pub status: Status,
}

/// The parts of a range that have not come. Chunks may overlap and repeat.
#[derive(Debug, Default)]
pub(super) struct Missing {
    /// Everything from the highest byte that has come.
    pub tail: Range<usize>,
    gaps: Vec<Range<usize>>,
}

impl Missing {
    pub fn all(range: Range<usize>) -> Self {
        Self {
            tail: range,
            gaps: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tail.is_empty() && self.gaps.is_empty()
    }

    pub fn fill(&mut self, filled: Range<usize>) {
        if filled.start > self.tail.start {
            self.gaps.push(self.tail.start..filled.start);
        }
        self.tail.start = self.tail.start.max(filled.end);
        let mut split_off = None;
        self.gaps.retain_mut(|gap| {
            if gap.start < filled.start && filled.end < gap.end {
                split_off = Some(filled.end..gap.end);
            }
            if gap.start < filled.start {
                gap.end = gap.end.min(filled.start);
            } else {
                gap.start = gap.start.max(filled.end);
            }
            gap.start < gap.end
        });
        self.gaps.extend(split_off);
    }
}

#[cfg(test)]
mod tests {
    use super::Missing;

    #[test]
    fn nothing_is_missing_exactly_when_every_byte_has_come() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut missing = Missing::all(3..40);
            let mut come = [false; 40];
            while !missing.is_empty() {
                let start = random.usize(3..40);
                let end = (start + random.usize(1..9)).min(40);
                missing.fill(start..end);
                come[start..end].fill(true);
                assert_eq!(
                    missing.is_empty(),
                    come[3..].iter().all(|&byte| byte),
                    "seed {seed}"
                );
            }
        }
    }
}
