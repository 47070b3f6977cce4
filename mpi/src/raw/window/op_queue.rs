//! The operations that this rank has issued to one target of a window, as messages or by RDMA.
//!
//! The origin issues operations, takes a [`Sequence`] number, polls until the queue has reached it,
//! and then asks for the outcome. Nothing here waits.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use trunkline_datatype::{Buffer, Datatype};
use trunkline_framework::{Fault, Mode, PmlComm, Request, Status, Subcontext::User};

use super::inquiry::Inquiry;
use super::segment::{Description, Segment};
use super::shared_lock::died_holding;
use super::wire::*;
use crate::raw::Result;
use crate::raw::error::fail;

/// Below this size, a message costs less than a direct copy.
const SMALLEST_RDMA: usize = 8 << 10;
/// A batch of this length leaves at once, so that the target can work while the next is made.
const FULL_BATCH: usize = 8 << 10;
/// About the bytes that a pending request takes, here and in the PML.
const REQUEST_COST: usize = 512;

/// A point in a queue's traffic: the number of requests that were queued before it.
pub(super) type Sequence = u64;

struct Pending {
    request: Request,
    on_completion: OnCompletion,
    cost: usize,
}

/// What must outlive a request, or be looked at when it ends.
#[expect(dead_code, reason = "the request reads the vector")]
enum OnCompletion {
    Sent(Vec<u8>),
    /// A reply of this length is due.
    Reply(usize),
    /// If the direct copy fails, this operation does its work.
    Rdma(Header, Buffer),
    Scattered(Box<Scattered>),
}

/// A direct copy of which some side is not contiguous.
struct Scattered {
    /// If it fails, this operation does its work.
    header: Header,
    datatype: Option<Datatype>,
    local: Buffer,
    /// Where a get arrives, if `local` is not contiguous.
    staged: Vec<u8>,
}

/// What is known of the target.
pub(super) enum Knowledge {
    /// Its description would have at most this many bytes of keys.
    Unasked(usize),
    Asked(Inquiry),
    Known(Description),
    /// It has failed.
    Unavailable,
}

/// The shared lock that the first access of an epoch of `MPI_Win_lock_all` asks for.
enum LazyLock {
    /// None was asked for, or it was granted.
    Open,
    /// With the bytes of the batches since, which the target may have to keep until the grant.
    Requested(Inquiry, usize),
    /// This rank has failed while it held the lock. The target refuses all until the epoch ends.
    Denied(usize),
}

/// Its user holds a lock, which keeps an operation's messages together.
pub(super) struct OpQueue {
    pml: Arc<PmlComm>,
    rank: u32,
    max_batch: usize,
    knowledge: Knowledge,
    /// Whether this rank could use an entry in the target's lock tables.
    pub wants_offer: bool,
    lazy_lock: LazyLock,
    /// How long this rank has waited for the lock, by its last reminder.
    pub waited: Duration,
    /// Whether an access since the last flush may lie outside the target's segment.
    pub has_unchecked: bool,
    /// Operations that have yet to be sent.
    batch: Vec<u8>,
    pending: VecDeque<Pending>,
    /// Takes every acknowledgement, of which only the length counts. It is dropped after `pending`.
    ack: Vec<u8>,
    /// The cost of all that is pending, here or behind the lazy lock.
    cost: usize,
    retired: Sequence,
    /// The end of the operations that replace failed direct copies. Every wait includes them.
    redone: Sequence,
    /// Whether the target may not have executed every operation yet.
    unconfirmed: bool,
    /// The target's failure, and the first sequence number that it spoils.
    fault: Option<(Sequence, Fault)>,
    /// The sequence numbers right after the refusals that have not been reported.
    refusals: BTreeSet<Sequence>,
}

