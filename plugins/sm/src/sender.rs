//! Writes frames into one peer's segment: first through its FIFO, then through a fast box.
//!
//! After each frame the caller asks [`Sender::must_wake`], and rings the peer's doorbell if so.

use crate::bounce::BounceId;
use crate::fast_box::Join;
use crate::memory::Mapping;
use crate::ring::Outgoing;
use crate::segment::{BOUNCE_BUFFERS, BOUNCE_LEN, FAST_BOXES, Ring, Segment, Writer, kind};
use std::sync::atomic::Ordering::Relaxed;
use trunkline_plugin_sdk::{Header, PeerId};

/// A sender tries to get a fast box after this many frames through the FIFO.
const FRAMES_BEFORE_FAST_BOX: u32 = 16;
/// On a host with more ranks than this, only a segment's first fast boxes are large. A large one can
/// take 832 KiB with its bounce buffers, and a small one 192 KiB.
const MOST_RANKS_WITH_LARGE_BOXES: u32 = 8;
const FIRST_BOXES: usize = 2;
const SMALL_BOX_BUFFERS: usize = 4;

/// What all senders of a process have in common.
#[derive(Clone, Copy)]
pub struct Policy {
    /// Whether an owner's `membarrier` reaches this process.
    pub membarrier: bool,
    /// How many ranks share the host.
    pub ranks: u32,
    pub max_payload: usize,
    /// Whether the owners of this job, too, may outlive this process.
    pub survives_deaths: bool,
}

impl Policy {
    fn is_small(self, fast_box: usize) -> bool {
        fast_box >= FIRST_BOXES
            && self.ranks > MOST_RANKS_WITH_LARGE_BOXES
            && self.max_payload <= Ring::MAX_SMALL_PAYLOAD
    }
}

/// A peer's segment, as its writer sees it.
pub struct Sender {
    /// Our fast box in it, once we have one.
    writer: Option<Writer>,
    /// Which fast box that is, and how many of its bounce buffers we use.
    fast_box: u8,
    buffers: u8,
    /// A bit for each of those that is with us, and is not in the receiver's list for the peer.
    spare_buffers: u32,
    segment: &'static Segment,
    /// Whether the owner's `membarrier` spares us a fence.
    fences_for_us: bool,
    frames: u32,
    /// Whether the owner belongs to another job.
    other_job: bool,
    /// Whether the owner knows more than revision 0 of the layout.
    is_revised: bool,
    policy: Policy,
    /// Keeps the views above valid.
    _mapping: Mapping,
}

impl Sender {
    pub fn new(mapping: Mapping, policy: Policy, other_job: bool) -> Self {
        // SAFETY: the sender owns the mapping, and every view of it.
        let segment = unsafe { Segment::view(&mapping) };
        Self {
            writer: None,
            fast_box: 0,
            buffers: 0,
            spare_buffers: 0,
            segment,
            fences_for_us: policy.membarrier && segment.owner.fences_for_peers.load(Relaxed) != 0,
            frames: 0,
            other_job,
            is_revised: segment.owner.revision.load(Relaxed) > 0,
            policy,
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

    fn locks_fifo(&self) -> bool {
        self.other_job || self.policy.survives_deaths
    }

    fn push_to_fifo(&self, own: PeerId, frame: Outgoing, fill: impl FnOnce(&mut [u8])) -> bool {
        let fifo = &self.segment.fifo;
        if self.locks_fifo() {
            self.segment.fifo_lock.push(fifo, own, frame, fill)
        } else {
            fifo.push_shared(own, frame, fill)
        }
    }

    /// Takes a free fast box. The marker in the FIFO keeps earlier frames ahead of later ones.
    fn take_fast_box(&mut self, own: PeerId) {
        let Some(number) = self.segment.taken.0.take(FAST_BOXES) else {
            return;
        };
        let is_small = self.is_revised && self.policy.is_small(number);
        let join = Join {
            number: number as u8,
            other_job: self.other_job,
            is_recallable: self.is_revised,
            is_small,
        };
        if !self.push_to_fifo(own, Outgoing::new(kind::JOIN, join.encode(), 0), |_| {}) {
            return self.segment.taken.0.free(number);
        }
        let buffers = if is_small {
            SMALL_BOX_BUFFERS
        } else {
            BOUNCE_BUFFERS
        };
        (self.fast_box, self.buffers) = (join.number, buffers as u8);
        self.spare_buffers = u32::MAX >> (u32::BITS - buffers as u32);
        self.writer = Some(Writer::new(&self.segment.fast_boxes[number], is_small));
    }

    /// Sends a payload in a bounce buffer: one of those `held` from this peer, or a spare one.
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
        if (held.is_none() && self.spare_buffers == 0) || !writer.has_slot() {
            return Err(fill);
        }
        // The latest to come is the likeliest to be in the cache.
        let buffer = held.and_then(Vec::pop).unwrap_or_else(|| {
            let index = self.spare_buffers.trailing_zeros() as u8;
            self.spare_buffers &= !(1 << index);
            BounceId {
                is_local: false,
                fast_box: self.fast_box,
                index,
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
        if self.locks_fifo() && self.segment.fifo_lock.holder().is_some() {
            return Some(false);
        }
        let listed = match self.writer {
            None if self.is_revised => self.segment.fifo_waiters.join(own),
            _ => self.segment.waiters.0.join(own),
        };
        let has_room = match &self.writer {
            Some(writer) => writer.has_room(),
            None => self.segment.fifo.has_shared_room(),
        };
        (!has_room).then_some(listed)
    }

    /// Whether a bounce buffer came with our fast box.
    pub fn owns(&self, buffer: BounceId) -> bool {
        !buffer.is_local && buffer.fast_box == self.fast_box && buffer.index < self.buffers
    }

    /// Takes a buffer that the receiver has no list for any more, if it is one of ours.
    pub fn take_back(&mut self, buffer: BounceId) {
        if self.owns(buffer) {
            self.spare_buffers |= 1 << buffer.index;
        }
    }

    /// How many of our bounce buffers the owner holds, if it has recalled the fast box and has read
    /// all of it.
    pub fn recall(&self) -> Option<u8> {
        self.writer.as_ref()?.recall()
    }

    /// Gives the fast box back, if its bounce buffers are all spare but for so many `at_rest`, which
    /// nobody will then use again. Returns whether it did.
    pub fn leave(&mut self, at_rest: usize) -> bool {
        let has_left = self.spare_buffers.count_ones() as usize + at_rest == self.buffers.into()
            && self.push_to_fast_box(Outgoing::new(kind::LEAVE, Header::default(), 0), |_| {});
        if has_left {
            (self.writer, self.buffers, self.spare_buffers, self.frames) = (None, 0, 0, 0);
        }
        has_left
    }
}
