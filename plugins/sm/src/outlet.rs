//! Writing to a peer: first through its inbox, then through a ring of our own.

use crate::memory::Mapping;
use crate::ring::Outgoing;
use crate::segment::{RINGS, Segment, Writer, kind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use trunkline_plugin_sdk::{Header, PeerId};

/// A peer that has sent this many frames tries to get a ring of its own.
const FRAMES_BEFORE_RING: u32 = 16;

/// A peer's segment, as its writer sees it.
pub struct Outlet {
    /// Our own ring in it, once we have one.
    pub writer: Option<Writer>,
    /// Which ring that is, and how many of its blocks have been put to use.
    pub ring: u8,
    pub blocks_used: u8,
    pub segment: &'static Segment,
    /// Whether the owner's `membarrier` spares us a fence.
    pub fences_for_us: bool,
    frames: u32,
    /// Whether the owner belongs to another job.
    pub is_guest: bool,
    /// Keeps the views above valid.
    _mapping: Mapping,
}

impl Outlet {
    /// `membarrier` says whether an owner's call of that name reaches this process.
    pub fn new(mapping: Mapping, membarrier: bool, is_guest: bool) -> Self {
        // SAFETY: the outlet owns the mapping, and every view of it.
        let segment = unsafe { Segment::view(&mapping) };
        let fences_for_us = membarrier && segment.facts.fences_for_peers.load(Relaxed) != 0;
        Self {
            writer: None,
            ring: 0,
            blocks_used: 0,
            segment,
            fences_for_us,
            frames: 0,
            is_guest,
            _mapping: mapping,
        }
    }

    fn push_shared(&self, own: PeerId, frame: Outgoing, fill: impl FnOnce(&mut [u8])) -> bool {
        if self.is_guest {
            self.segment.push_as_guest(own, frame, fill)
        } else {
            self.segment.inbox.push_shared(own, frame, fill)
        }
    }

    pub fn push_to_inbox(
        &mut self,
        own: PeerId,
        frame: Outgoing,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let pushed = self.push_shared(own, frame, fill);
        self.frames = self.frames.wrapping_add(pushed.into());
        if pushed && self.frames.is_multiple_of(FRAMES_BEFORE_RING) {
            self.take_ring(own);
        }
        pushed
    }

    /// Takes a free ring. The marker in the inbox keeps earlier frames ahead of later ones.
    fn take_ring(&mut self, own: PeerId) {
        let taken = &self.segment.taken.0;
        let with_first_free =
            |taken: u32| (taken.trailing_ones() < RINGS as u32).then(|| taken | (taken + 1));
        // Pairs with the release in `Sm::close_inlet`.
        let Ok(before) = taken.fetch_update(Acquire, Relaxed, with_first_free) else {
            return;
        };
        let ring = before.trailing_ones() as usize;
        let join = Outgoing {
            kind: kind::JOIN,
            header: Header {
                low: ring as u64,
                high: self.is_guest.into(),
            },
            len: 0,
        };
        if self.push_shared(own, join, |_| {}) {
            self.ring = ring as u8;
            self.writer = Some(Writer::new(&self.segment.rings[ring]));
        } else {
            taken.fetch_and(!(1 << ring), Release);
        }
    }
}