impl OpQueue {
    pub fn new(pml: Arc<PmlComm>, rank: u32, max_batch: usize, knowledge: Knowledge) -> Self {
        Self {
            pml,
            rank,
            max_batch,
            knowledge,
            wants_offer: false,
            lazy_lock: LazyLock::Open,
            waited: Duration::ZERO,
            has_unchecked: false,
            batch: Vec::new(),
            pending: VecDeque::new(),
            ack: Vec::new(),
            cost: 0,
            retired: 0,
            redone: 0,
            unconfirmed: false,
            fault: None,
            refusals: BTreeSet::new(),
        }
    }

    /// The target's description. If that is not here yet, it is asked for.
    pub fn description(&mut self) -> Option<&Description> {
        if let Knowledge::Unasked(keys) = self.knowledge {
            self.signal(Header {
                count: self.wants_offer.into(),
                ..Header::new(Opcode::Describe)
            });
            let len = Description::FIXED_LEN + keys;
            self.knowledge = Knowledge::Asked(Inquiry::new(&self.pml, self.rank, DESCRIPTION, len));
        }
        self.awaits_description();
        match &self.knowledge {
            Knowledge::Known(description) => Some(description),
            _ => None,
        }
    }

    /// The target's segment, which is asked for like its [`description`](Self::description).
    pub fn segment(&mut self) -> Option<Segment> {
        self.description().map(|it| it.segment)
    }

    pub fn awaits_description(&mut self) -> bool {
        if let Knowledge::Asked(inquiry) = &self.knowledge {
            let Some(reply) = inquiry.reply() else {
                return true;
            };
            let description = reply.ok().and_then(Description::decode);
            self.knowledge = description.map_or(Knowledge::Unavailable, Knowledge::Known);
        }
        false
    }

    /// Asks for the shared lock in the message of the next access.
    pub fn lock_lazily(&mut self) {
        self.begin(Header::new(Opcode::LockLazily));
        let grant = Inquiry::new(&self.pml, self.rank, GRANT, size_of::<u32>());
        (self.lazy_lock, self.waited) = (LazyLock::Requested(grant, 0), Duration::ZERO);
    }

    #[inline]
    pub fn awaits_lock(&mut self) -> bool {
        matches!(self.lazy_lock, LazyLock::Requested(..)) && self.awaits_grant()
    }

    #[inline(never)]
    fn awaits_grant(&mut self) -> bool {
        if let LazyLock::Requested(grant, kept) = &self.lazy_lock {
            let Some(reply) = grant.reply() else {
                return true;
            };
            self.cost -= kept;
            // The accesses report a failure of the target.
            let holder = reply.ok().and_then(|it| it.try_into().ok());
            let denied = |holder| LazyLock::Denied(u32::from_le_bytes(holder) as usize);
            self.lazy_lock = holder.map_or(LazyLock::Open, denied);
        }
        false
    }

    /// Whether accesses may go ahead without the target, as far as a lazy lock is concerned.
    pub fn is_admitted(&mut self) -> bool {
        !self.awaits_lock() && matches!(self.lazy_lock, LazyLock::Open)
    }

    /// Whether the target has executed every message, so that a direct update passes none.
    pub fn is_executed(&mut self) -> bool {
        self.retire();
        let is_direct = |it: &Pending| {
            matches!(
                it.on_completion,
                OnCompletion::Rdma(..) | OnCompletion::Scattered(_)
            )
        };
        !self.unconfirmed && !self.has_batch() && self.pending.iter().all(is_direct)
    }

    /// Whether [`transfer`](Self::transfer) would try a direct copy of `len` contiguous bytes.
    pub fn copies_directly(&self, len: usize) -> bool {
        len >= SMALLEST_RDMA
            && matches!(&self.knowledge, Knowledge::Known(it) if !it.keys.is_empty())
    }

    /// Takes over a put or a get that has been started by one-sided operations, with the `datatype`
    /// that its header needs.
    ///
    /// # Safety
    /// As for [`transfer`](Self::transfer).
    pub unsafe fn adopt(
        &mut self,
        (request, staged): (Request, Vec<u8>),
        header: Header,
        datatype: Option<&Datatype>,
        local: Buffer,
    ) {
        let bytes = staged.len();
        let on_completion = match datatype {
            None if staged.is_empty() => OnCompletion::Rdma(header, local),
            _ => OnCompletion::Scattered(Box::new(Scattered {
                header,
                datatype: datatype.cloned(),
                local,
                staged,
            })),
        };
        self.keep(request, on_completion, bytes);
    }

