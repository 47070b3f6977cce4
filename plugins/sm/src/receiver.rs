//! Reads this process's own segment: the FIFO, and the fast boxes that busy peers have taken.
//!
//! The module calls [`Receiver::poll`] from `progress`. The host's frames go to the sink, and
//! the transport's own are handled here.

use crate::bounce::BounceId;
use crate::doorbell::Doorbell;
use crate::fast_box::Join;
use crate::peers::Peers;
use crate::segment::{BOUNCE_BUFFERS, FAST_BOXES, Reader, Segment, kind};
use crate::sender::Sender;
use crate::single_copy;
use std::mem;
use trunkline_plugin_sdk::{Flow, Header, PeerId, Sink};

/// How many frames one call takes from one ring, so that the others get their turn.
const FRAMES_AT_ONCE: u32 = 64;
/// While no fast box is free, one that has been idle for so many frames of the FIFO is recalled.
/// Handing it on costs page faults, which these frames must outweigh.
const FIFO_FRAMES_PER_RECALL: u32 = 8192;
/// How many writers are woken at once for room in the FIFO. Hundreds would only find it full again.
const WAKES_AT_ONCE: usize = 4;

/// A ring of our segment that one peer writes.
struct FastBox {
    reader: Reader,
    from: PeerId,
    other_job: bool,
    /// Its place in the segment.
    number: usize,
    /// The bounce buffers that have come from the peer, the latest last.
    held: Vec<BounceId>,
    is_recallable: bool,
    /// The count of its frames at the latest recall.
    recalled_at: Option<u32>,
    /// That count at the end of the last period, and when a box was last sought for a busier peer.
    frames_at_period: u32,
    frames_at_search: Option<u32>,
    idle_periods: u32,
}

impl FastBox {
    /// Whether the writer may leave at any moment, trusting that the buffers in `held` stay there.
    #[inline(always)]
    fn is_recalled(&self) -> bool {
        self.recalled_at == Some(self.reader.frames())
    }

    fn recall(&mut self, doorbell: &Doorbell) {
        let held = self.held.iter().filter(|buffer| buffer.is_local);
        self.reader.recall(held.count() as u8);
        self.recalled_at = Some(self.reader.frames());
        doorbell.announce_recall(self.from);
    }
}

pub struct Receiver {
    fast_boxes: Vec<FastBox>,
    fifo: Reader,
    /// The count of the FIFO's frames when a box was last sought for a busier peer.
    fifo_frames_at_search: u32,
    /// Whose turn it is among the FIFO's sleeping writers, and whether the last waking left some.
    next_waiter: usize,
    owes_wakes: bool,
    segment: &'static Segment,
}

