//! Reading our own segment: the inbox, and the rings that busy peers have taken.

use crate::module::Sm;
use crate::segment::{RINGS, Reader, kind};
use crate::shuttle::{self, Shuttle};
use std::sync::atomic::Ordering::Release;
use trunkline_plugin_sdk::{Flow, PeerId, Sink};

/// How many frames one call takes from one ring, so that the others get their turn.
const FRAMES_AT_ONCE: u32 = 64;

/// A ring of our segment that one peer writes.
pub struct Inlet {
    pub reader: Reader,
    pub from: PeerId,
    pub is_guest: bool,
    ring: usize,
    /// The blocks that have come from it, the latest last.
    pub shuttles: Vec<Shuttle>,
}

impl Sm {
    #[inline(always)]
    fn wake_writers(&self) {
        self.segment
            .waiters
            .0
            .wake_all(|peer| self.exchange.doorbell.ring(peer));
    }

    /// Delivers from one ring. Returns how many frames there were, and whether the host has enough.
    #[inline(always)]
    pub(crate) fn drain(&mut self, inlet: Option<usize>, sink: &mut Sink<'_>) -> (u32, Flow) {
        let mut count = 0;
        while count < FRAMES_AT_ONCE {
            let (reader, writer) = match inlet {
                Some(index) => {
                    let Inlet { reader, from, .. } = &mut self.inlets[index];
                    (reader, Some(*from))
                }
                None => (&mut self.inbox, None),
            };
            let Some(frame) = reader.peek(writer.is_none()) else {
                break;
            };
            count += 1;
            let (flow, made_room) = match (frame.kind, inlet) {
                (kind::DATA, _) => (
                    sink.deliver(writer.unwrap_or(frame.from), frame.header, frame.payload),
                    reader.release(frame),
                ),
                (kind::SHUTTLE, Some(index)) => (
                    self.deliver_shuttled(index, frame.header, frame.payload, sink),
                    self.inlets[index].reader.release(frame),
                ),
                _ => {
                    self.take_own_frame(inlet);
                    return (count, Flow::Enough);
                }
            };
            if made_room {
                self.wake_writers();
            }
            if flow == Flow::Enough {
                // The next call starts elsewhere, so that a busy peer starves no other.
                if let Some(index) = inlet.filter(|_| self.inlets.len() > 1) {
                    self.inlets.rotate_left(index + 1);
                }
                return (count, flow);
            }
        }
        (count, Flow::Continue)
    }

    /// Handles the next frame of a ring, which is not the host's.
    #[inline(never)]
    fn take_own_frame(&mut self, inlet: Option<usize>) {
        let writer = inlet.map(|index| self.inlets[index].from);
        let reader = inlet.map_or(&mut self.inbox, |index| &mut self.inlets[index].reader);
        let Some(frame) = reader.peek(writer.is_none()) else {
            return;
        };
        let (kind, header, from) = (frame.kind, frame.header, writer.unwrap_or(frame.from));
        let words = frame.payload.first_chunk::<24>().copied();
        reader.release(frame);
        match (kind, inlet, words) {
            (kind::JOIN, None, _) => {
                let ring = header.low as usize % RINGS;
                self.inlets.push(Inlet {
                    reader: Reader::new(&self.segment.rings[ring]),
                    from,
                    is_guest: header.high != 0,
                    ring,
                    shuttles: Vec::with_capacity(2 * shuttle::BLOCKS),
                });
            }
            (kind::LEAVE, Some(index), _) => self.close_inlet(index),
            (kind::HELP, _, Some(words)) => self.help(from, header, words),
            _ => {}
        }
        self.wake_writers();
    }

    /// Frees a ring whose writer has left.
    pub(crate) fn close_inlet(&mut self, index: usize) {
        let mut inlet = self.inlets.remove(index);
        inlet.reader.publish();
        // Pairs with the claim in `Outlet::take_ring`.
        self.segment.taken.0.fetch_and(!(1 << inlet.ring), Release);
    }

    #[inline(never)]
    pub(crate) fn drain_inbox(&mut self, sink: &mut Sink<'_>) -> (u32, Flow) {
        self.drain(None, sink)
    }

    pub(crate) fn has_frames(&self) -> bool {
        !self.inbox.is_empty() || self.inlets.iter().any(|inlet| !inlet.reader.is_empty())
    }
}