    /// Forgets a lock that was denied. It must not be awaited any more.
    pub fn end_lazy_lock(&mut self) {
        self.lazy_lock = LazyLock::Open;
    }

    /// Tells the target that this reader has `waited` so long.
    pub fn remind(&mut self, waited: Duration) {
        // Only a message of its own passes the operations that wait for the lock.
        self.send_batch();
        self.signal(Header {
            count: waited.as_millis() as usize,
            ..Header::new(Opcode::StillWaiting)
        });
        // It may follow the unlock, but must arrive before the window is freed.
        (self.waited, self.unconfirmed) = (waited, true);
    }

    /// Puts or gets, directly if the transport can.
    ///
    /// # Safety
    /// `local` must stay valid until the access is complete here.
    pub unsafe fn transfer(&mut self, header: Header, description: Vec<u8>, local: &Buffer) {
        let suits = description.is_empty() && local.len() >= SMALLEST_RDMA;
        let direct = local.as_contiguous().filter(|_| suits).and_then(|start| {
            let is_locked = self.is_admitted();
            if matches!(self.knowledge, Knowledge::Unasked(0)) {
                return None;
            }
            let (peer, len) = (self.pml.peer(self.rank), local.len());
            let target = (self.description()).filter(|it| is_locked && !it.keys.is_empty())?;
            let address = target.resolve(header.address, len)? as u64;
            // SAFETY: the caller's promise, and the target has registered its segment.
            unsafe {
                match header.opcode {
                    Opcode::Put => peer.put(start, address, len, &target.keys),
                    _ => peer.get(start, address, len, &target.keys),
                }
            }
        });
        match direct {
            Some(request) => self.keep(request, OnCompletion::Rdma(header, local.clone()), 0),
            // SAFETY: the caller's promise.
            None => unsafe { self.transfer_by_message(header, description, local) },
        }
    }

    /// # Safety
    /// As for [`transfer`](Self::transfer).
    unsafe fn transfer_by_message(&mut self, header: Header, description: Vec<u8>, local: &Buffer) {
        // SAFETY: the caller's promise.
        unsafe {
            match header.opcode {
                Opcode::Put => self.issue(header, description, local, None),
                _ => self.issue(header, description, &Buffer::empty(), Some(local)),
            }
        }
    }

    /// Issues an operation, whose reply goes to `result`. One without any stays in the batch, so
    /// that a flush can share its message.
    ///
    /// # Safety
    /// `result`, and `data` unless the operation is inline, must stay valid until the access is
    /// complete here.
    pub unsafe fn issue(
        &mut self,
        mut header: Header,
        description: Vec<u8>,
        data: &Buffer,
        result: Option<&Buffer>,
    ) {
        (header.type_len, header.data_len) = (description.len(), data.len());
        self.begin(header);
        // SAFETY: the caller's promise. Packing initialises the bytes that the batch gains, and the
        // description is kept with the request that reads it.
        unsafe {
            if header.is_inline(self.max_batch) {
                self.batch.extend(description);
                let room = &mut self.batch.spare_capacity_mut()[..data.len()];
                data.pack_raw(0, room.as_mut_ptr().cast(), data.len());
                self.batch.set_len(self.batch.len() + data.len());
                if result.is_some() {
                    self.send_batch();
                }
            } else {
                self.send_batch();
                self.send_payload(&Buffer::of(&description), description);
                self.send_payload(data, Vec::new());
            }
            match result {
                Some(result) => self.expect(result),
                None => self.unconfirmed = true,
            }
        }
    }

    /// Sends an operation that is only a header, and expects no reply.
    pub fn signal(&mut self, header: Header) {
        self.begin(header);
        self.send_batch();
    }

