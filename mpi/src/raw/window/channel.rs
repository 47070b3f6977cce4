//! The traffic from this rank to one target of a window that is reached by messages or RDMA.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;

use trunkline_datatype::Buffer;
use trunkline_framework::{Fault, Mode, PmlComm, Request, Status, Subcontext};

use super::wire::*;
use crate::raw::Result;
use crate::raw::error::fail;

/// Below this size, a message costs less than a direct copy.
const SMALLEST_RDMA: usize = 8 << 10;
/// After so many orders with no wait between them, further ones share messages.
const UNBATCHED: u32 = 16;
/// About the bytes that a pending request takes, here and in the PML.
const REQUEST_COST: usize = 512;

/// A point in a channel's traffic: the number of requests that were queued before it.
pub(super) type Ticket = u64;

struct Pending {
    request: Request,
    sequel: Sequel,
    cost: usize,
}

/// What must outlive a request, or be looked at when it ends.
enum Sequel {
    Sent(#[expect(dead_code, reason = "the request reads it")] Vec<u8>),
    /// An answer of this length is due.
    Answer(
        usize,
        #[expect(dead_code, reason = "the request writes it")] Vec<u8>,
    ),
    /// If the direct copy fails, this order does its work.
    Rdma(Header, Buffer),
}

/// Its user holds a lock, which keeps an order's messages together.
pub(super) struct Channel {
    team: Arc<PmlComm>,
    rank: u32,
    /// The target's keys for RDMA.
    keys: Vec<u8>,
    /// Orders that have yet to be sent.
    batch: Vec<u8>,
    /// The orders since the last ticket.
    run: u32,
    pending: VecDeque<Pending>,
    /// The cost of all that is pending.
    cost: usize,
    retired: Ticket,
    /// The end of the orders that replace failed direct copies, which earlier tickets include.
    redone: Ticket,
    /// Whether the target may not have obeyed every order yet.
    unconfirmed: bool,
    /// The target's failure, and the first ticket that it spoils.
    fault: Option<(Ticket, Fault)>,
    /// The tickets right after the refusals that have not been reported.
    refusals: BTreeSet<Ticket>,
}

impl Channel {
    pub fn new(team: Arc<PmlComm>, rank: u32, keys: Vec<u8>) -> Self {
        Self {
            team,
            rank,
            keys,
            batch: Vec::new(),
            run: 0,
            pending: VecDeque::new(),
            cost: 0,
            retired: 0,
            redone: 0,
            unconfirmed: false,
            fault: None,
            refusals: BTreeSet::new(),
        }
    }

    /// Puts or gets, directly if the transport can.
    ///
    /// # Safety
    /// `local` must stay valid until the next ticket is reached.
    pub unsafe fn transfer(&mut self, header: Header, description: Vec<u8>, local: &Buffer) {
        let suits = description.is_empty() && local.len() >= SMALLEST_RDMA && !self.keys.is_empty();
        let direct = local.as_contiguous().filter(|_| suits).and_then(|start| {
            let (peer, address) = (self.team.peers()[self.rank as usize], header.address as u64);
            // SAFETY: the caller's promise, and the window has checked the target's range.
            unsafe {
                match header.action {
                    Action::Put => peer.put(start, address, local.len(), &self.keys),
                    _ => peer.get(start, address, local.len(), &self.keys),
                }
            }
        });
        match direct {
            Some(request) => self.keep(request, Sequel::Rdma(header, local.clone()), 0),
            // SAFETY: the caller's promise.
            None => unsafe { self.transfer_by_message(header, description, local) },
        }
    }

    /// # Safety
    /// As for [`transfer`](Self::transfer).
    unsafe fn transfer_by_message(&mut self, header: Header, description: Vec<u8>, local: &Buffer) {
        // SAFETY: the caller's promise.
        unsafe {
            match header.action {
                Action::Put => self.order(header, description, local, None),
                _ => self.order(header, description, &Buffer::empty(), Some(local)),
            }
        }
    }

    /// Gives an order, whose answer goes to `result`. One without an answer may stay in the batch.
    ///
    /// # Safety
    /// `result`, and `data` unless the order is whole, must stay valid until the next ticket is
    /// reached.
    pub unsafe fn order(
        &mut self,
        mut header: Header,
        description: Vec<u8>,
        data: &Buffer,
        result: Option<&Buffer>,
    ) {
        (header.type_len, header.data_len) = (description.len(), data.len());
        self.begin(header);
        self.run = self.run.saturating_add(1);
        // SAFETY: the caller's promise. Packing initialises the bytes that the batch gains, and the
        // description is kept with the request that reads it.
        unsafe {
            if header.is_whole() {
                self.batch.extend(description);
                let room = &mut self.batch.spare_capacity_mut()[..data.len()];
                data.pack_raw(0, room.as_mut_ptr().cast(), data.len());
                self.batch.set_len(self.batch.len() + data.len());
                if result.is_some() || self.run <= UNBATCHED {
                    self.send_batch();
                }
            } else {
                self.send_batch();
                self.send_body(&outgoing(&description), description);
                self.send_body(data, Vec::new());
            }
            match result {
                Some(result) => self.expect(result, Vec::new()),
                None => self.unconfirmed = true,
            }
        }
    }

    /// Sends an order that is only a header, and expects no answer.
    pub fn signal(&mut self, header: Header) {
        self.begin(header);
        self.send_batch();
    }

