//! The table of requests.

use super::Pattern;
use super::frame::{self, SLOTS};
use crate::Peer;
use std::task::Waker;
use trunkline_datatype::Buffer;

/// Why a request failed. `Display` gives the full cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The message was longer than the receive buffer.
    Truncated,
    /// The peer has no route, has died, or its data stays damaged.
    Peer(Peer),
}

/// How a request ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// The sender's rank.
    pub source: i32,
    /// The message's tag.
    pub tag: i32,
    /// How many bytes were received, or for a probe would be.
    pub bytes: usize,
    /// Whether the request was withdrawn.
    pub cancelled: bool,
    /// What went wrong, if anything.
    pub fault: Option<Fault>,
}

impl Status {
    pub(crate) const EMPTY: Self = Self {
        source: 0,
        tag: 0,
        bytes: 0,
        cancelled: false,
        fault: None,
    };
    pub(super) const CANCELLED: Self = Self {
        cancelled: true,
        ..Self::EMPTY
    };

    /// For a message of `total` bytes with this matching key, in a buffer of `room` bytes.
    #[inline(always)]
    pub(super) fn received(key: u64, total: usize, room: usize) -> Self {
        let (source, tag) = frame::halves(key);
        Self {
            source: source as i32,
            tag: tag as i32,
            bytes: total.min(room),
            cancelled: false,
            fault: (total > room).then_some(Fault::Truncated),
        }
    }

    pub(super) fn failed(peer: u32) -> Self {
        Self {
            fault: Some(Fault::Peer(Peer(peer))),
            ..Self::EMPTY
        }
    }
}

/// An index into the table. 0 is always complete.
pub(crate) type RequestId = u32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Free,
    /// A receive that waits for its message.
    Posted(Pattern),
    /// A send, with its key among the outgoing transfers.
    Sending(u32),
    /// Data is moving, and it is too late to cancel.
    Moving,
    Done,
}

pub(super) struct Slot {
    pub phase: Phase,
    /// Nobody will ask for the status, so the slot is freed when the request ends.
    detached: bool,
    pub buffer: Buffer,
    status: Status,
    /// Of the task that awaits it.
    waker: Option<Waker>,
}

pub(super) struct Requests {
    slots: Vec<Slot>,
    free: Vec<RequestId>,
}

impl Requests {
    pub const fn new() -> Self {
        Self {
            slots: Vec::new(),
            free: Vec::new(),
        }
    }

    /// Makes request 0.
    pub fn reserve_done(&mut self) {
        self.start_bare(Phase::Done);
    }

    #[inline(always)]
    pub fn start(&mut self, phase: Phase, buffer: &Buffer) -> RequestId {
        let id = self.start_bare(phase);
        self.slots[id as usize].buffer = buffer.clone();
        id
    }

    /// Starts a request whose buffer is kept elsewhere.
    #[inline(always)]
    pub fn start_bare(&mut self, phase: Phase) -> RequestId {
        let id = self.free.pop().unwrap_or_else(|| self.grow());
        let slot = &mut self.slots[id as usize];
        (slot.phase, slot.detached) = (phase, false);
        id
    }

    #[cold]
    fn grow(&mut self) -> RequestId {
        if self.slots.len() == SLOTS {
            crate::abort(
                1,
                &format!("over {SLOTS} requests are pending; wait for some or free them"),
            );
        }
        let buffer = Buffer::contiguous(std::ptr::null_mut(), 0);
        self.slots.push(Slot {
            phase: Phase::Free,
            detached: false,
            buffer,
            status: Status::EMPTY,
            waker: None,
        });
        self.slots.len() as RequestId - 1
    }

    /// A request that has ended already.
    #[inline]
    pub fn finished(&mut self, status: Status) -> RequestId {
        let id = self.start_bare(Phase::Done);
        self.slots[id as usize].status = status;
        id
    }

    #[inline(always)]
    pub fn slot(&mut self, id: RequestId) -> &mut Slot {
        &mut self.slots[id as usize]
    }

    #[inline(always)]
    pub fn phase(&self, id: RequestId) -> Phase {
        self.slots[id as usize].phase
    }

    #[inline(always)]
    pub fn complete(&mut self, id: RequestId, status: Status) {
        let slot = self.slot(id);
        (slot.phase, slot.status) = (Phase::Done, status);
        if let Some(waker) = slot.waker.take() {
            waker.wake();
        }
        if slot.detached {
            self.release(id);
        }
    }

    #[inline(always)]
    pub fn peek(&self, id: RequestId) -> Option<Status> {
        let slot = &self.slots[id as usize];
        matches!(slot.phase, Phase::Done).then_some(slot.status)
    }

    #[inline(always)]
    pub fn release(&mut self, id: RequestId) {
        self.slot(id).phase = Phase::Free;
        self.free.push(id);
    }

    pub fn detach(&mut self, id: RequestId) {
        match self.slot(id) {
            Slot {
                phase: Phase::Done, ..
            } => self.release(id),
            slot => slot.detached = true,
        }
    }

    /// Ends every request that is under way.
    pub fn fail_all(&mut self, status: Status) {
        for id in 0..self.capacity() {
            if !matches!(self.phase(id), Phase::Free | Phase::Done) {
                self.complete(id, status);
            }
        }
    }

    /// How many requests have existed at once.
    pub fn capacity(&self) -> u32 {
        self.slots.len() as u32
    }

    /// What a receive waits for, unless it has been matched.
    pub fn pattern(&self, id: RequestId) -> Option<Pattern> {
        match self.phase(id) {
            Phase::Posted(pattern) => Some(pattern),
            _ => None,
        }
    }

    /// Every receive that waits for its message.
    pub fn posted(&self) -> impl Iterator<Item = (RequestId, Pattern)> {
        (0..self.capacity()).filter_map(|id| Some((id, self.pattern(id)?)))
    }
}

impl super::Ob1 {
    /// The status of a request that has ended.
    #[inline(always)]
    pub fn peek_request(&self, id: RequestId) -> Option<Status> {
        self.core.requests.peek(id)
    }

    #[inline(always)]
    pub fn has_ended(&self, id: RequestId) -> bool {
        matches!(self.core.requests.phase(id), Phase::Done)
    }

    /// Whether a request has ended. If not, it will wake `waker` when it does.
    #[inline]
    pub fn has_ended_or_wake(&mut self, id: RequestId, waker: &Waker) -> bool {
        let slot = self.core.requests.slot(id);
        let has_ended = matches!(slot.phase, Phase::Done);
        if !has_ended && !waker.will_wake(Waker::noop()) {
            slot.waker = Some(waker.clone());
        }
        has_ended
    }

    /// Frees a request other than 0 that has ended, and returns its status.
    #[inline(always)]
    pub fn collect(&mut self, id: RequestId) -> Status {
        self.core.requests.release(id);
        self.core.requests.slot(id).status
    }

    /// Lets a request other than 0 end by itself.
    pub fn detach_request(&mut self, id: RequestId) {
        self.core.requests.detach(id);
    }

    /// Withdraws a request, unless its data is moving already.
    pub fn cancel(&mut self, id: RequestId) {
        match self.core.requests.slot(id).phase {
            Phase::Posted(pattern) => {
                self.core.matcher.withdraw_receive(pattern, id);
                self.core.requests.complete(id, Status::CANCELLED);
            }
            Phase::Sending(send) => self.cancel_send(send),
            Phase::Moving if self.cm.is_some() => self.cm_cancel(id),
            Phase::Free | Phase::Moving | Phase::Done => {}
        }
        self.stir();
    }
}
