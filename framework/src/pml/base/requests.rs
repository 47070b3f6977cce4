//! The table of requests, which are numbers below 2^24.
//!
//! A PML `start`s one and later `complete`s it. Its owner then `collect`s the status, which frees
//! the number, or has `detach`ed it before.

use super::envelope::Pattern;
use super::status::Status;
use crate::frame::SLOTS;
use std::task::Waker;
use trunkline_datatype::Buffer;

/// An index into the table. 0 is always complete.
pub(crate) type RequestId = u32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Free,
    /// A receive that waits for its message.
    Posted(Pattern),
    /// A send, with the number that ob1's sender has for it.
    Sending(u32),
    /// Data is moving, and it is too late to cancel.
    Moving,
    Done,
}

struct Slot {
    phase: Phase,
    /// Nobody will ask for the status, so the slot is freed when the request ends.
    detached: bool,
    buffer: Buffer,
    status: Status,
    /// Of the task that awaits it.
    waker: Option<Waker>,
}

pub(crate) struct Requests {
    slots: Vec<Slot>,
    free: Vec<RequestId>,
    endings: u32,
}

impl Requests {
    pub fn new() -> Self {
        let mut requests = Self {
            slots: Vec::new(),
            free: Vec::new(),
            endings: 0,
        };
        requests.start_bare(Phase::Done);
        requests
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
            let text = format!("over {SLOTS} requests are pending; wait for some or free them");
            crate::env::exit_at_once(&text);
        }
        self.slots.push(Slot {
            phase: Phase::Free,
            detached: false,
            buffer: Buffer::empty(),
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
    fn slot(&mut self, id: RequestId) -> &mut Slot {
        &mut self.slots[id as usize]
    }

    #[inline(always)]
    pub fn buffer(&self, id: RequestId) -> &Buffer {
        &self.slots[id as usize].buffer
    }

    /// Notes that a receive has been matched.
    pub fn set_moving(&mut self, id: RequestId) {
        self.slot(id).phase = Phase::Moving;
    }

    #[inline(always)]
    pub fn has_ended(&self, id: RequestId) -> bool {
        matches!(self.phase(id), Phase::Done)
    }

    /// Counts the calls of `complete`.
    #[inline(always)]
    pub fn endings(&self) -> u32 {
        self.endings
    }

    /// Whether a request has ended. If not, it will wake `waker` when it does.
    #[inline]
    pub fn has_ended_or_wake(&mut self, id: RequestId, waker: &Waker) -> bool {
        let slot = self.slot(id);
        let has_ended = matches!(slot.phase, Phase::Done);
        if !has_ended && !waker.will_wake(Waker::noop()) {
            slot.waker = Some(waker.clone());
        }
        has_ended
    }

    /// Frees a request other than 0 that has ended, and returns its status.
    #[inline(always)]
    pub fn collect(&mut self, id: RequestId) -> Status {
        self.release(id);
        self.slot(id).status
    }

    #[inline(always)]
    pub fn phase(&self, id: RequestId) -> Phase {
        self.slots[id as usize].phase
    }

    #[inline(always)]
    pub fn complete(&mut self, id: RequestId, status: Status) {
        self.endings = self.endings.wrapping_add(1);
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

    /// Lets a request other than 0 end by itself.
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