impl Receiver {
    pub fn new(segment: &'static Segment) -> Self {
        Self {
            fast_boxes: Vec::with_capacity(FAST_BOXES),
            fifo: Reader::new(&segment.fifo, false),
            fifo_frames_at_search: 0,
            next_waiter: 0,
            owes_wakes: false,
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
                self.wake_writers(fast_box.is_none(), peers);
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
    fn wake_writers(&mut self, of_fifo: bool, peers: &Peers) {
        let wake = |peer| peers.exchange.doorbell.ring(peer);
        self.segment.waiters.0.wake_all(wake);
        if of_fifo {
            let waiters = &self.segment.fifo_waiters;
            self.owes_wakes = waiters.wake_some(&mut self.next_waiter, WAKES_AT_ONCE, wake);
        }
    }

    /// Whether writers sleep that only [`Self::wake_more_writers`] may ever wake.
    pub fn owes_wakes(&self) -> bool {
        self.owes_wakes
    }

    /// Goes on waking the FIFO's writers if those before have left it empty.
    pub fn wake_more_writers(&mut self, peers: &Peers) {
        if self.owes_wakes && self.fifo.is_empty() {
            self.wake_writers(true, peers);
        }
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

    /// The bounce buffers that have come from a peer and may go back, if it has a fast box here.
    #[inline]
    pub fn held_from(&mut self, peer: PeerId) -> Option<&mut Vec<BounceId>> {
        let found = self.fast_boxes.iter_mut().find(|it| it.from == peer);
        (found.filter(|it| !it.is_recalled())).map(|fast_box| &mut fast_box.held)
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
        if reader.release(frame) {
            self.wake_writers(fast_box.is_none(), peers);
        }
        match (kind, fast_box, words) {
            (kind::JOIN, None, _) => self.open_fast_box(from, Join::decode(header)),
            (kind::LEAVE, Some(index), _) => self.close_fast_box(index, peers),
            (kind::HELP, _, Some(words)) => single_copy::help(peers, from, header, words),
            _ => {}
        }
    }

    fn open_fast_box(&mut self, from: PeerId, join: Join) {
        let number = usize::from(join.number) % FAST_BOXES;
        let reader = Reader::new(&self.segment.fast_boxes[number], join.is_small);
        self.fast_boxes.push(FastBox {
            // Its first period is not a whole one, and must not count as idle.
            frames_at_period: reader.frames().wrapping_sub(1),
            reader,
            from,
            other_job: join.other_job,
            number,
            held: Vec::with_capacity(2 * BOUNCE_BUFFERS),
            is_recallable: join.is_recallable,
            recalled_at: None,
            frames_at_search: None,
            idle_periods: 0,
        });
    }

    /// Frees a fast box whose writer has left.
    fn close_fast_box(&mut self, index: usize, peers: &mut Peers) {
        let FastBox {
            from, number, held, ..
        } = self.fast_boxes.remove(index);
        if let Some(sender) = peers.by_id(from).and_then(|peer| peer.sender.as_mut()) {
            held.into_iter().for_each(|buffer| sender.take_back(buffer));
        }
        // SAFETY: a writer leaves only when no buffer is on its way, and drops those that it
        // holds, as we just have. One that has died uses none, and none goes back to it.
        unsafe { self.segment.free_fast_box(number) };
    }

    /// Whether [`Self::recall_idle`] may have something to do.
    pub fn has_recallable_boxes(&self) -> bool {
        self.fast_boxes.iter().any(|it| it.is_recallable)
    }

    /// Recalls the fast boxes that have carried nothing since the last call, which was a period ago.
    pub fn recall_idle(&mut self, doorbell: &Doorbell) {
        for fast_box in self.fast_boxes.iter_mut().filter(|it| it.is_recallable) {
            let frames = fast_box.reader.frames();
            let before = mem::replace(&mut fast_box.frames_at_period, frames);
            if before == frames && fast_box.reader.is_empty() {
                fast_box.idle_periods = fast_box.idle_periods.wrapping_add(1);
            } else {
                fast_box.idle_periods = 0;
            }
            if !fast_box.is_recalled() && fast_box.recalled_at.take().is_some() {
                fast_box.reader.erase_recall();
            }
            // A writer that does not answer is asked ever more seldom.
            if fast_box.idle_periods.is_power_of_two() {
                fast_box.recall(doorbell);
            }
        }
    }

    /// Recalls one fast box, if none is free and it has been idle while the FIFO was busy.
    pub fn recall_for_busier_peer(&mut self, doorbell: &Doorbell) {
        let fifo_frames = self.fifo.frames();
        if fifo_frames.wrapping_sub(self.fifo_frames_at_search) < FIFO_FRAMES_PER_RECALL {
            return;
        }
        self.fifo_frames_at_search = fifo_frames;
        let mut is_needed = self.fast_boxes.len() == FAST_BOXES;
        for fast_box in self.fast_boxes.iter_mut().filter(|it| it.is_recallable) {
            let frames = fast_box.reader.frames();
            let is_idle = fast_box.frames_at_search.replace(frames) == Some(frames);
            if is_idle && !fast_box.is_recalled() && mem::take(&mut is_needed) {
                fast_box.recall(doorbell);
            }
        }
    }

    /// Gives back our fast box in a peer's segment, if the peer has recalled it and none of its
    /// bounce buffers is on its way. Returns whether it did.
    pub fn answer_recall(&mut self, sender: &mut Sender, peer: PeerId) -> bool {
        let Some(held_there) = sender.recall() else {
            return false;
        };
        let boxes = self.fast_boxes.iter().filter(|it| it.from == peer);
        let held_here = boxes.flat_map(|it| &it.held).filter(|&&it| sender.owns(it));
        let at_rest = usize::from(held_there) + held_here.count();
        let has_left = sender.leave(at_rest);
        for fast_box in (self.fast_boxes.iter_mut()).filter(|it| has_left && it.from == peer) {
            fast_box.held.retain(|buffer| buffer.is_local);
        }
        has_left
    }

    /// The peers that have a fast box here.
    #[cfg(all(test, not(loom)))]
    pub fn writers(&self) -> impl Iterator<Item = PeerId> {
        self.fast_boxes.iter().map(|it| it.from)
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
    pub fn recover_from(&mut self, dead: PeerId, peers: &mut Peers) {
        let Segment {
            fifo_lock, fifo, ..
        } = self.segment;
        if fifo_lock.holder() == Some(dead) {
            fifo_lock.recover(fifo, kind::VOID);
        }
        let drained = |it: &FastBox| it.from == dead && it.reader.is_empty();
        if let Some(index) = self.fast_boxes.iter().position(drained) {
            self.close_fast_box(index, peers);
        }
    }
}
