//! Gather, scatter and the all-to-all of any blocks through shared memory.
//!
//! No rank knows the sizes of all blocks, so each writer decides alone: it posts its blocks if they
//! fit, and otherwise posts that they follow as messages.

use std::ops::Range;

use trunkline_datatype::Buffer;
use trunkline_framework::Fault;

use super::copy::unpack;
use super::protocol::{Buffering, Sm, Step};
use crate::base::{CollComm, RequestSet};
use crate::blocks::copy;
use crate::{Blocks, Result};

/// The length in the post of a rank whose blocks follow as messages.
const BY_MESSAGES: usize = usize::MAX;

/// A post for several readers starts with where each rank's block ends.
type End = u32;

impl Sm {
    /// The longest block that a gather or a scatter posts. A longer one arrives sooner as a message,
    /// whose first fragments the reader copies while the writer fills the next.
    #[inline]
    fn rooted_limit(&self) -> usize {
        2 * self.tuning.sm_piece_size
    }

    pub async fn gather(
        &self,
        comm: &CollComm<'_>,
        own: Option<&Buffer>,
        all: &Blocks,
        root: usize,
    ) -> Result {
        let step = self.step_of_any_size(Buffering::RunAhead, [root != 0, root != 1]);
        if self.rank == root {
            let copied = own.map_or(Ok(()), |own| copy(own, &all.get(root)));
            let taken = self.take_all(comm, step, false, all, RequestSet::new(comm));
            return taken.await.and(copied);
        }
        let own = own.cloned().unwrap_or_default();
        let len = self.len_if_fitting(own.len(), self.rooted_limit(), own.len());
        let place = self.claim(step.sized(len.unwrap_or(0))).await?;
        if len.is_some() {
            self.pack(&own, &(0..own.len()), place);
            self.count(Some(root), own.len());
        }
        self.post(step, len.unwrap_or(BY_MESSAGES));
        self.finish(step);
        if len.is_some() {
            return Ok(());
        }
        self.wake_sleepers();
        comm.send_block(root, &own).await
    }

    pub async fn scatter(
        &self,
        comm: &CollComm<'_>,
        all: &Blocks,
        own: Option<&Buffer>,
        root: usize,
    ) -> Result {
        let step = self.step_of_any_size(Buffering::RunAhead, [root == 0, root == 1]);
        if self.rank == root {
            let is_posted = self.offer_all(step, all, self.rooted_limit()).await?;
            self.finish(step);
            if !is_posted {
                comm.send_each(all, Some(root)).await?;
            }
            return own.map_or(Ok(()), |own| copy(&all.get(root), own));
        }
        let own = own.cloned().unwrap_or_default();
        let len = self.arrival(root, step).await?;
        let taken = self.take(root, step, len, true, &own);
        self.finish(step);
        match taken {
            Some(outcome) => outcome,
            None => {
                self.wake_sleepers();
                comm.receive_block(root, &own).await
            }
        }
    }

    /// Every rank must be able to have a message under way to every other.
    pub async fn alltoall_listed(
        &self,
        comm: &CollComm<'_>,
        outgoing: &Blocks,
        incoming: &Blocks,
    ) -> Result {
        let step = self.step_of_any_size(Buffering::Lockstep, [true; 2]);
        let mut requests = RequestSet::new(comm);
        if !(self.offer_all(step, outgoing, self.tuning.sm_alltoall_limit)).await? {
            (self.others())
                .for_each(|to| requests.add(comm.start_send_block(to, &outgoing.get(to))));
        }
        let copied = copy(&outgoing.get(self.rank), &incoming.get(self.rank));
        let taken = self.take_all(comm, step, true, incoming, requests);
        taken.await.and(copied)
    }

    fn len_if_fitting(&self, longest: usize, limit: usize, len: usize) -> Option<usize> {
        (longest <= limit && len <= self.capacity()).then_some(len)
    }

    /// The bytes that the ends take. The only other rank of a pair needs none.
    #[inline]
    fn table_len(&self) -> usize {
        usize::from(self.size > 2) * self.size * size_of::<End>()
    }

    /// Posts a block for every other rank, unless one is above `limit`. Returns whether it did.
    #[inline]
    async fn offer_all(&self, step: Step, blocks: &Blocks, limit: usize) -> Result<bool> {
        let lens = self.others().map(|rank| blocks.len_of(rank));
        let (longest, total) = lens.fold((0, self.table_len()), |(longest, total), len| {
            (len.max(longest), len.saturating_add(total))
        });
        let len = self.len_if_fitting(longest, limit, total);
        let place = self.claim(step.sized(len.unwrap_or(0))).await?;
        let mut end = self.table_len();
        for rank in (0..self.size).filter(|_| len.is_some()) {
            if rank != self.rank {
                let block = blocks.get(rank);
                self.pack(&block, &(0..block.len()), place.wrapping_add(end));
                self.count(Some(rank), block.len());
                end += block.len();
            }
            if self.size > 2 {
                // SAFETY: the claimed place is aligned, and starts with an end for every rank.
                unsafe { place.cast::<End>().add(rank).write(end as End) };
            }
        }
        self.post(step, len.unwrap_or(BY_MESSAGES));
        if len.is_none() {
            self.wake_sleepers();
        }
        Ok(len.is_some())
    }

    /// Copies this rank's block from a post of `len` bytes, unless it follows as a message.
    #[inline]
    fn take(
        &self,
        writer: usize,
        step: Step,
        len: usize,
        has_table: bool,
        room: &Buffer,
    ) -> Option<Result> {
        if len == BY_MESSAGES {
            return None;
        }
        let (place, len) = (
            self.place(writer, step.sized(len)),
            len.min(self.capacity()),
        );
        // SAFETY: such a post starts with an end for every rank, and is not finished yet.
        let end = |rank| len.min(unsafe { place.cast::<End>().add(rank).read() } as usize);
        let block: Range<usize> = match has_table && self.size > 2 {
            true => self.rank.checked_sub(1).map_or(self.table_len(), end)..end(self.rank),
            false => 0..len,
        };
        unpack(room, &(0..block.len()), place.wrapping_add(block.start));
        Some(
            (block.len() <= room.len())
                .then_some(())
                .ok_or(Fault::Truncated),
        )
    }

    /// Takes every other rank's block, and finishes the step and the `requests`.
    #[inline]
    async fn take_all(
        &self,
        comm: &CollComm<'_>,
        step: Step,
        has_tables: bool,
        blocks: &Blocks,
        mut requests: RequestSet<'_>,
    ) -> Result {
        let mut outcome = Ok(());
        if self.looks_ahead {
            // A failure shows again below.
            _ = self.all_posts(self.others(), step).await;
        }
        for rank in self.others() {
            let len = match self.arrival(rank, step).await {
                Ok(len) => len,
                Err(fault) => return requests.wait_all().await.and(Err(fault)),
            };
            let room = blocks.get(rank);
            match self.take(rank, step, len, has_tables, &room) {
                Some(taken) => outcome = outcome.and(taken),
                None => requests.add(comm.start_receive_block(rank, &room)),
            }
        }
        self.note_all_posted(step);
        self.finish(step);
        if requests.is_empty() {
            return outcome;
        }
        self.wake_sleepers();
        requests.wait_all().await.and(outcome)
    }
}