    /// Asks for a flush, or a lock's release, whose acknowledgement the next wait includes.
    pub fn request(&mut self, opcode: Opcode) {
        self.has_unchecked = false;
        if mem::take(&mut self.unconfirmed) || opcode != Opcode::Flush {
            self.signal(Header::new(opcode));
            self.ack.reserve(ACK.len());
            let room = Buffer::contiguous(self.ack.as_mut_ptr(), ACK.len());
            // SAFETY: the vector outlives the requests, and the PML completes one at a time.
            unsafe { self.expect(&room) }
        }
    }

    /// Adds a header to the batch, where the rest of its operation will fit too.
    fn begin(&mut self, header: Header) {
        let len = HEADER_LEN + header.inline_len(self.max_batch);
        let is_full = self.batch.len() >= FULL_BATCH && len > HEADER_LEN;
        if is_full || self.batch.len() + len > self.max_batch {
            self.send_batch();
        }
        self.batch.reserve(len + HEADER_LEN);
        self.batch.extend_from_slice(bytemuck::bytes_of(&header));
    }

    pub fn has_batch(&self) -> bool {
        !self.batch.is_empty()
    }

    pub fn send_batch(&mut self) {
        if !self.has_batch() {
            return;
        }
        // SAFETY: the batch is kept with the request, unless that has ended.
        let sent = unsafe { self.send(BATCH, &Buffer::of(&self.batch)) };
        let len = self.batch.len();
        if let LazyLock::Requested(_, kept) = &mut self.lazy_lock {
            *kept += len;
            self.cost += len;
        }
        if sent.peek().is_some_and(|status| status.fault.is_none()) {
            self.batch.clear();
            self.batch.shrink_to(2 * FULL_BATCH);
            // The target keeps it for as long as it waits for an earlier operation's payload.
            if let Some(last) = self.pending.back_mut() {
                last.cost += len;
                self.cost += len;
            }
        } else {
            let message = mem::take(&mut self.batch);
            let bytes = message.capacity();
            self.keep(sent, OnCompletion::Sent(message), bytes);
        }
    }

    /// # Safety
    /// `data` must be in `kept`, or stay valid until the access is complete here.
    unsafe fn send_payload(&mut self, data: &Buffer, kept: Vec<u8>) {
        if !data.is_empty() {
            // SAFETY: the caller's promise.
            let (sent, bytes) = (unsafe { self.send(PAYLOAD, data) }, kept.capacity());
            self.keep(sent, OnCompletion::Sent(kept), bytes);
        }
    }

    /// # Safety
    /// `data` must stay valid until the request ends.
    unsafe fn send(&self, tag: i32, data: &Buffer) -> Request {
        // SAFETY: the caller's promise.
        unsafe { (self.pml).isend(User, self.rank, tag, data, Mode::Standard) }
    }

    /// # Safety
    /// `room` must stay valid until the access is complete here.
    unsafe fn expect(&mut self, room: &Buffer) {
        // SAFETY: the caller's promise.
        let request = unsafe { self.pml.irecv(User, self.rank as i32, REPLY, room) };
        self.keep(request, OnCompletion::Reply(room.len()), 0);
    }

    fn keep(&mut self, request: Request, on_completion: OnCompletion, bytes: usize) {
        let cost = REQUEST_COST + bytes;
        self.cost += cost;
        self.pending.push_back(Pending {
            request,
            on_completion,
            cost,
        });
    }

    /// The point after all operations so far, none of which then stays behind.
    pub fn sequence(&mut self) -> Sequence {
        self.send_batch();
        self.retired + self.pending.len() as Sequence
    }

    /// Whether everything before `sequence` is complete here.
    pub fn has_reached(&mut self, sequence: Sequence) -> bool {
        self.retire();
        self.retired >= sequence.max(self.redone)
    }