    /// Asks for a flush, or a lock's release. The next ticket is reached once that is confirmed.
    pub fn request(&mut self, action: Action) {
        if mem::take(&mut self.unconfirmed) || action != Action::Flush {
            self.signal(Header::new(action));
            let mut answer = vec![0; CONFIRMATION.len()];
            // SAFETY: the vector is kept with its request.
            unsafe { self.expect(&incoming(&mut answer), answer) }
        }
    }

    /// Adds a header to the batch, where the rest of its order will fit too.
    fn begin(&mut self, header: Header) {
        let len = HEADER_LEN + header.inline_len();
        if self.batch.len() + len > ORDER_CAPACITY {
            self.send_batch();
        }
        self.batch.reserve(len);
        header.encode(&mut self.batch);
    }

    pub fn has_batch(&self) -> bool {
        !self.batch.is_empty()
    }

    pub fn send_batch(&mut self) {
        if !self.has_batch() {
            return;
        }
        // SAFETY: the batch is kept with the request, unless that has ended.
        let sent = unsafe { self.send(ORDER, &outgoing(&self.batch)) };
        let len = self.batch.len();
        if sent.peek().is_some_and(|status| status.fault.is_none()) {
            self.batch.clear();
            // The target keeps it for as long as it waits for an earlier order's body.
            if let Some(last) = self.pending.back_mut() {
                last.cost += len;
                self.cost += len;
            }
        } else {
            let message = mem::replace(&mut self.batch, Vec::with_capacity(len));
            let bytes = message.capacity();
            self.keep(sent, Sequel::Sent(message), bytes);
        }
    }

    /// # Safety
    /// `data` must be in `kept`, or stay valid until the next ticket is reached.
    unsafe fn send_body(&mut self, data: &Buffer, kept: Vec<u8>) {
        if !data.is_empty() {
            // SAFETY: the caller's promise.
            let (sent, bytes) = (unsafe { self.send(BODY, data) }, kept.capacity());
            self.keep(sent, Sequel::Sent(kept), bytes);
        }
    }

    /// # Safety
    /// `data` must stay valid until the request ends.
    unsafe fn send(&self, tag: i32, data: &Buffer) -> Request {
        // SAFETY: the caller's promise.
        unsafe { (self.team).isend(Subcontext::User, self.rank, tag, data, Mode::Standard) }
    }

    /// # Safety
    /// As for [`send_body`](Self::send_body).
    unsafe fn expect(&mut self, room: &Buffer, kept: Vec<u8>) {
        // SAFETY: the caller's promise.
        let request = unsafe {
            self.team
                .irecv(Subcontext::User, self.rank as i32, ANSWER, room)
        };
        self.keep(request, Sequel::Answer(room.len(), kept), 0);
    }

    fn keep(&mut self, request: Request, sequel: Sequel, bytes: usize) {
        let cost = REQUEST_COST + bytes;
        self.cost += cost;
        self.pending.push_back(Pending {
            request,
            sequel,
            cost,
        });
    }

    /// The point after all orders so far, none of which then stays behind.
    pub fn ticket(&mut self) -> Ticket {
        self.send_batch();
        self.run = 0;
        self.retired + self.pending.len() as Ticket
    }

    /// Whether everything before `ticket` is complete here.
    pub fn has_reached(&mut self, ticket: Ticket) -> bool {
        self.retire();
        self.retired >= ticket.max(self.redone)
    }

    /// The memory that the pending requests take.
    pub fn cost(&self) -> usize {
        self.cost
    }

    /// Lets go of the oldest requests, as far as they have ended. Returns the cost of the rest.
    pub fn retire(&mut self) -> usize {
        while let Some(status) = self.pending.front_mut().and_then(|it| it.request.take())
            && let Some(Pending { sequel, cost, .. }) = self.pending.pop_front()
        {
            self.retired += 1;
            self.cost -= cost;
            self.conclude(status, sequel);
        }
        self.cost
    }

    fn conclude(&mut self, status: Status, sequel: Sequel) {
        match (sequel, status.fault) {
            (_, Some(fault)) => _ = self.fault.get_or_insert((self.retired, fault)),
            (Sequel::Rdma(header, local), _) if status.cancelled => {
                self.keys.clear();
                // SAFETY: no ticket after the copy has been reached, nor will be before these orders.
                unsafe { self.transfer_by_message(header, Vec::new(), &local) };
                // A flush that was asked for meanwhile has gone ahead of them.
                self.request(Action::Flush);
                self.redone = self.ticket();
            }
            (Sequel::Answer(len, _), _) if status.bytes < len => {
                self.refusals.insert(self.retired);
            }
            _ => {}
        }
    }

    /// The outcome of all that came before a ticket that was reached. A refusal is reported once.
    pub fn outcome(&mut self, ticket: Ticket) -> Result<()> {
        let is_refused = self.refusals.first().is_some_and(|&first| first <= ticket);
        if is_refused {
            self.refusals = self.refusals.split_off(&(ticket + 1));
        }
        self.judge(ticket, is_refused)
    }

    /// The outcome of the access right before a ticket that was reached, `for_good` or not.
    pub fn outcome_of_last(&mut self, ticket: Ticket, for_good: bool) -> Result<()> {
        let is_refused = match for_good {
            true => self.refusals.remove(&ticket),
            false => self.refusals.contains(&ticket),
        };
        self.judge(ticket, is_refused)
    }

    fn judge(&self, ticket: Ticket, is_refused: bool) -> Result<()> {
        match self.fault {
            Some((first, fault)) if first <= ticket.max(self.redone) => Err(fault.into()),
            _ if is_refused => fail!(
                RmaRange,
                "rank {} has not attached the memory that was named",
                self.rank
            ),
            _ => Ok(()),
        }
    }
}
