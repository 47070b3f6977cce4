//! Broadcast, scatter, gather, allgather and all-to-all of short data along the tree.

use trunkline_datatype::Buffer;
use trunkline_framework::{Fault, Run};

use super::super::copy::unpack;
use super::super::protocol::{Buffering, Step};
use super::super::region::INLINE;
use super::module::Xhc;
use crate::blocks::{copy, copy_fitting, everybody};
use crate::scratch::bytes;
use crate::{Blocks, Result};

impl Xhc {
    /// Waits for the post of `root` as it comes down the tree, and passes it on. Returns the size of
    /// its message, and the rank to read that from: the root, unless the message fits in a post.
    async fn relay(&self, step: Step, root: usize) -> Result<(usize, usize)> {
        let (sm, tree) = (&self.sm, &self.by_locality);
        let role = tree.role(sm.rank, Some(root));
        let joined = role.joined.expect("this rank is not the root");
        let parent = tree.leader(joined.positions(), Some(root));
        let len = sm.arrival(parent, step).await?;
        if !role.led.is_empty() {
            let place = sm.claim(step).await?;
            if len <= INLINE {
                copy_fitting(
                    &bytes(sm.place(parent, step), 0..len),
                    &bytes(place, 0..len),
                );
            }
            sm.post(step, len);
            sm.wake_sleepers();
        }
        Ok((len, if len <= INLINE { parent } else { root }))
    }

    pub(super) async fn bcast(&self, data: &Buffer, root: usize) -> Result {
        let (sm, previous) = (&self.sm, self.sm.last_step.get());
        let step = Step::inline(previous + 1);
        let outcome = match sm.rank == root {
            true => sm.bcast(data, root).await,
            false => match self.relay(step, root).await? {
                (len @ ..=INLINE, writer) => {
                    sm.step(0, Buffering::RunAhead);
                    let copied = copy(&bytes(sm.place(writer, step), 0..len), data);
                    sm.finish(step);
                    copied
                }
                // The root's cache serves one reader of each other cache, which serves the rest.
                _ => sm.bcast(data, root).await,
            },
        };
        // The root had heard from all ranks before it posted.
        if previous > 0 && self.last_reduce.get() == (previous, root) {
            self.settle(previous - 1);
        }
        outcome
    }

    /// For uniform blocks of `len` bytes that fit in one buffer together.
    pub(super) async fn scatter(
        &self,
        all: &Blocks,
        own: Option<&Buffer>,
        root: usize,
        len: usize,
    ) -> Result {
        let sm = &self.sm;
        let step = sm.step(0, Buffering::RunAhead);
        if sm.rank == root {
            let place = sm
                .claim(step.holding(len * sm.size, Buffering::RunAhead))
                .await?;
            all.pack(everybody(sm.size), place);
            sm.post(step, len * sm.size);
            sm.count(None, len);
            sm.finish(step);
            return own.map_or(Ok(()), |own| copy(&all.get(root), own));
        }
        let (total, writer) = self.relay(step, root).await?;
        let place = sm.place(writer, step.holding(total, Buffering::RunAhead));
        let len = total.min(sm.capacity()) / sm.size;
        let block = bytes(place, sm.rank * len..(sm.rank + 1) * len);
        let copied = own.map_or(Ok(()), |own| copy(&block, own));
        sm.finish(step);
        copied
    }

    /// Gives `root`, or every rank, blocks that fit in one buffer together. This rank's has `len`
    /// bytes. All write into that buffer, so that a reader fetches few cache lines.
    pub(super) async fn gather(
        &self,
        own: Option<&Buffer>,
        all: &Blocks,
        root: Option<usize>,
        len: usize,
    ) -> Result {
        let (sm, common) = (&self.sm, self.common_buffer());
        let offset = match root {
            Some(_) => sm.rank * len,
            None => all.total_len([Run::from(0..sm.rank as u32)].into_iter()),
        };
        let own = own.cloned().unwrap_or_else(|| all.get(sm.rank));
        let copied = copy(&own, &bytes(common, offset..offset + len));
        sm.count(root, len);
        self.barrier().await?;
        if root.is_none_or(|root| root == sm.rank) {
            all.unpack(everybody(sm.size), common);
        }
        copied
    }

    /// For uniform blocks of `len` bytes that fit in one buffer together.
    pub(super) async fn alltoall(
        &self,
        outgoing: &Blocks,
        incoming: &Blocks,
        len: usize,
    ) -> Result {
        let sm = &self.sm;
        let step = sm.step(len * sm.size, Buffering::Lockstep);
        let place = sm.claim(step).await?;
        let fits = outgoing.uniform_len() == Some(len);
        if fits {
            outgoing.pack(everybody(sm.size), place);
        }
        sm.count(None, len);
        self.barrier_within(step).await?;
        for rank in sm.others().chain([sm.rank]) {
            let block = sm.place(rank, step).wrapping_add(sm.rank * len);
            unpack(&incoming.get(rank), &(0..len), block);
        }
        sm.finish(step);
        fits.then_some(()).ok_or(Fault::Truncated)
    }
}
