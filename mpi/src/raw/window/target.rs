//! The target's side of a window, for origins that do not map it: tasks that execute the origins'
//! operations whenever this rank makes progress.
//!
//! One task listens to all origins, and never waits for anything else. An operation that waits for
//! payloads or for the lock gets a task of its own, behind which only its origin's later operations
//! queue.
//!
//! If the ranks of this host share their memory, the tasks take the locks in it for the other origins.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use trunkline_datatype::{Buffer, Builtin, Datatype};
use trunkline_framework::{
    ANY, Fault, Guarded, Mode, PmlComm, Status, Subcontext::User, abort, flush, note_activity,
    polled_always, spawn_async, wait_for,
};

use super::LockKind;
use super::attachments::Attachments;
use super::exposed::Exposed;
use super::lock_queue::{LockQueue, LockReply};
use super::mapped::Mapped;
use super::rdma::gate::{Admission, Gate, Table, UpdateWait};
use super::rdma::wakes::Wakes;
use super::shared_lock::{SharedLock, Waiter};
use super::update::{Update, UpdateLock};
use super::wire::*;

/// Its tasks keep it, and so the window's memory, until it is stopped. Peers may thus go on using
/// a window that was dropped without being freed.
pub(super) struct TargetSide {
    pml: Arc<PmlComm>,
    max_batch: usize,
    pub attached: Guarded<Attachments>,
    /// For private memory.
    updates: UpdateLock,
    lock: Guarded<LockQueue>,
    /// The tasks that wait for the end of an origin's lazy request for the lock.
    lock_waiters: Guarded<FxHashMap<u32, Waker>>,
    /// Origins whose lazy request has failed. Their accesses are refused until they unlock.
    denied: Guarded<Vec<u32>>,
    /// Origins whose next flush must report an operation that was not executed.
    refused: Guarded<FxHashSet<u32>>,
    /// The later messages of each origin that has yet to deliver a payload, or to get the lock.
    backlogs: Guarded<FxHashMap<u32, VecDeque<Vec<u8>>>>,
    /// How many epochs of `MPI_Win_start` each origin has ended that no wait has seen.
    completions: Guarded<FxHashMap<usize, u32>>,
    listeners: Guarded<Vec<Waker>>,
    /// The locks of `listeners` and `lock_waiters` order it.
    closing: AtomicBool,
    tasks: AtomicUsize,
    /// If any rank may use one-sided operations.
    pub wakes: Option<Arc<Wakes>>,
    pub exposed: Exposed,
}

/// An operation that cannot be executed at once.
enum Delayed {
    LazyLock,
    WithPayloads(Header),
    /// With its datatype and data.
    Update(Header, Vec<u8>, Vec<u8>),
}

impl TargetSide {
    pub fn start(
        pml: Arc<PmlComm>,
        max_batch: usize,
        exposed: Exposed,
        wakes: Option<Arc<Wakes>>,
    ) -> Arc<Self> {
        let mut attached = Attachments::default();
        let (start, len) = (exposed.description.address, exposed.description.segment.len);
        if len > 0 {
            attached.insert(start..start + len);
        }
        let target_side = Arc::new(Self {
            pml,
            max_batch,
            attached: Guarded::new(attached),
            updates: UpdateLock::default(),
            lock: Guarded::default(),
            lock_waiters: Guarded::default(),
            denied: Guarded::default(),
            refused: Guarded::default(),
            backlogs: Guarded::default(),
            completions: Guarded::default(),
            listeners: Guarded::default(),
            closing: AtomicBool::new(false),
            tasks: AtomicUsize::new(0),
            wakes,
            exposed,
        });
        target_side.start_listening(ANY);
        target_side
    }

    /// Where `rank`'s memory is mapped here, if it is.
    #[inline]
    pub fn slot_of(&self, rank: usize) -> Option<(&Mapped, usize)> {
        let mapped = self.exposed.mapped.as_ref()?;
        Some((mapped, mapped.slot_of(rank)?))
    }

    /// What makes the updates of this rank's memory atomic.
    pub fn updates(&self) -> &UpdateLock {
        (self.exposed.mapped.as_ref()).map_or(&self.updates, |it| &it.own_locks().updates)
    }

