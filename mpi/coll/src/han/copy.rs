//! Barrier, broadcast, gather, scatter and allgather on two levels, with one leader on each host.
//!
//! Leaders hold blocks packed in the order of the ranks' positions, so that a host's are one run.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::Poll;

use futures_lite::future::{yield_now, zip};
use trunkline_datatype::Buffer;
use trunkline_framework::{Fault, note_activity};

use super::levels::{Levels, Rooted, root_at};
use crate::Collective::{Bcast, Gather, Scatter};
use crate::base::Packed;
use crate::blocks::{copy, ranges};
use crate::scratch::{Scratch, bytes};
use crate::{Blocks, Result};

/// A leader whose count is wrong must still take its step on its host, or the others there would take
/// its next call's data for this one's.
fn defer_truncation(outcome: Result) -> Result<Result> {
    match outcome {
        Err(Fault::Peer(peer)) => Err(Fault::Peer(peer)),
        outcome => Ok(outcome),
    }
}

impl Levels<'_> {
    pub async fn barrier(&self) -> Result {
        let (root, mut token) = (self.rooted(0), 0u8);
        self.arrive(&mut token).await?;
        if let Some(leaders) = self.leaders(root) {
            leaders.barrier().await?;
        }
        self.lower(Bcast(bytes(&raw mut token, 0..1), root_at(0)))
            .await
    }

    pub async fn bcast(&self, data: &Buffer, root: Rooted) -> Result {
        let segments = self
            .model
            .bcast_segments(self.placement.hosts(), data.len());
        if segments > 1 && self.placement.most() > 1 {
            let algorithm =
                async |base| self.bcast_pipelined(base, data.len(), root, segments).await;
            return Box::pin(self.all.with_packed(data, root.rank, algorithm)).await;
        }
        let mut received = Ok(());
        if let Some(leaders) = self.leaders(root) {
            received = defer_truncation(leaders.bcast(data, root.host).await)?;
        }
        self.lower(Bcast(data.clone(), root_at(root.leader)))
            .await
            .and(received)
    }

    /// Spreads each segment within the hosts while the next is between them.
    async fn bcast_pipelined(
        &self,
        base: *mut u8,
        len: usize,
        root: Rooted,
        segments: usize,
    ) -> Result {
        /// What a leader copies before it sees to its messages again.
        const PIECE: usize = 64 << 10;
        let leaders = self.leaders(root);
        let arrived = Cell::new(if leaders.is_some() && self.all.rank != root.rank {
            0
        } else {
            len
        });
        let upper = async {
            let Some(leaders) = leaders else {
                return Ok(());
            };
            for segment in ranges(len, len.div_ceil(segments)) {
                let outcome = leaders
                    .bcast(&bytes(base, segment.clone()), root.host)
                    .await;
                arrived.set(arrived.get().max(outcome.map_or(len, |()| segment.end)));
                outcome?;
            }
            Ok(())
        };
        let lower = async {
            for piece in ranges(len, PIECE) {
                // Whatever changes this has woken the task.
                poll_fn(|_| {
                    if arrived.get() < piece.end {
                        Poll::Pending
                    } else {
                        Poll::Ready(())
                    }
                })
                .await;
                // After a failure the other ranks see it too, and must not take what is there for the data.
                self.all.check()?;
                self.lower(Bcast(bytes(base, piece), root_at(root.leader)))
                    .await?;
                if leaders.is_some() {
                    note_activity();
                    yield_now().await;
                }
            }
            Ok(())
        };
        let (upper, lower) = zip(upper, lower).await;
        upper.and(lower)
    }

    /// The room of this rank, which is a leader, for uniform blocks; and the radix of their tree. The
    /// root's room is `all`, if that is packed.
    fn room_of_leader<'p>(
        &self,
        all: &Blocks,
        root: Rooted,
        start: &'p dyn Fn(usize) -> usize,
        scratch: &mut Scratch,
    ) -> (Packed<'p>, usize, bool) {
        let (order, hosts) = (self.placement.order(), self.placement.hosts());
        let radix = self.model.radix_for_spread(hosts, start(hosts));
        let is_root = self.all.rank == root.rank;
        let in_place = is_root.then(|| all.as_packed(order.runs())).flatten();
        let leaders = self.all.across(self.placement, 0, None);
        let room = match in_place {
            Some(base) => Packed { base, start },
            None => leaders.room_for_subtree(start, (root.host, radix), scratch),
        };
        (room, radix, is_root && in_place.is_none())
    }

    /// The blocks of this host's ranks in a leader's `room`.
    fn own_blocks(&self, room: Option<Packed>, len: usize) -> Blocks {
        let start = |room: Packed| room.base.wrapping_add((room.start)(self.placement.own().0));
        Blocks::bytes(room.map_or(std::ptr::null_mut(), start), len)
    }

    /// For uniform blocks of `len` bytes.
    pub async fn gather(
        &self,
        own: Option<&Buffer>,
        all: &Blocks,
        root: Rooted,
        len: usize,
    ) -> Result {
        let (start, mut scratch) = (&|host| self.placement.start(host) * len, Scratch::default());
        let is_leader = self.host.rank == root.leader;
        let room = is_leader.then(|| self.room_of_leader(all, root, start, &mut scratch));
        let own = own.cloned().unwrap_or_else(|| all.get(root.rank));
        let blocks = self.own_blocks(room.map(|it| it.0), len);
        let gathered = self
            .lower(Gather(Some(own), blocks, root_at(root.leader)))
            .await;
        if let Some((leaders, (room, radix, is_staged))) = self.leaders(root).zip(room) {
            leaders.gather_packed(room, root.host, radix).await?;
            if is_staged {
                all.unpack(self.placement.order().runs(), room.base);
            }
        }
        gathered
    }

    /// For uniform blocks of `len` bytes.
    pub async fn scatter(
        &self,
        all: &Blocks,
        own: Option<&Buffer>,
        root: Rooted,
        len: usize,
    ) -> Result {
        let (start, mut scratch) = (&|host| self.placement.start(host) * len, Scratch::default());
        let (mut held, mut received) = (None, Ok(()));
        if let Some(leaders) = self.leaders(root) {
            let (room, radix, is_staged) = self.room_of_leader(all, root, start, &mut scratch);
            if is_staged {
                all.pack(self.placement.order().runs(), room.base);
            }
            received = defer_truncation(leaders.scatter_packed(room, root.host, radix).await)?;
            held = Some(room);
        }
        let blocks = self.own_blocks(held, len);
        self.lower(Scatter(blocks, own.cloned(), root_at(root.leader)))
            .await
            .and(received)
    }

    /// For blocks of `total` bytes in all.
    pub async fn allgather(&self, own: Option<&Buffer>, all: &Blocks, total: usize) -> Result {
        let (placement, mut scratch) = (self.placement, Scratch::default());
        let (order, host) = (placement.order(), placement.own().0);
        let in_place = all.as_packed(order.runs());
        let base = in_place.unwrap_or_else(|| scratch.reserve(total));

        let len_on = |host| all.total_len(order.slice(placement.positions(host)));
        let mut ends = Vec::new();
        if all.uniform_len().is_none() {
            (0..placement.hosts())
                .for_each(|host| ends.push(ends.last().unwrap_or(&0) + len_on(host)));
        }
        let start = &|host: usize| match all.uniform_len() {
            Some(len) => placement.start(host) * len,
            None => host.checked_sub(1).map_or(0, |before| ends[before]),
        };
        let mut next = start(host);
        let block = |rank: u32| {
            let first = next;
            next += all.len_of(rank as usize);
            bytes(base, first..next)
        };
        let ranks = order
            .slice(placement.positions(host))
            .flat_map(|run| run.ranks());
        let blocks = match all.uniform_len() {
            Some(len) => Blocks::bytes(base.wrapping_add(start(host)), len),
            None => Blocks::Listed(ranks.map(block).collect()),
        };
        let own = own.cloned().unwrap_or_else(|| all.get(self.all.rank));
        let mut gathered = self.lower(Gather(Some(own), blocks, root_at(0))).await;

        if let Some(leaders) = self.leaders(self.rooted(0)) {
            let radix = self.model.radix_for_spread(leaders.size, total);
            let received = leaders
                .allgather_packed(Packed { base, start }, radix, None)
                .await;
            gathered = gathered.and(defer_truncation(received)?);
        }
        self.lower(Bcast(bytes(base, 0..total), root_at(0))).await?;
        if in_place.is_none() {
            all.unpack(order.runs(), base);
        }
        gathered
    }

    /// Passes long blocks round a ring that enters each host once. It needs no room of its own.
    pub async fn allgather_round_hosts(&self, own: Option<&Buffer>, all: &Blocks) -> Result {
        self.leave_regions().await;
        let copied = own.map_or(Ok(()), |own| copy(own, &all.get(self.all.rank)));
        let blocks = self
            .placement
            .order()
            .iter()
            .map(|rank| all.get(rank as usize));
        let (ring, blocks) = (
            self.all.by_position(self.placement),
            Blocks::Listed(blocks.collect()),
        );
        ring.ring(&blocks, None).await.and(copied)
    }
}
