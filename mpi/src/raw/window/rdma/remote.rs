//! An origin's locks, puts, gets and updates on one target, by one-sided operations.
//!
//! Each call may decline, having changed nothing. The caller then sends a message.

use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use trunkline_datatype::{Buffer, Builtin, Datatype, Run};
use trunkline_framework::{Access, Guarded, PmlComm, Request};
use trunkline_framework::{block_on, is_threaded, note_activity, wait_at_most, wait_for};

use super::super::attachments::span;
use super::super::segment::Description;
use super::super::shared_lock::LockKind;
use super::super::update::{Update, packed};
use super::atomics::{Lost, is_word, update_word};
use super::lock_table::Table;
use super::locks::{LockHistory, RemoteLock};
use super::memory::{CONNECT_TIME, RemoteMemory, Transfer};
use super::policy::{Allowance, OPERATIONS_PER_TARGET, Policy};
use crate::raw::{Class, Error, Result};

/// The most bytes that an update changes under one hold of the lock.
const LONGEST_STEP: usize = 256 << 10;
/// After an update has met another, so many go as messages, which the target serves in turn.
const UPDATES_AFTER_CONTENTION: u32 = 64;

/// The elements of an access, at their address in the target's process.
pub(in super::super) struct Elements<'a> {
    address: usize,
    datatype: &'a Datatype,
    /// It must not be accessed here.
    buffer: Buffer,
}

impl Elements<'_> {
    /// The transfers between these `bytes` of the elements and `packed`, which begins with them.
    fn transfers(
        &self,
        access: Access,
        bytes: Range<usize>,
        packed: *mut u8,
    ) -> impl Iterator<Item = Transfer> + Clone {
        let runs = self.datatype.layout().runs(bytes.start, bytes.len());
        runs.scan(packed, move |next, Run { offset, len }| {
            let local = std::mem::replace(next, next.wrapping_add(len));
            Some(Transfer {
                access,
                is_in_tables: false,
                remote: self.address.wrapping_add_signed(offset),
                local: ptr::slice_from_raw_parts_mut(local, len),
            })
        })
    }

    /// One item for each operation that the first `len` bytes take.
    fn operations(&self, len: usize, max_len: usize) -> impl Iterator {
        let transfers = self.transfers(Access::Read, 0..len, ptr::null_mut());
        transfers.flat_map(move |it| it.pieces(max_len))
    }
}

/// What an update does.
pub(in super::super) enum Change<'a> {
    Accumulate(&'a trunkline_datatype::Reducer, Builtin, &'a Buffer),
    CompareAndSwap { new: &'a [u8], expected: &'a [u8] },
}

pub(in super::super) struct RemoteTarget {
    description: Description,
    memory: RemoteMemory,
    policy: Arc<Policy>,
    history: LockHistory,
    /// The lock that this rank holds in the target's table.
    held: Guarded<Option<LockKind>>,
    /// This rank's threads share its entry, so they update one at a time.
    is_updating: AtomicBool,
    operations: Allowance,
    updates_by_message: AtomicU32,
}

impl RemoteTarget {
    /// `None` if the target has made no offer.
    pub fn new(
        pml: &Arc<PmlComm>,
        rank: u32,
        description: &Description,
        policy: &Arc<Policy>,
    ) -> Option<Self> {
        let offer = **description.offer.as_ref()?;
        Some(Self {
            description: Description {
                keys: Vec::new(),
                offer: None,
                ..*description
            },
            memory: RemoteMemory::new(pml.clone(), rank, offer, policy.uses_standby),
            policy: policy.clone(),
            history: LockHistory::default(),
            held: Guarded::default(),
            is_updating: AtomicBool::new(false),
            operations: Allowance::default(),
            updates_by_message: AtomicU32::new(0),
        })
    }

    /// Waits until it is connected, unless that is not to be had.
    pub fn await_link(&self) {
        let look = || {
            let mut states = self
                .memory
                .links()
                .filter_map(|link| link.connect())
                .peekable();
            (states.peek().is_none() || states.any(|is_up| is_up)).then_some(())
        };
        look().or_else(|| wait_at_most(CONNECT_TIME, look));
    }

    fn can_lock(&self) -> bool {
        self.memory.offer.place != 0 && self.memory.link().is_some()
    }

