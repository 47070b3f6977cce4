//! Small collectives among the members of a group that need not have a communicator, as when they
//! are about to make one.
//!
//! Each member makes a [`GroupComm`] from the group and a [`CallId`]. All use the framework's well-known
//! context, and are kept apart by a tag that is a hash of the members and the call id.
//!
//! Members of one job use the collectives of `trunkline_coll`. Another job may run an earlier release,
//! so the algorithms that are written out here, and their tags, must stay as they are.

use std::future::poll_fn;
use std::hash::{Hash, Hasher};
use std::pin::pin;
use std::task::Poll;

use bytemuck::Pod;
use siphasher::sip::SipHasher13;
use trunkline_coll::Collective::{Allgather, Barrier, Gather, Scatter};
use trunkline_coll::{Blocks, Root, minimum_by_messages, run_by_messages};
use trunkline_framework::Mode::{Standard, Synchronous};
use trunkline_framework::{ANY, PmlComm, Request, Subcontext::Collective};

use super::error::fail;
use super::{Buffer, Group, Peer, Result, Status};

/// A hash of `value` that is the same in every process, whichever compiler built it.
pub(super) fn stable_hash(value: impl Hash) -> u64 {
    let mut hasher = SipHasher13::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// What tells one MPI call from others.
#[derive(Clone, Copy)]
pub struct CallId {
    /// The same in all members.
    pub hash: u64,
    /// The ids of the communicators on which the call was made. Their revocation ends it.
    pub parents: [Option<u32>; 2],
}

impl CallId {
    /// That of a call on no communicator.
    pub fn of(value: impl Hash) -> Self {
        Self {
            hash: stable_hash(value),
            parents: [None; 2],
        }
    }

    /// That of a later part of the same call.
    pub fn with_hash(self, hash: u64) -> Self {
        Self { hash, ..self }
    }
}

fn blocks<T: Pod>(records: &mut [T]) -> Blocks {
    Blocks::bytes(records.as_mut_ptr().cast(), size_of::<T>())
}

/// The members of a group, for the length of one MPI call. All make the same calls on it, in the
/// same order.
pub struct GroupComm {
    pml: PmlComm,
    /// Even; the next tag is for `sparse_alltoall`, whose receives name no source.
    tag: i32,
}

impl GroupComm {
    pub fn new(members: &Group, call_id: CallId) -> Result<Self> {
        let Some(rank) = members.rank() else {
            fail!(Group, "the calling process is not a member of the group");
        };
        let pml = PmlComm::well_known_among(rank as u32, members.shared().clone());
        let (pml, call_id) = (pml.within(call_id.parents), call_id.hash);
        let hash = match pml.joins_jobs() {
            true => stable_hash((call_id, Vec::from_iter(members.members().map(Peer::id)))),
            false => stable_hash((call_id, members.shared().list())),
        };
        let tag = (hash >> 34 << 1) as i32;
        Ok(Self { pml, tag })
    }

    pub fn joins_jobs(&self) -> bool {
        self.pml.joins_jobs()
    }

    pub fn rank_and_size(&self) -> (usize, usize) {
        (self.pml.rank() as usize, self.pml.size() as usize)
    }

    /// # Safety
    /// `words` must outlive the request.
    pub unsafe fn isend<T: Pod>(&self, to: usize, words: &[T]) -> Request {
        let (to, data) = (to as u32, Buffer::of(words));
        // SAFETY: the caller's promise.
        self.unless_failed(|| unsafe { self.pml.isend(Collective, to, self.tag, &data, Standard) })
    }

    /// # Safety
    /// `words` must outlive the request, and not be used before it completes.
    pub unsafe fn irecv<T: Pod>(&self, from: usize, words: &mut [T]) -> Request {
        let room = Buffer::of_mut(words);
        // SAFETY: the caller's promise.
        self.unless_failed(|| unsafe { self.pml.irecv(Collective, from as i32, self.tag, &room) })
    }

    /// All steps share a tag, and a fault makes members skip some. One that has yet to hear of it would
    /// take a later step's message for the one that it awaits.
    fn unless_failed(&self, start: impl FnOnce() -> Request) -> Request {
        self.pml.fault().map_or_else(start, Request::failed)
    }

    /// Awaits a request, or the failure of any member: the shared context has no members of its
    /// own, whose failure would end a receive.
    pub async fn finish(&self, request: Request) -> Result<()> {
        Ok(self.pml.finish(request, None).await?)
    }

    /// Fails once a member has, or a parent is revoked. An earlier call with the same id may then have
    /// left messages behind.
    pub fn check(&self) -> Result<()> {
        self.pml.fault().map_or(Ok(()), |fault| Err(fault.into()))
    }

    pub async fn send<T: Pod>(&self, to: usize, words: &[T]) -> Result<()> {
        // SAFETY: the request ends here, while `words` is borrowed.
        self.finish(unsafe { self.isend(to, words) }).await
    }

    pub async fn receive<T: Pod>(&self, from: usize, words: &mut [T]) -> Result<()> {
        // SAFETY: as in `send`.
        self.finish(unsafe { self.irecv(from, words) }).await
    }

    /// Sends `words` to `to` while filling `room` from `from`.
    async fn shift<T: Pod>(
        &self,
        to: usize,
        words: &[T],
        from: usize,
        room: &mut [T],
    ) -> Result<()> {
        // SAFETY: both requests end in this call, while the slices are borrowed.
        let (receive, send) = unsafe { (self.irecv(from, room), self.isend(to, words)) };
        self.finish(send).await.and(self.finish(receive).await)
    }

    /// Swaps lists of any length in a group of two.
    pub async fn swap(&self, words: &[u64]) -> Result<Vec<u64>> {
        let (other, mut len) = (1 - self.rank_and_size().0, [0]);
        self.shift(other, &[words.len() as u64], other, &mut len)
            .await?;
        let mut received = vec![0; len[0] as usize];
        self.shift(other, words, other, &mut received).await?;
        Ok(received)
    }

    /// Replaces each value by the least that any member has. They must belong to one job.
    pub async fn minimum(&self, values: &mut [i64]) -> Result<()> {
        Ok(minimum_by_messages(&self.pml, self.tag, values).await?)
    }

    /// Gives the first member every member's record, by rank. They must belong to one job.
    pub async fn gather<T: Pod>(&self, record: T) -> Result<Vec<T>> {
        let (rank, size) = self.rank_and_size();
        let (own, mut records) = ([record], vec![record; if rank == 0 { size } else { 0 }]);
        let gather = Gather(Some(Buffer::of(&own)), blocks(&mut records), Root::Rank(0));
        // SAFETY: the buffers outlive the call, and the root's has a block for each member.
        unsafe { run_by_messages(&self.pml, self.tag, &gather).await }?;
        Ok(records)
    }

    /// The inverse of [`gather`](Self::gather).
    pub async fn scatter<T: Pod>(&self, mut records: Vec<T>) -> Result<T> {
        let (rank, size) = self.rank_and_size();
        assert!(rank != 0 || records.len() == size);
        let mut own = [T::zeroed()];
        let room = Some(Buffer::of_mut(&mut own));
        let scatter = Scatter(blocks(&mut records), room, Root::Rank(0));
        // SAFETY: as in `gather`.
        unsafe { run_by_messages(&self.pml, self.tag, &scatter).await }?;
        Ok(own[0])
    }

    /// Every member's record, by rank.
    pub async fn allgather<T: Pod>(&self, record: T) -> Result<Vec<T>> {
        let (rank, size) = self.rank_and_size();
        let mut records = vec![record; size];
        if self.pml.placement().is_some() {
            let allgather = Allgather(None, blocks(&mut records));
            // SAFETY: `records` has a block for each member, and outlives the call.
            unsafe { run_by_messages(&self.pml, self.tag, &allgather).await }?;
            return Ok(records);
        }
        // Bruck's algorithm.
        let mut have = 1;
        while have < size {
            let step = have.min(size - have);
            let (known, unknown) = records.split_at_mut(have);
            let (to, from) = ((rank + size - have) % size, (rank + have) % size);
            self.shift(to, &known[..step], from, &mut unknown[..step])
                .await?;
            have += step;
        }
        records.rotate_right(rank);
        Ok(records)
    }

    pub async fn barrier(&self) -> Result<()> {
        match self.pml.placement() {
            // SAFETY: a barrier has no buffers.
            Some(_) => Ok(unsafe { run_by_messages(&self.pml, self.tag, &Barrier).await }?),
            None => self.allgather(()).await.map(drop),
        }
    }

    /// The `words` of `root`, passed down a binary tree.
    pub async fn broadcast(&self, root: usize, mut words: Vec<u64>) -> Result<Vec<u64>> {
        let mut len = [words.len() as u64];
        self.broadcast_into(root, &mut len).await?;
        words.resize(len[0] as usize, 0);
        self.broadcast_into(root, &mut words).await?;
        Ok(words)
    }

    async fn broadcast_into(&self, root: usize, words: &mut [u64]) -> Result<()> {
        let (rank, size) = self.rank_and_size();
        let node = (rank + size - root) % size;
        if node > 0 {
            self.receive(((node - 1) / 2 + root) % size, words).await?;
        }
        for child in (2 * node + 1..size).take(2) {
            self.send((child + root) % size, words).await?;
        }
        Ok(())
    }

    /// Sends each message to its rank, and returns those sent here, in order of their senders.
    /// Nobody knows how many to expect: a barrier, entered once a member's own synchronous sends
    /// are matched, tells that none is under way.
    pub async fn sparse_alltoall(&self, messages: &[(u32, Vec<u64>)]) -> Result<Vec<Vec<u64>>> {
        let tag = self.tag + 1;
        let send = |(to, words): &(u32, Vec<u64>)| {
            let data = Buffer::of(words);
            // SAFETY: the request ends in this call, while `messages` is borrowed.
            unsafe { self.pml.isend(Collective, *to, tag, &data, Synchronous) }
        };
        let sends: Vec<Request> = messages.iter().map(send).collect();
        let mut finished = pin!(async {
            for send in sends {
                self.finish(send).await?;
            }
            self.barrier().await
        });
        let mut incoming = Vec::new();
        poll_fn(|context| -> Poll<_> {
            while let Some((message, status)) = self.pml.claim(Collective, ANY, tag) {
                let mut words = vec![0u64; status.bytes.div_ceil(size_of::<u64>())];
                let room = Buffer::contiguous(words.as_mut_ptr().cast(), status.bytes);
                // SAFETY: `words` has the room, and outlives the request, since a tuple's fields
                // are dropped in their order.
                incoming.push((status.source, unsafe { message.irecv(&room) }, words));
            }
            // A new message wakes no task.
            context.waker().wake_by_ref();
            finished.as_mut().poll(context)
        })
        .await?;
        incoming.sort_by_key(|&(source, ..)| source);
        for (_, request, _) in &mut incoming {
            Status::check(request.await)?;
        }
        Ok(incoming.into_iter().map(|(.., words)| words).collect())
    }
}
