//! Exchanges among processes that need not share a communicator, such as those that build one.
//!
//! All meetings use the framework's well-known context. They are kept apart by a tag that is a
//! hash of the members and of a label on which those agree.

use std::future::poll_fn;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::{Pin, pin};
use std::task::Poll;

use trunkline_framework::{ANY, Message, Mode, PmlComm, Request, Subcontext};

use super::error::fail;
use super::{Buffer, Group, Result, Status};

const LANE: Subcontext = Subcontext::Collective;

/// A hash of `value` that is the same in every process.
pub(super) fn label(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// One occasion. Every member makes the same calls on it, in the same order.
pub struct Meeting {
    team: PmlComm,
    /// Even; the next tag is for [`deliver`](Self::deliver), whose receives name no source.
    tag: i32,
}

fn buffer(words: &[u64]) -> Buffer {
    Buffer::contiguous(words.as_ptr().cast_mut().cast(), size_of_val(words))
}

impl Meeting {
    pub fn new(members: &Group, occasion: u64) -> Result<Self> {
        let Some(rank) = members.rank() else {
            fail!(Group, "the calling process is not a member of the group");
        };
        let ids: Vec<u64> = members.members().map(|peer| peer.id()).collect();
        Ok(Self {
            team: PmlComm::well_known(rank as u32, members.peers().clone()),
            tag: (label((occasion, ids)) >> 34 << 1) as i32,
        })
    }

    fn place(&self) -> (usize, usize) {
        (self.team.rank() as usize, self.team.size() as usize)
    }

    /// # Safety
    /// `words` must outlive the request.
    pub unsafe fn isend(&self, to: usize, words: &[u64]) -> Request {
        // SAFETY: the caller's promise.
        unsafe {
            self.team
                .isend(LANE, to as u32, self.tag, &buffer(words), Mode::Standard)
        }
    }

    /// # Safety
    /// `words` must outlive the request, and not be used before it completes.
    pub unsafe fn irecv(&self, from: usize, words: &mut [u64]) -> Request {
        let room = Buffer::contiguous(words.as_mut_ptr().cast(), size_of_val(words));
        // SAFETY: the caller's promise.
        unsafe { self.team.irecv(LANE, from as i32, self.tag, &room) }
    }

    /// Awaits a request, or the failure of any member: the shared context has no members of its
    /// own, whose failure would end a receive.
    async fn finish(&self, mut request: Request) -> Result<()> {
        poll_fn(|context| match Pin::new(&mut request).poll(context) {
            Poll::Ready(status) => Poll::Ready(Status::check(status).map(drop)),
            Poll::Pending => {
                (self.team.fault()).map_or(Poll::Pending, |fault| Err(fault.into()).into())
            }
        })
        .await
    }

    /// Sends `words` to `to` while filling `room` from `from`.
    async fn shift(&self, to: usize, words: &[u64], from: usize, room: &mut [u64]) -> Result<()> {
        // SAFETY: both requests end in this call, while the slices are borrowed.
        let (receive, send) = unsafe { (self.irecv(from, room), self.isend(to, words)) };
        self.finish(send).await.and(self.finish(receive).await)
    }

    /// Swaps lists of any length in a meeting of two.
    pub async fn swap(&self, words: &[u64]) -> Result<Vec<u64>> {
        let (other, mut len) = (1 - self.place().0, [0]);
        self.shift(other, &[words.len() as u64], other, &mut len)
            .await?;
        let mut received = vec![0; len[0] as usize];
        self.shift(other, words, other, &mut received).await?;
        Ok(received)
    }

    /// Every member's record, by rank (Bruck's algorithm).
    pub async fn allgather<const N: usize>(&self, record: [u64; N]) -> Result<Vec<[u64; N]>> {
        let (rank, size) = self.place();
        let mut records = vec![record; size];
        let mut have = 1;
        while have < size {
            let step = have.min(size - have);
            let (known, unknown) = records.split_at_mut(have);
            let (words, room) = (
                known[..step].as_flattened(),
                unknown[..step].as_flattened_mut(),
            );
            self.shift(
                (rank + size - have) % size,
                words,
                (rank + have) % size,
                room,
            )
            .await?;
            have += step;
        }
        records.rotate_right(rank);
        Ok(records)
    }

    /// The `words` of `root`, passed down a binary tree.
    pub async fn broadcast(&self, root: usize, mut words: Vec<u64>) -> Result<Vec<u64>> {
        let mut len = [words.len() as u64];
        self.pass_down(root, &mut len).await?;
        words.resize(len[0] as usize, 0);
        self.pass_down(root, &mut words).await?;
        Ok(words)
    }

    async fn pass_down(&self, root: usize, words: &mut [u64]) -> Result<()> {
        let (rank, size) = self.place();
        let node = (rank + size - root) % size;
        if node > 0 {
            // SAFETY: the request ends here, while `words` is borrowed.
            self.finish(unsafe { self.irecv(((node - 1) / 2 + root) % size, words) })
                .await?;
        }
        for child in (2 * node + 1..size).take(2) {
            // SAFETY: as above.
            self.finish(unsafe { self.isend((child + root) % size, words) })
                .await?;
        }
        Ok(())
    }

    /// Sends each parcel to its rank, and returns those sent here, in order of their senders.
    /// Nobody knows how many to expect: a barrier, entered once a member's own synchronous sends
    /// are matched, tells that none is under way.
    pub async fn deliver(&self, parcels: &[(u32, Vec<u64>)]) -> Result<Vec<Vec<u64>>> {
        let tag = self.tag + 1;
        let send = |(to, words): &(u32, Vec<u64>)| {
            // SAFETY: the request ends in this call, while `parcels` is borrowed.
            unsafe {
                self.team
                    .isend(LANE, *to, tag, &buffer(words), Mode::Synchronous)
            }
        };
        let sends: Vec<Request> = parcels.iter().map(send).collect();
        let mut finished = pin!(async {
            for send in sends {
                self.finish(send).await?;
            }
            self.allgather([]).await
        });
        let mut arrivals = Vec::new();
        poll_fn(|context| -> Poll<_> {
            while let Some((message, status)) = self.team.claim(LANE, ANY, tag) {
                arrivals.push(Arrival::start(message, status.source, status.bytes));
            }
            // An arrival wakes no task.
            context.waker().wake_by_ref();
            finished.as_mut().poll(context)
        })
        .await?;
        arrivals.sort_by_key(|arrival| arrival.source);
        let mut received = Vec::new();
        for mut arrival in arrivals {
            Status::check((&mut arrival.request).await)?;
            received.push(arrival.words);
        }
        Ok(received)
    }
}

struct Arrival {
    /// Declared before `words`, so that it ends before they are freed.
    request: Request,
    words: Vec<u64>,
    source: i32,
}

impl Arrival {
    fn start(message: Message, source: i32, bytes: usize) -> Self {
        let mut words = vec![0u64; bytes.div_ceil(size_of::<u64>())];
        // SAFETY: the vector has room for `bytes`, and outlives the request.
        let request =
            unsafe { message.irecv(&Buffer::contiguous(words.as_mut_ptr().cast(), bytes)) };
        Self {
            request,
            words,
            source,
        }
    }
}