    /// Whether the target will execute the end of an epoch after all that was asked so far. Direct copies, and
    /// replies that it reads from its memory, do not keep their order with it.
    pub fn is_in_order(&self) -> bool {
        (self.pending.iter()).all(|it| matches!(it.on_completion, OnCompletion::Sent(_)))
    }

    /// Whether a flush would have nothing to do or to report.
    pub fn is_settled(&mut self) -> bool {
        let is_sent = !self.has_batch() && self.pending.is_empty() && !self.unconfirmed;
        is_sent && self.fault.is_none() && self.refusals.is_empty() && !self.awaits_description()
    }

    /// The memory that the pending requests take.
    pub fn cost(&self) -> usize {
        self.cost
    }

    /// Lets go of the oldest requests, as far as they have ended. Returns the cost of the rest.
    pub fn retire(&mut self) -> usize {
        self.awaits_lock();
        while let Some(status) = self.pending.front_mut().and_then(|it| it.request.take())
            && let Some(ended) = self.pending.pop_front()
        {
            self.retired += 1;
            self.cost -= ended.cost;
            self.conclude(status, ended.on_completion);
        }
        self.cost
    }

    fn conclude(&mut self, status: Status, on_completion: OnCompletion) {
        match (on_completion, status.fault) {
            (_, Some(fault)) => _ = self.fault.get_or_insert((self.retired, fault)),
            (OnCompletion::Rdma(header, local), _) if status.cancelled => {
                if let Knowledge::Known(target) = &mut self.knowledge {
                    target.keys.clear();
                }
                self.redo(header, Vec::new(), &local);
            }
            (OnCompletion::Scattered(copy), _) if status.cancelled => {
                let description = copy.datatype.as_ref().map(Datatype::serialize);
                self.redo(copy.header, description.unwrap_or_default(), &copy.local);
            }
            (OnCompletion::Scattered(copy), _) if !copy.staged.is_empty() => {
                // SAFETY: the get is not complete before this, and has staged as many bytes.
                unsafe { copy.local.unpack(0, &copy.staged) };
            }
            (OnCompletion::Reply(len), _) if status.bytes < len => {
                self.refusals.insert(self.retired);
            }
            _ => {}
        }
    }

    /// Does the work of a direct copy that has failed.
    #[cold]
    fn redo(&mut self, header: Header, description: Vec<u8>, local: &Buffer) {
        // SAFETY: no wait for the copy has ended, nor will one before these operations.
        unsafe { self.transfer_by_message(header, description, local) };
        // A flush that was asked for meanwhile has gone ahead of them.
        self.request(Opcode::Flush);
        self.redone = self.sequence();
    }

    /// The outcome of all before `sequence`, which was reached. A refusal is reported once.
    pub fn outcome(&mut self, sequence: Sequence) -> Result<()> {
        let is_refused = self.refusals.first().is_some_and(|&it| it <= sequence);
        if is_refused {
            self.refusals = self.refusals.split_off(&(sequence + 1));
        }
        self.result(sequence, is_refused)
    }

    /// The outcome of the access right before `sequence`, which was reached, `for_good` or not.
    pub fn outcome_of_last(&mut self, sequence: Sequence, for_good: bool) -> Result<()> {
        let is_refused = match for_good {
            true => self.refusals.remove(&sequence),
            false => self.refusals.contains(&sequence),
        };
        self.result(sequence, is_refused)
    }

    #[inline]
    fn result(&mut self, sequence: Sequence, is_refused: bool) -> Result<()> {
        match self.fault {
            Some((first, fault)) if first <= sequence.max(self.redone) => Err(fault.into()),
            _ if is_refused => self.refusal(),
            _ => Ok(()),
        }
    }

    #[cold]
    fn refusal(&mut self) -> Result<()> {
        let rank = self.rank;
        match (self.awaits_lock(), &self.lazy_lock) {
            (_, &LazyLock::Denied(holder)) => Err(died_holding(holder, rank as usize)),
            _ => fail!(
                RmaRange,
                "an access lies outside the memory that rank {rank} has given to the window"
            ),
        }
    }
}
