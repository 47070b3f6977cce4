//! The table of requests, which are numbers below 2^24.
//!
//! A PML `start`s one and later `complete`s it. Its owner then `collect`s the status, which frees
//! the number, or has `detach`ed it before.

use super::envelope::Pattern;
use super::status::{Fault, Status};
use crate::frame::SLOTS;
use std::task::Waker;
use trunkline_datatype::Buffer;

/// An index into the table. 0 is always complete.
pub(crate) type RequestId = u32;

/// The two in which a wait is over come first, so that one comparison finds both.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Done,
    /// A posted receive for which waits end with `Fault::PENDING`.
    Suspended(Pattern),
    Free,
    /// A receive that waits for its message.
    Posted(Pattern),
    /// A send, with the number that ob1's sender has for it.
    Sending(u32),
    /// Data is moving, and it is too late to cancel.
    Moving,
}

/// One value, so that starting a request takes one store for both.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    /// It takes any ending.
    Waiting,
    /// It would rather go on waiting after the death of a process that could have sent.
    Resuming,
    /// Nobody will ask for the status, so the slot is freed when the request ends.
    Gone,
}

struct Slot {
    phase: Phase,
    owner: Owner,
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
        self.start_for(Owner::Waiting, phase, buffer)
    }

    #[inline(always)]
    pub fn start_for(&mut self, owner: Owner, phase: Phase, buffer: &Buffer) -> RequestId {
        let id = self.take_slot(owner, phase);
        self.slots[id as usize].buffer = buffer.clone();
        id
    }

    /// Starts a request whose buffer is kept elsewhere.
    #[inline(always)]
    pub fn start_bare(&mut self, phase: Phase) -> RequestId {
        self.take_slot(Owner::Waiting, phase)
    }

    #[inline(always)]
    fn take_slot(&mut self, owner: Owner, phase: Phase) -> RequestId {
        let id = self.free.pop().unwrap_or_else(|| self.grow());
        let slot = &mut self.slots[id as usize];
        (slot.phase, slot.owner) = (phase, owner);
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
            owner: Owner::Waiting,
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

    /// Whether a wait for it is over, which it also is while it is suspended.
    #[inline(always)]
    pub fn is_settled(&self, id: RequestId) -> bool {
        matches!(self.phase(id), Phase::Suspended(_) | Phase::Done)
    }

    /// Makes waits for a posted receive end with `Fault::PENDING`, if its owner takes that. Returns
    /// whether the receive may stay.
    pub fn suspend(&mut self, id: RequestId, pattern: Pattern) -> bool {
        self.endings = self.endings.wrapping_add(1);
        let slot = self.slot(id);
        if slot.owner == Owner::Resuming {
            (slot.phase, slot.status) = (Phase::Suspended(pattern), Status::of(Fault::PENDING));
            slot.status.bytes = id as usize;
        }
        slot.owner != Owner::Waiting
    }

    /// Undoes [`Self::suspend`].
    pub fn resume(&mut self, id: RequestId, pattern: Pattern) {
        self.slot(id).phase = Phase::Posted(pattern);
    }

    /// Counts the calls of `complete` and `suspend`.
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

    /// Like [`Self::collect`], but leaves a request alone unless it has ended without a fault.
    #[inline(always)]
    pub fn collect_success(&mut self, id: RequestId) -> Option<Status> {
        let status = self.slot(id).status;
        (self.has_ended(id) && status.fault.is_none()).then(|| {
            self.release(id);
            status
        })
    }

    /// Like [`Self::collect`], for a request that has been settled. One that was suspended stays.
    #[inline(always)]
    pub fn collect_if_ended(&mut self, id: RequestId) -> Status {
        if self.has_ended(id) {
            self.release(id);
        }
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
        if slot.owner == Owner::Gone {
            self.release(id);
        }
    }

    #[inline(always)]
    pub fn peek(&self, id: RequestId) -> Option<Status> {
        self.is_settled(id).then(|| self.slots[id as usize].status)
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
            slot => slot.owner = Owner::Gone,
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
            Phase::Posted(pattern) | Phase::Suspended(pattern) => Some(pattern),
            _ => None,
        }
    }

    /// Every receive that waits for its message.
    pub fn posted(&self) -> impl Iterator<Item = (RequestId, Pattern)> {
        (0..self.capacity()).filter_map(|id| Some((id, self.pattern(id)?)))
    }
}