    fn mapped_lock(&self) -> Option<&SharedLock> {
        (self.exposed.mapped.as_ref()).map(|it| &it.own_locks().epoch)
    }

    /// Ends the tasks. No operation may be on its way.
    pub fn stop(self: &Arc<Self>) {
        self.closing.store(true, Relaxed);
        (self.listeners.with(std::mem::take).into_iter()).for_each(Waker::wake);
        (self.lock_waiters.with(std::mem::take).into_values()).for_each(Waker::wake);
        wait_for(|| {
            if let Some(mapped) = &self.exposed.mapped
                && mapped.own_locks().serves_waiters.swap(false, SeqCst)
            {
                self.tell(self.pml.rank() as usize, LOCK_FREED);
            }
            // Pairs with the subtraction in `spawn`.
            (self.tasks.load(Acquire) == 0).then_some(())
        });
    }

    /// Takes the end of one of `origin`'s epochs, if that has been executed.
    pub fn take_completion(&self, origin: usize) -> bool {
        self.completions.with(|all| {
            let count = all.get_mut(&origin).filter(|count| **count > 0);
            count.map(|count| *count -= 1).is_some()
        })
    }

    fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + 'static) {
        self.tasks.fetch_add(1, Relaxed);
        let target_side = self.clone();
        let counted = async move {
            task.await;
            target_side.tasks.fetch_sub(1, Release);
        };
        // SAFETY: this file's tasks own their state, never block, and use only predefined operations.
        unsafe { spawn_async(Box::pin(counted)) }
    }

    fn start_listening(self: &Arc<Self>, source: i32) {
        self.spawn(self.clone().listen(source));
    }

    async fn listen(self: Arc<Self>, source: i32) {
        let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        self.listeners.with(|listeners| listeners.push(waker));
        let mut message = vec![0; self.max_batch];
        while let Some(status) = self.next_message(source, &mut message).await {
            match status.fault {
                None => self.take(status.source as u32, &message[..status.bytes]),
                Some(Fault::Truncated) => {}
                // A receive from any rank fails with the first of them, so each now needs its own.
                Some(Fault::Peer(_)) if source == ANY => {
                    return (0..self.pml.size()).for_each(|rank| self.start_listening(rank as i32));
                }
                Some(Fault::Peer(_)) => {
                    let origin = source as usize;
                    (self.mapped_lock().iter()).for_each(|it| it.forget_failed(|it| it == origin));
                    self.change_lock(|lock| lock.note_failure(origin));
                    return self.end_lock_wait(source as u32);
                }
            }
        }
    }

    /// `None` once it is stopped.
    async fn next_message(&self, source: i32, message: &mut [u8]) -> Option<Status> {
        // SAFETY: `message` stays borrowed until the request has ended.
        let mut request =
            unsafe { (self.pml).irecv(User, source, BATCH, &Buffer::of_mut(message)) };
        let status = poll_fn(|context| {
            if self.closing.load(Relaxed) {
                request.cancel();
            }
            Pin::new(&mut request).poll(context)
        });
        Some(status.await).filter(|status| !status.cancelled)
    }

    fn take(self: &Arc<Self>, origin: u32, message: &[u8]) {
        let queued = self.backlogs.with(|all| {
            let backlog = all.get_mut(&origin)?;
            (!self.is_urgent(origin, message)).then(|| backlog.push_back(message.to_vec()))
        });
        if queued.is_none()
            && let Some(delayed) = self.execute_inline(origin, message)
        {
            // Short payloads are often here already, and then need no task.
            let mut rest = Box::pin(self.clone().drain_backlog(origin, delayed));
            if (rest.as_mut().poll(&mut Context::from_waker(Waker::noop()))).is_pending() {
                self.backlogs.with(|all| _ = all.entry(origin).or_default());
                self.spawn(rest);
            }
        }
    }

    /// Whether `message` passes the origin's backlog, as a reminder of the request that holds that up does.
    fn is_urgent(&self, origin: u32, message: &[u8]) -> bool {
        operations(message, self.max_batch).all(|(it, ..)| match it.opcode {
            Opcode::StillWaiting => self.lock.with(|lock| lock.is_awaited_by(origin as usize)),
            opcode => opcode.is_urgent(),
        })
    }

    /// Ends an operation that has to wait, and then executes the messages that have queued behind it.
    async fn drain_backlog(self: Arc<Self>, origin: u32, first: Delayed) {
        let mut waiting = Some(first);
        loop {
            let refused = match waiting {
                None => None,
                Some(Delayed::LazyLock) => {
                    self.await_lock(origin).await;
                    None
                }
                Some(Delayed::WithPayloads(header)) => {
                    let done = self.access_with_payloads(origin, header).await;
                    done.is_none().then_some(header)
                }
                Some(Delayed::Update(header, description, data)) => {
                    let done = self
                        .update_guarded(origin, header, &description, &data)
                        .await;
                    done.is_none().then_some(header)
                }
            };
            refused.inspect(|header| self.refuse(origin, header.opcode));
            let Some(message) = self.backlogs.with(|all| all.get_mut(&origin)?.pop_front()) else {
                // Only tasks use the backlogs, and no two run at once.
                return self.backlogs.with(|all| drop(all.remove(&origin)));
            };
            waiting = self.execute_inline(origin, &message);
        }
    }

    /// Executes the operations in a message. One that has to wait is returned instead, and what
    /// follows it goes to the front of the backlog.
    fn execute_inline(self: &Arc<Self>, origin: u32, message: &[u8]) -> Option<Delayed> {
        for (header, description, data) in operations(message, self.max_batch) {
            let delay_rest = || {
                let end = data.as_ptr_range().end.addr() - message.as_ptr().addr();
                let rest = message[end..].to_vec();
                (self.backlogs).with(|all| all.entry(origin).or_default().push_front(rest));
            };
            match header.opcode {
                _ if !header.is_inline(self.max_batch) => {
                    return Some(Delayed::WithPayloads(header));
                }
                Opcode::LockShared => self.request_lock(origin, LockKind::Shared),
                Opcode::LockExclusive => self.request_lock(origin, LockKind::Exclusive),
                Opcode::LockLazily => {
                    self.request_lock(origin, LockKind::Shared);
                    if !self.lock.with(|lock| lock.is_held_by(origin as usize)) {
                        delay_rest();
                        return Some(Delayed::LazyLock);
                    }
                }
                Opcode::Describe => {
                    self.reply_with(origin, DESCRIPTION, self.exposed.describe(header))
                }
                Opcode::Wake => self.take_wake(header.count),
                Opcode::RelayRead | Opcode::RelayWrite => {
                    self.reply_with(origin, RELAYED, self.exposed.relay(header, data))
                }
                Opcode::StillWaiting => {
                    let waited = Duration::from_millis(header.count as u64);
                    self.change_lock(|lock| lock.remind(origin as usize, waited));
                }
                Opcode::Complete => {
                    (self.completions).with(|all| *all.entry(origin as usize).or_default() += 1);
                    note_activity();
                }
                Opcode::Flush => self.confirm(origin),
                Opcode::Unlock => {
                    self.confirm(origin);
                    self.release_lock(origin);
                }
                opcode => {
                    let gate = self
                        .exposed
                        .gate(Table::Updates)
                        .filter(|_| opcode.updates());
                    let uses_atomics = || self.exposed.loopback().is_some();
                    if gate.is_some_and(|it| {
                        uses_atomics() || !it.admit_update(&mut UpdateWait::default())
                    }) {
                        delay_rest();
                        return Some(Delayed::Update(header, description.to_vec(), data.to_vec()));
                    }
                    let located = self.locate(origin, &header, description);
                    if (located.and_then(|it| self.access(origin, header, it, data))).is_none() {
                        self.refuse(origin, opcode);
                    }
                    gate.inspect(|gate| gate.leave(LockKind::Shared));
                }
            }
        }
        None
    }

    /// Wakes whoever may wait here for the lock of `target`.
    fn take_wake(self: &Arc<Self>, target: usize) {
        self.wakes.iter().for_each(|it| it.note_received());
        if let Some((mapped, slot)) = self.slot_of(target) {
            mapped.wake_waiters(slot, |rank, tag| self.tell(rank, tag));
        }
    }

    fn request_lock(self: &Arc<Self>, origin: u32, kind: LockKind) {
        self.change_lock(|lock| lock.request(Waiter::new(origin as usize), kind));
    }

    fn release_lock(self: &Arc<Self>, origin: u32) {
        self.denied.with(|all| all.retain(|&it| it != origin));
        if let Some(kind) = self.lock.with(|lock| lock.release(origin as usize)) {
            (self.exposed.gate(Table::Epoch)).inspect(|gate| gate.leave(kind));
            if self.mapped_lock().is_some_and(|lock| lock.unlock(kind)) {
                self.wake_own();
            }
        }
        self.change_lock(|_| ());
    }

    /// Waits for the reply to a lazy request.
    async fn await_lock(&self, origin: u32) {
        let rank = origin as usize;
        poll_fn(|context| {
            (self.lock_waiters).with(|all| all.insert(origin, context.waker().clone()));
            let is_awaited = self.lock.with(|lock| lock.is_awaited_by(rank));
            match is_awaited && !self.closing.load(Relaxed) {
                true => Poll::Pending,
                false => Poll::Ready(()),
            }
        })
        .await;
        self.lock_waiters.with(|all| all.remove(&origin));
        if !self.lock.with(|lock| lock.is_held_by(rank)) {
            self.denied.with(|all| all.push(origin));
        }
    }

    fn end_lock_wait(&self, origin: u32) {
        let waiter = self.lock_waiters.with(|all| all.remove(&origin));
        waiter.into_iter().for_each(Waker::wake);
    }

    /// Replies to the origins whose wait the change ends.
    fn change_lock(self: &Arc<Self>, change: impl FnOnce(&mut LockQueue)) {
        self.lock.with(change);
        self.reply_to_waiters();
        // The first origin waits for a mapped lock as a rank of this host would before it sleeps.
        while let Some(mapped) = &self.exposed.mapped
            && let Some((first, kind)) = self.lock.with(|lock| lock.first_waiter())
            && !self.closing.load(Relaxed)
        {
            let locks = mapped.own_locks();
            locks.epoch.claim(first);
            if !locks.serves_waiters.swap(true, SeqCst) {
                self.spawn(self.clone().await_host(mapped.clone()));
            }
            locks.wanted.store(true, SeqCst);
            let own_rank = self.pml.rank() as usize;
            (self.exposed.gate(Table::Epoch)).inspect(|gate| gate.enqueue(kind, own_rank, true));
            if !self.reply_to_waiters() {
                break;
            }
        }
    }

    /// Returns whether there was any reply.
    fn reply_to_waiters(self: &Arc<Self>) -> bool {
        let (mapped, gate) = (self.mapped_lock(), self.exposed.gate(Table::Epoch));
        let (mut has_replied, mut was_revoked) = (false, false);
        let mut take = |kind, waiter, waited| {
            let attempt = || mapped.is_none_or(|lock| lock.retry_after(kind, waiter, waited));
            let Some((gate, lock)) = gate.zip(mapped) else {
                return attempt();
            };
            let admission = gate.admit(kind, waited, attempt);
            was_revoked |= admission == Admission::Revoked && lock.unlock(kind);
            admission == Admission::Granted
        };
        while let Some((waiter, reply)) = self.lock.with(|lock| lock.next_reply(&mut take)) {
            if mapped.is_some_and(|lock| lock.withdraw(waiter)) | gate.is_some_and(Gate::dequeue) {
                self.wake_own();
            }
            let bytes = match reply {
                LockReply::Granted => Vec::new(),
                LockReply::HeldByFailed(holder) => holder.to_le_bytes().to_vec(),
            };
            self.reply_with(waiter.rank as u32, GRANT, bytes);
            self.end_lock_wait(waiter.rank as u32);
            has_replied = true;
        }
        if was_revoked {
            self.wake_own();
        }
        has_replied
    }

    /// Takes the one message that is owed once `serves_waiters` has been set.
    async fn await_host(self: Arc<Self>, mapped: Mapped) {
        // SAFETY: there is no data.
        let status = unsafe { self.pml.irecv(User, ANY, LOCK_FREED, &Buffer::empty()) }.await;
        // Once a rank has failed, no receive from any rank waits.
        let is_waiting =
            || status.fault.is_some() && mapped.own_locks().serves_waiters.load(SeqCst);
        polled_always(poll_fn(|_| match is_waiting() {
            true => Poll::Pending,
            false => Poll::Ready(()),
        }))
        .await;
        self.change_lock(|_| ());
    }

    fn wake_own(self: &Arc<Self>) {
        (self.exposed.mapped.iter()).for_each(|it| _ = self.wake_all(it.own_slot));
    }

    /// Wakes those who sleep on the lock of `slot`, without waiting. Returns whether any origin was
    /// among them.
    pub fn wake_all(self: &Arc<Self>, slot: usize) -> bool {
        self.exposed.mapped.as_ref().is_some_and(|mapped| {
            mapped.wake_waiters(slot, |rank, tag| self.tell(rank, tag));
            let sleepers = mapped.gate(slot, Table::Epoch).zip(self.wakes.as_ref());
            sleepers.is_some_and(|(gate, wakes)| wakes.send(mapped.rank(slot), gate.sleepers()))
        })
    }

    /// The same for a call of the program's, which may wait.
    pub fn wake_all_and_deliver(self: &Arc<Self>, slot: usize) {
        if self.wake_all(slot) {
            self.wakes.iter().for_each(|it| it.deliver());
        }
    }

    fn tell(self: &Arc<Self>, rank: usize, tag: i32) {
        self.reply(rank as u32, tag, &Buffer::empty(), Vec::new());
    }

    fn confirm(self: &Arc<Self>, origin: u32) {
        let executed =
            (self.refused).with(|refused| refused.is_empty() || !refused.remove(&origin));
        let reply = Buffer::of(&ACK[..usize::from(executed)]);
        self.reply(origin, REPLY, &reply, Vec::new());
    }

    fn refuse(self: &Arc<Self>, origin: u32, opcode: Opcode) {
        match opcode.fetches() {
            true => self.reply(origin, REPLY, &Buffer::empty(), Vec::new()),
            false => _ = self.refused.with(|refused| refused.insert(origin)),
        }
    }

    /// The payloads are received even if the operation is refused.
    async fn access_with_payloads(self: &Arc<Self>, origin: u32, header: Header) -> Option<()> {
        let description = self.payload(origin, header.type_len).await?;
        let located = self.locate(origin, &header, &description);
        if let (Opcode::Put, Some((target, _)), 1..) = (header.opcode, &located, header.data_len) {
            return self.receive(origin, target).await;
        }
        let data = self.payload(origin, header.data_len).await?;
        if header.opcode.updates() && self.exposed.gate(Table::Updates).is_some() {
            return self
                .update_guarded(origin, header, &description, &data)
                .await;
        }
        self.access(origin, header, located?, &data)
    }

    /// Executes an update of a segment that has lock tables, or returns `None` to refuse it.
    async fn update_guarded(
        self: &Arc<Self>,
        origin: u32,
        header: Header,
        description: &[u8],
        data: &[u8],
    ) -> Option<()> {
        let (target, datatype) = self.locate(origin, &header, description)?;
        let mut reducer = None;
        let update = Update::of(&header, (&target, &datatype), data, &mut reducer)?;
        let mut previous = vec![
            0;
            if header.opcode.fetches() {
                target.len()
            } else {
                0
            }
        ];
        let (fetched, op) = (Buffer::of_mut(&mut previous), *Builtin::ALL.get(header.op)?);
        let guarded = self.exposed.updates(&self.pml, None, origin as usize)?;
        let result = header.opcode.fetches().then_some(&fetched);
        // SAFETY: the target is attached memory, no operand is longer, and `previous` is as long.
        let applied = unsafe { guarded.apply(&update, (op, &datatype), &target, result) };
        if let Err(error) = applied.await {
            // A refusal would tell the origin that nothing has changed.
            abort(1, &error.to_string());
        }
        if header.opcode.fetches() {
            self.reply(origin, REPLY, &fetched, previous);
        }
        Some(())
    }

    /// Executes an operation that touches memory, or returns `None` to refuse it.
    fn access(
        self: &Arc<Self>,
        origin: u32,
        header: Header,
        (target, datatype): (Buffer, Datatype),
        data: &[u8],
    ) -> Option<()> {
        let mut reducer = None;
        let update = match header.opcode {
            Opcode::Get => {
                self.reply(origin, REPLY, &target, Vec::new());
                return Some(());
            }
            Opcode::Put if data.len() > target.len() => return None,
            Opcode::Put => {
                // SAFETY: the target is attached memory, and is long enough.
                unsafe { target.unpack(0, data) };
                return Some(());
            }
            _ => Update::of(&header, (&target, &datatype), data, &mut reducer)?,
        };
        let fetches = header.opcode.fetches();
        let mut previous = vec![0; if fetches { target.len() } else { 0 }];
        let fetched = Buffer::of_mut(&mut previous);
        // SAFETY: the target is attached memory, and no operand is longer.
        unsafe {
            (self.updates()).apply_locally(&update, &target, Some(&fetched), origin as usize)
        };
        if fetches {
            self.reply(origin, REPLY, &fetched, previous);
        }
        Some(())
    }

    /// The memory that an operation names, if it is attached.
    fn locate(
        &self,
        origin: u32,
        header: &Header,
        description: &[u8],
    ) -> Option<(Buffer, Datatype)> {
        if self.denied.with(|all| all.contains(&origin)) {
            return None;
        }
        let datatype = match description {
            [] => Datatype::BYTE,
            _ => Datatype::deserialize(description).ok()?.0,
        };
        let (own, count) = (&self.exposed.description, header.count);
        let address = (header.address.wrapping_sub(own.segment.base)).wrapping_add(own.address);
        let is_attached = self.attached.with(|it| it.cover(address, count, &datatype));
        let target = is_attached.then(|| Buffer::typed(address as *mut u8, count, &datatype))?;
        Some((target, datatype))
    }

    async fn payload(&self, origin: u32, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        if len > 0 {
            self.receive(origin, &Buffer::of_mut(&mut bytes)).await?;
        }
        Some(bytes)
    }

    async fn receive(&self, origin: u32, room: &Buffer) -> Option<()> {
        // SAFETY: the room is attached memory or the caller's own, and the request is awaited.
        let status = unsafe { self.pml.irecv(User, origin as i32, PAYLOAD, room) }.await;
        status.fault.is_none().then_some(())
    }

    fn reply_with(self: &Arc<Self>, origin: u32, tag: i32, bytes: Vec<u8>) {
        self.reply(origin, tag, &Buffer::of(&bytes), bytes);
    }

    /// Sends `data`, which is static, attached memory, or the contents of `bytes`.
    fn reply(self: &Arc<Self>, origin: u32, tag: i32, data: &Buffer, bytes: Vec<u8>) {
        // SAFETY: `bytes` is kept with the request, and memory stays attached during an epoch.
        let mut request = unsafe { (self.pml).isend(User, origin, tag, data, Mode::Standard) };
        // The program may leave MPI after this round of progress.
        flush();
        if request.take().is_none() {
            self.spawn(async move {
                request.await;
                drop(bytes);
            });
        }
    }
}

/// Reads a message's operations as far as the check that their memory is attached.
#[cfg(fuzzing)]
pub fn fuzz_operations(message: &[u8]) {
    const END: usize = 1 << 12;
    let mut attached = Attachments::default();
    for area in [1..64, 64..256, 512..END] {
        attached.insert(area);
    }
    for (header, description, _) in operations(message, SHORT_BATCH) {
        let datatype = Datatype::deserialize(description).map_or(Datatype::BYTE, |(it, _)| it);
        let target = Buffer::typed(header.address as *mut u8, header.count, &datatype);
        if (1..1 << 16).contains(&target.len())
            && attached.cover(header.address, header.count, &datatype)
            && let Some(start) = target.as_contiguous()
        {
            assert!(start.addr() > 0 && start.addr() + target.len() <= END);
        }
    }
}
