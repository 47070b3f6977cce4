//! Writes frames into one peer's segment: first through its FIFO, then through a fast box.
//!
//! After each frame the caller asks [`Sender::must_wake`], and rings the peer's doorbell if so.

use crate::bounce::BounceId;
use crate::memory::Mapping;
use crate::ring::Outgoing;
use crate::segment::{BOUNCE_BUFFERS, BOUNCE_LEN, FAST_BOXES, Segment, Writer, kind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use trunkline_plugin_sdk::{Header, PeerId};

/// A sender tries to get a fast box after this many frames through the FIFO.
const FRAMES_BEFORE_FAST_BOX: u32 = 16;

/// A peer's segment, as its writer sees it.
pub struct Sender {
    /// Our fast box in it, once we have one.
    writer: Option<Writer>,
    /// Which fast box that is, and how many of its bounce buffers have been put to use.
    fast_box: u8,
    buffers_used: u8,
    segment: &'static Segment,
    /// Whether the owner's `membarrier` spares us a fence.
    fences_for_us: bool,
    frames: u32,
    /// Whether the owner belongs to another job.
    other_job: bool,
    /// Keeps the views above valid.
    _mapping: Mapping,
}

impl Sender {
    /// `membarrier` says whether an owner's call of that name reaches this process.
    pub fn new(mapping: Mapping, membarrier: bool, other_job: bool) -> Self {
        // SAFETY: the sender owns the mapping, and every view of it.
        let segment = unsafe { Segment::view(&mapping) };
        Self {
            writer: None,
            fast_box: 0,
            buffers_used: 0,
            segment,
            fences_for_us: membarrier && segment.owner.fences_for_peers.load(Relaxed) != 0,
            frames: 0,
            other_job,
            _mapping: mapping,
        }
    }

    pub fn segment(&self) -> &Segment {
        self.segment
    }

    /// Whether the peer sleeps, and the caller, who has just published work, must wake it.
    #[inline(always)]
    pub fn must_wake(&self) -> bool {
        self.segment.sleeper.0.take(self.fences_for_us)
    }

    /// Adds a frame to our fast box. Returns false if we have none, or it is full.
    #[inline(always)]
    pub fn push_to_fast_box(&mut self, frame: Outgoing, fill: impl FnOnce(&mut [u8])) -> bool {
        match &mut self.writer {
            Some(writer) => writer.push(frame, fill),
            None => false,
        }
    }

    /// Adds a frame to whichever ring is ours. Returns false if there is no room.
    #[inline(always)]
    pub fn push(&mut self, own: PeerId, frame: Outgoing, fill: impl FnOnce(&mut [u8])) -> bool {
        if let Some(writer) = &mut self.writer {
            return writer.push(frame, fill);
        }
        let pushed = self.push_to_fifo(own, frame, fill);
        self.frames = self.frames.wrapping_add(pushed.into());
        if pushed && self.frames.is_multiple_of(FRAMES_BEFORE_FAST_BOX) {
            self.take_fast_box(own);
        }
        pushed
    }

    fn push_to_fifo(&self, own: PeerId, frame: Outgoing, fill: impl FnOnce(&mut [u8])) -> bool {
        let fifo = &self.segment.fifo;
        if self.other_job {
            self.segment.fifo_lock.push(fifo, own, frame, fill)
        } else {
            fifo.push_shared(own, frame, fill)
        }
    }

    /// Takes a free fast box. The marker in the FIFO keeps earlier frames ahead of later ones.
    fn take_fast_box(&mut self, own: PeerId) {
        let taken = &self.segment.taken.0;
        let with_first_free =
            |taken: u32| (taken.trailing_ones() < FAST_BOXES as u32).then(|| taken | (taken + 1));
        // Pairs with the release in `Receiver::close_fast_box`.
        let Ok(before) = taken.fetch_update(Acquire, Relaxed, with_first_free) else {
            return;
        };
        let index = before.trailing_ones() as usize;
        let header = Header {
            low: index as u64,
            high: self.other_job.into(),
        };
        if self.push_to_fifo(own, Outgoing::new(kind::JOIN, header, 0), |_| {}) {
            self.fast_box = index as u8;
            self.writer = Some(Writer::new(&self.segment.fast_boxes[index]));
        } else {
            taken.fetch_and(!(1 << index), Release);
        }
    }

    /// Sends a payload in a bounce buffer: one of those `held` from this peer, or a fresh one.
    /// Gives `fill` back if there is no buffer, or no room for the frame.
    #[inline(always)]
    pub fn push_bounced<F: FnOnce(&mut [u8])>(
        &mut self,
        own: &Segment,
        held: Option<&mut Vec<BounceId>>,
        header: Header,
        len: usize,
        fill: F,
    ) -> Result<(), F> {
        // The fast box of another job's process is handed on, so its buffers must not stray.
        let Some(writer) = self.writer.as_mut().filter(|_| !self.other_job) else {
            return Err(fill);
        };
        let held = held.filter(|held| !held.is_empty());
        let all_used = usize::from(self.buffers_used) == BOUNCE_BUFFERS;
        if (held.is_none() && all_used) || !writer.has_slot() {
            return Err(fill);
        }
        // The latest to come is the likeliest to be in the cache.
        let buffer = held.and_then(Vec::pop).unwrap_or_else(|| {
            self.buffers_used += 1;
            BounceId {
                is_local: false,
                fast_box: self.fast_box,
                index: self.buffers_used - 1,
            }
        });
        let start = buffer.start(if buffer.is_local { own } else { self.segment });
        // SAFETY: this process holds the buffer, and the length is bounded by its size.
        fill(unsafe { std::slice::from_raw_parts_mut(start, len.min(BOUNCE_LEN)) });
        let payload = buffer.encode(len);
        let frame = Outgoing::new(kind::BOUNCED, header, payload.len());
        writer.push(frame, |to| to.copy_from_slice(&payload));
        Ok(())
    }

    /// Asks to be woken when there is room. `None` if there is some now; otherwise whether the
    /// peer will wake us.
    pub fn await_room(&self, own: PeerId) -> Option<bool> {
        // Nobody announces that the lock is free again.
        if self.other_job && self.segment.fifo_lock.holder().is_some() {
            return Some(false);
        }
        let listed = self.segment.waiters.0.join(own);
        let has_room = match &self.writer {
            Some(writer) => writer.has_room(),
            None => self.segment.fifo.has_shared_room(),
        };
        (!has_room).then_some(listed)
    }

    /// Gives the fast box back, unless its bounce buffers are in use.
    pub fn leave(mut self) {
        if self.buffers_used == 0 {
            // Without room it stays taken, which only costs other peers some speed.
            self.push_to_fast_box(Outgoing::new(kind::LEAVE, Header::default(), 0), |_| {});
        }
    }
}
