//! Blocks that carry a payload to a peer and then stay there, to carry one of the peer's back.
//!
//! A ring's lines are always written by one core and read by the other, so each crosses twice: the
//! writer must first take it back. A block is written by the core that has just read it, and so
//! crosses once. Where traffic goes one way the blocks gather at its end, and the ring serves.
//!
//! Whoever holds a block has it to itself. It changes hands with the frame that names it.

use crate::module::{Remote, Sm, remote};
use crate::ring::Outgoing;
use crate::segment::{RINGS, Segment, kind};
use std::cell::UnsafeCell;
use trunkline_plugin_sdk::{Endpoint, Flow, Header, Sink};

const BLOCK: usize = 16 << 10;
/// How many blocks come with each ring. They are its writer's at first.
pub const BLOCKS: usize = 32;
/// The payloads that take a block. Shorter ones are too few lines to gain.
pub const LENGTHS: std::ops::RangeInclusive<usize> = 192..=BLOCK;

#[repr(C, align(4096))]
pub struct Block(UnsafeCell<[u8; BLOCK]>);

// SAFETY: only its holder touches a block, and frames order the changes of hands.
unsafe impl Sync for Block {}

/// A block, as one of the two processes that share it names it.
#[derive(Clone, Copy)]
pub struct Shuttle {
    /// Whether it lies in this process's segment, or in the peer's.
    is_home: bool,
    ring: u8,
    index: u8,
}

impl Shuttle {
    /// The payload of the frame that hands it over with `len` bytes.
    fn ticket(self, len: usize) -> [u8; 8] {
        let [a, b, c, d] = (len as u32).to_le_bytes();
        [
            a,
            b,
            c,
            d,
            u8::from(!self.is_home),
            self.ring,
            self.index,
            0,
        ]
    }

    fn from_ticket(ticket: [u8; 8]) -> (Self, usize) {
        let [a, b, c, d, is_home, ring, index, _] = ticket;
        let (is_home, len) = (is_home != 0, u32::from_le_bytes([a, b, c, d]) as usize);
        (
            Self {
                is_home,
                ring,
                index,
            },
            len.min(BLOCK),
        )
    }

    fn start(self, segment: &Segment) -> *mut u8 {
        let blocks = &segment.blocks[usize::from(self.ring) % RINGS];
        blocks[usize::from(self.index) % BLOCKS].0.get().cast()
    }
}

impl Sm {
    /// Sends a payload of one of the [`LENGTHS`] in a block. Gives `fill` back if there is no block,
    /// or no room for the frame.
    #[inline]
    pub(crate) fn send_shuttled<F: FnOnce(&mut [u8])>(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        len: usize,
        fill: F,
    ) -> Result<(), F> {
        let Ok(Remote {
            outlet: Some(outlet),
            id,
            ..
        }) = remote(&mut self.remotes, endpoint)
        else {
            return Err(fill);
        };
        // A guest's ring is handed on when it leaves, so its blocks must not stray.
        let Some(writer) = outlet.writer.as_mut().filter(|_| !outlet.is_guest) else {
            return Err(fill);
        };
        let inlet = self.inlets.iter_mut().find(|inlet| inlet.from == *id);
        let held = inlet
            .map(|inlet| &mut inlet.shuttles)
            .filter(|held| !held.is_empty());
        if (held.is_none() && usize::from(outlet.blocks_used) == BLOCKS) || !writer.has_slot() {
            return Err(fill);
        }
        // The latest to come is the likeliest to be in the cache.
        let shuttle = held.and_then(Vec::pop).unwrap_or_else(|| {
            outlet.blocks_used += 1;
            Shuttle {
                is_home: false,
                ring: outlet.ring,
                index: outlet.blocks_used - 1,
            }
        });
        let start = shuttle.start(if shuttle.is_home {
            self.segment
        } else {
            outlet.segment
        });
        // SAFETY: this process holds the block, which has room for any of the `LENGTHS`.
        fill(unsafe { std::slice::from_raw_parts_mut(start, len.min(BLOCK)) });
        let ticket = shuttle.ticket(len);
        let frame = Outgoing {
            kind: kind::SHUTTLE,
            header,
            len: ticket.len(),
        };
        writer.push(frame, |to| to.copy_from_slice(&ticket));
        if outlet.segment.sleeper.0.take(outlet.fences_for_us) {
            self.exchange.doorbell.ring(*id);
        }
        Ok(())
    }

    /// Delivers the block that the writer of an inlet has handed over, and keeps it.
    #[inline(never)]
    pub(crate) fn deliver_shuttled(
        &mut self,
        inlet: usize,
        header: Header,
        ticket: &[u8],
        sink: &mut Sink<'_>,
    ) -> Flow {
        let inlet = &mut self.inlets[inlet];
        let (shuttle, len) = Shuttle::from_ticket(ticket.try_into().unwrap_or_default());
        let away = || {
            let remote = self.remotes[*self.endpoints.get(&inlet.from)? as usize].as_ref()?;
            Some(remote.outlet.as_ref()?.segment)
        };
        // A block of the peer's segment came from our ring in it, so only removing the peer unmaps it.
        let Some(segment) = shuttle.is_home.then_some(self.segment).or_else(away) else {
            return Flow::Continue;
        };
        inlet.shuttles.push(shuttle);
        // SAFETY: the frame has handed us the block, and `len` is bounded by its size.
        let payload = unsafe { std::slice::from_raw_parts(shuttle.start(segment), len) };
        sink.deliver(inlet.from, header, payload)
    }
}
