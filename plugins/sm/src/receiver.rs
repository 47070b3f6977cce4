//! Reads this process's own segment: the FIFO, and the fast boxes that busy peers have taken.
//!
//! The module calls [`Receiver::poll`] from `progress`. The host's frames go to the sink, and
//! the transport's own are handled here.

use crate::bounce::BounceId;
use crate::peers::Peers;
use crate::segment::{BOUNCE_BUFFERS, FAST_BOXES, Reader, Segment, kind};
use crate::single_copy;
use std::sync::atomic::Ordering::Release;
use trunkline_plugin_sdk::{Flow, Header, PeerId, Sink};

/// How many frames one call takes from one ring, so that the others get their turn.
const FRAMES_AT_ONCE: u32 = 64;

/// A ring of our segment that one peer writes.
struct FastBox {
    reader: Reader,
    from: PeerId,
    other_job: bool,
    /// Its place in the segment.
    number: usize,
    /// The bounce buffers that have come from the peer, the latest last.
    held: Vec<BounceId>,
}

pub struct Receiver {
    fast_boxes: Vec<FastBox>,
    fifo: Reader,
    segment: &'static Segment,
}

impl Receiver {
    pub fn new(segment: &'static Segment) -> Self {
        Self {
            fast_boxes: Vec::with_capacity(FAST_BOXES),
            fifo: Reader::new(&segment.fifo),
            segment,
        }
    }

    /// Delivers the frames that have come, and returns how many there were.
    #[inline(always)]
    pub fn poll(&mut self, peers: &mut Peers, sink: &mut Sink<'_>) -> u32 {
        let mut events = 0;
        // Whatever the FIFO gives, the fast boxes get their turn too.
        if !self.fifo.is_empty() {
            events += self.drain_fifo(peers, sink);
        }
        let (mut index, mut flow) = (0, Flow::Continue);
        while flow == Flow::Continue && index < self.fast_boxes.len() {
            let count;
            (count, flow) = self.drain(Some(index), peers, sink);
            events += count;
            index += 1;
        }
        events
    }

    #[inline(never)]
    fn drain_fifo(&mut self, peers: &mut Peers, sink: &mut Sink<'_>) -> u32 {
        self.drain(None, peers, sink).0
    }

    /// Delivers from a fast box, or else from the FIFO. Returns how many frames there were, and
    /// whether the host has enough.
    #[inline(always)]
    fn drain(
        &mut self,
        fast_box: Option<usize>,
        peers: &mut Peers,
        sink: &mut Sink<'_>,
    ) -> (u32, Flow) {
        let mut count = 0;
        while count < FRAMES_AT_ONCE {
            let (reader, writer) = self.reader(fast_box);
            let Some(frame) = reader.peek(writer.is_none()) else {
                break;
            };
            count += 1;
            let (flow, made_room) = match (frame.kind, fast_box) {
                (kind::DATA, _) => (
                    sink.deliver(writer.unwrap_or(frame.from), frame.header, frame.payload),
                    reader.release(frame),
                ),
                (kind::BOUNCED, Some(index)) => (
                    self.deliver_bounced(index, frame.header, frame.payload, peers, sink),
                    self.fast_boxes[index].reader.release(frame),
                ),
                _ => {
                    self.take_control_frame(fast_box, peers);
                    return (count, Flow::Enough);
                }
            };
            if made_room {
                self.wake_writers(peers);
            }
            if flow == Flow::Enough {
                // The next call starts elsewhere, so that a busy peer starves no other.
                if let Some(index) = fast_box.filter(|_| self.fast_boxes.len() > 1) {
                    self.fast_boxes.rotate_left(index + 1);
                }
                return (count, flow);
            }
        }
        (count, Flow::Continue)
    }

    /// The reader of a fast box with its only writer, or that of the FIFO.
    #[inline(always)]
    fn reader(&mut self, fast_box: Option<usize>) -> (&mut Reader, Option<PeerId>) {
        match fast_box {
            Some(index) => {
                let FastBox { reader, from, .. } = &mut self.fast_boxes[index];
                (reader, Some(*from))
            }
            None => (&mut self.fifo, None),
        }
    }