    fn lock_in(&self, table: Table) -> RemoteLock<'_> {
        RemoteLock {
            memory: &self.memory,
            history: &self.history,
            wakes: &self.policy.wakes,
            table,
        }
    }

    /// Takes the lock of `MPI_Win_lock`. Unless it `waits`, it declines if that is not free.
    pub fn lock(&self, kind: LockKind, waits: bool) -> Result<bool> {
        let is_taken = self.can_lock() && self.lock_in(Table::Epoch).acquire(kind, waits)?;
        self.held.with(|held| *held = is_taken.then_some(kind));
        Ok(is_taken)
    }

    pub fn is_locked(&self) -> bool {
        self.held.with(|held| held.is_some())
    }

    /// Releases that lock. All accesses must be complete.
    pub fn unlock(&self) -> Result<()> {
        self.held.with(|held| *held = None);
        self.lock_in(Table::Epoch).release()
    }

    /// The elements at the `address` that an operation would name, if they lie in the segment.
    pub fn locate<'a>(
        &self,
        address: usize,
        count: usize,
        datatype: &'a Datatype,
    ) -> Option<Elements<'a>> {
        let span = span(address, count, datatype)?;
        let start = self.description.resolve(span.start, span.len())?;
        let address = address.wrapping_add(start.wrapping_sub(span.start));
        let buffer = Buffer::typed(address as *mut u8, count, datatype);
        Some(Elements {
            address,
            datatype,
            buffer,
        })
    }

    /// Starts to read or write as many bytes as `local` has. If the request is cancelled, the whole
    /// access must be repeated. Otherwise a read of scattered data is then in the vector, packed.
    ///
    /// # Safety
    /// `local` must be valid, and it and the vector must stay so until the request ends.
    pub unsafe fn transfer(
        &self,
        access: Access,
        elements: &Elements,
        local: &Buffer,
    ) -> Option<(Request, Vec<u8>)> {
        let (link, len) = (self.memory.link()?, local.len());
        if !(self.policy).allows(&self.operations, elements.operations(len, link.max_len)) {
            return None;
        }
        let mut staged = match (local.as_contiguous(), access) {
            (Some(_), _) => Vec::new(),
            // SAFETY: the caller's promise.
            (None, Access::Write) => unsafe { local.to_vec() },
            (None, _) => vec![0; len],
        };
        let (start, mut batch) = (
            local.as_contiguous().unwrap_or(staged.as_mut_ptr()),
            link.batch(),
        );
        for transfer in elements.transfers(access, 0..len, start) {
            // SAFETY: the caller's promise.
            unsafe { self.memory.start(link, &mut batch, transfer) };
        }
        self.count(len, access == Access::Read);
        let staged = if access == Access::Read {
            staged
        } else {
            Vec::new()
        };
        Some((batch.close(), staged))
    }

    /// Makes an update, and waits until it is complete. The previous contents go to `result`.
    ///
    /// # Safety
    /// The buffers must be valid. The operands must be no longer than the elements, nor those than
    /// `result`.
    pub unsafe fn update(
        &self,
        elements: &Elements,
        change: &Change,
        result: Option<&Buffer>,
    ) -> Result<bool> {
        let len = elements.buffer.len();
        if self.memory.offer.uses_atomics != 0 && is_word(&elements.buffer, elements.datatype) {
            // SAFETY: the caller's promise.
            return unsafe { self.update_atomically(elements, change, result) };
        }
        let Some(link) = self.memory.link().filter(|_| self.memory.offer.place != 0) else {
            return Ok(false);
        };
        // A message carries long data once, and needs no wait.
        let is_long = || {
            len > link.max_len
                || elements
                    .operations(len, link.max_len)
                    .nth(OPERATIONS_PER_TARGET / 2)
                    .is_some()
        };
        let was_contended = || {
            (self.updates_by_message)
                .fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1))
                .is_ok()
        };
        if self.policy.prefers_messages
            && (is_long() || was_contended() || !self.policy.allows_wait())
        {
            return Ok(false);
        }
        // Pairs with the store below.
        let begin = || (!self.is_updating.swap(true, Acquire)).then_some(());
        begin().unwrap_or_else(|| wait_for(begin));
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.update_in_steps(elements, change, result) };
        self.is_updating.store(false, Release);
        if is_threaded() {
            note_activity();
        }
        outcome
    }

    /// # Safety
    /// As for [`update`](Self::update).
    unsafe fn update_in_steps(
        &self,
        elements: &Elements,
        change: &Change,
        result: Option<&Buffer>,
    ) -> Result<bool> {
        let (len, datatype) = (elements.buffer.len(), elements.datatype);
        let element = datatype.uniform().map_or(datatype.size(), |it| it.size());
        let step = (LONGEST_STEP - LONGEST_STEP % element).max(element);
        // Nobody else accesses a target that this rank has locked exclusively, except that the target
        // may be executing the message of another thread.
        let is_alone = !is_threaded() && self.held.with(|held| *held == Some(LockKind::Exclusive));
        let lock = (!is_alone).then(|| self.lock_in(Table::Updates));
        let (mut contents, mut operand) = (Vec::<u8>::new(), Vec::new());
        for start in (0..len).step_by(step) {
            let bytes = start..len.min(start + step);
            let (update, replaces) = match *change {
                Change::Accumulate(reducer, op, data) => {
                    operand.resize(data.len().clamp(bytes.start, bytes.end) - start, 0);
                    if !operand.is_empty() {
                        // SAFETY: the caller's promise, for a range within the data.
                        unsafe { data.pack(start, &mut operand) };
                    }
                    (
                        Update::Accumulate(reducer, &operand),
                        op == Builtin::Replace,
                    )
                }
                Change::CompareAndSwap { new, expected } => {
                    (Update::CompareAndSwap { new, expected }, false)
                }
            };
            let waits = !self.policy.prefers_messages || start > 0;
            if let Some(lock) = &lock
                && !lock.acquire(LockKind::Exclusive, waits)?
            {
                self.updates_by_message
                    .store(UPDATES_AFTER_CONTENTION, Relaxed);
                return Ok(false);
            }
            contents.resize(bytes.len(), 0);
            let here = Buffer::of_mut(&mut contents);
            let transfers = |access, len| {
                elements.transfers(
                    access,
                    start..start + len,
                    here.as_contiguous().unwrap_or_default(),
                )
            };
            // SAFETY: the caller's promise, and `contents` has the bytes of this step.
            unsafe {
                if result.is_some() || !replaces {
                    self.memory.perform(transfers(Access::Read, bytes.len()))?;
                }
                result.inspect(|result| result.unpack(start, &packed(&here)));
                let changed = update.apply(&here);
                match &lock {
                    Some(lock) => lock.release_after(transfers(Access::Write, changed))?,
                    None if changed > 0 => {
                        self.memory.perform(transfers(Access::Write, changed))?
                    }
                    None => {}
                }
            }
        }
        self.count(len, false);
        Ok(true)
    }

    /// # Safety
    /// As for [`update`](Self::update).
    unsafe fn update_atomically(
        &self,
        elements: &Elements,
        change: &Change,
        result: Option<&Buffer>,
    ) -> Result<bool> {
        let keys = self.memory.offer.segment_keys.for_atomics();
        let mut ways = (self.memory.links()).filter_map(|link| Some((link, keys.over(link)?)));
        let Some(way) = ways.find(|(link, _)| link.has_atomics && link.connect() == Some(true))
        else {
            return Ok(false);
        };
        let operand;
        let (update, op) = match *change {
            Change::Accumulate(reducer, op, data) => {
                // SAFETY: the caller's promise.
                operand = unsafe { packed(data) };
                (Update::Accumulate(reducer, &operand), op)
            }
            Change::CompareAndSwap { new, expected } => {
                (Update::CompareAndSwap { new, expected }, Builtin::Replace)
            }
        };
        let address = elements.buffer.as_contiguous().unwrap_or_default().addr();
        match block_on(update_word(way, address, &update, (op, elements.datatype))) {
            Ok(previous) => {
                // SAFETY: the caller's promise.
                result.inspect(|result| unsafe { result.unpack(0, &previous) });
                self.count(previous.len(), false);
                Ok(true)
            }
            Err(Lost::Unchanged) => Ok(false),
            Err(Lost::Unknown) => {
                self.memory.avoid(way.0);
                Err(Error::new(
                    Class::Other,
                    Lost::describe(way.0, self.memory.rank as usize),
                ))
            }
        }
    }

    /// Counts an access for the traffic report.
    fn count(&self, bytes: usize, fetched: bool) {
        let peer = self.memory.pml.peer(self.memory.rank);
        match fetched {
            true => peer.count_fetched(bytes),
            false => peer.count_sent(bytes),
        }
    }
}