    #[inline(always)]
    fn wake_writers(&self, peers: &Peers) {
        let waiters = &self.segment.waiters.0;
        waiters.wake_all(|peer| peers.exchange.doorbell.ring(peer));
    }

    /// Delivers the bounce buffer that the writer of a fast box has handed over, and keeps it.
    #[inline(never)]
    fn deliver_bounced(
        &mut self,
        index: usize,
        header: Header,
        payload: &[u8],
        peers: &mut Peers,
        sink: &mut Sink<'_>,
    ) -> Flow {
        let FastBox { from, held, .. } = &mut self.fast_boxes[index];
        let (buffer, len) = BounceId::decode(payload.try_into().unwrap_or_default());
        // A buffer in the peer's segment came with our fast box there, so only removing the peer
        // unmaps it.
        let segment = if buffer.is_local {
            self.segment
        } else if let Some(sender) = peers.by_id(*from).and_then(|peer| peer.sender.as_ref()) {
            sender.segment()
        } else {
            return Flow::Continue;
        };
        held.push(buffer);
        // SAFETY: the frame has handed us the buffer, and `len` is bounded by its size.
        let payload = unsafe { std::slice::from_raw_parts(buffer.start(segment), len) };
        sink.deliver(*from, header, payload)
    }

    /// The bounce buffers that have come from a peer, if it has a fast box here.
    #[inline]
    pub fn held_from(&mut self, peer: PeerId) -> Option<&mut Vec<BounceId>> {
        let found = self.fast_boxes.iter_mut().find(|it| it.from == peer);
        found.map(|fast_box| &mut fast_box.held)
    }

    /// Handles the next frame of a ring, which is not the host's.
    #[inline(never)]
    fn take_control_frame(&mut self, fast_box: Option<usize>, peers: &mut Peers) {
        let (reader, writer) = self.reader(fast_box);
        let Some(frame) = reader.peek(writer.is_none()) else {
            return;
        };
        let (kind, header, from) = (frame.kind, frame.header, writer.unwrap_or(frame.from));
        let words = frame.payload.first_chunk::<24>().copied();
        reader.release(frame);
        match (kind, fast_box, words) {
            (kind::JOIN, None, _) => {
                let number = header.low as usize % FAST_BOXES;
                self.fast_boxes.push(FastBox {
                    reader: Reader::new(&self.segment.fast_boxes[number]),
                    from,
                    other_job: header.high != 0,
                    number,
                    held: Vec::with_capacity(2 * BOUNCE_BUFFERS),
                });
            }
            (kind::LEAVE, Some(index), _) => self.close_fast_box(index),
            (kind::HELP, _, Some(words)) => single_copy::help(peers, from, header, words),
            _ => {}
        }
        self.wake_writers(peers);
    }

    /// Frees a fast box whose writer has left.
    fn close_fast_box(&mut self, index: usize) {
        let FastBox {
            mut reader, number, ..
        } = self.fast_boxes.remove(index);
        reader.publish();
        // Pairs with the claim in `Sender::take_fast_box`.
        self.segment.taken.0.fetch_and(!(1 << number), Release);
    }

    pub fn has_frames(&self) -> bool {
        !self.fifo.is_empty() || self.fast_boxes.iter().any(|it| !it.reader.is_empty())
    }

    /// The processes of other jobs that hold something in our segment.
    pub fn writers_of_other_jobs(&self) -> impl Iterator<Item = PeerId> {
        let fast_boxes = self.fast_boxes.iter().filter(|it| it.other_job);
        (fast_boxes.map(|it| it.from)).chain(self.segment.fifo_lock.holder())
    }

    /// Takes back what a dead process held. A fast box that still has frames waits for a later call.
    pub fn recover_from(&mut self, dead: PeerId) {
        let Segment {
            fifo_lock, fifo, ..
        } = self.segment;
        if fifo_lock.holder() == Some(dead) {
            fifo_lock.recover(fifo, kind::VOID);
        }
        let drained = |it: &FastBox| it.from == dead && it.reader.is_empty();
        if let Some(index) = self.fast_boxes.iter().position(drained) {
            self.close_fast_box(index);
        }
    }
}
