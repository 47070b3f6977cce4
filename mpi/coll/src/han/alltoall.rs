//! All-to-all of short uniform blocks on two levels.
//!
//! Each host has the same number of leaders, and each of them serves a slice of its host's ranks. A
//! rank gives every leader of its host the blocks for that slice of every host. The leaders of one
//! slice then exchange one message for each pair of hosts, and hand the blocks to their ranks.

use std::ops::Range;

use trunkline_datatype::Buffer;

use super::levels::Levels;
use crate::Collective::Alltoall;
use crate::blocks::copy_fitting;
use crate::model::STAGING_LIMIT;
use crate::observer::{Access, observe};
use crate::scratch::{Scratch, bytes};
use crate::{Blocks, Result};

/// Blocks of these `lens`, one after the other from `base`.
fn consecutive(base: *mut u8, lens: impl Iterator<Item = usize>) -> Blocks {
    let mut end = 0;
    let block = |len| {
        end += len;
        bytes(base, end - len..end)
    };
    Blocks::Listed(lens.map(block).collect())
}

/// Copies `count` pieces of `len` bytes that lie `stride` apart, so that they follow each other.
fn compact(from: *mut u8, stride: usize, count: usize, len: usize, to: *mut u8) {
    fn pieces<const LEN: usize>(from: *mut u8, stride: usize, count: usize, to: *mut u8) {
        observe(|| Access::Copy(from.addr(), to.addr(), count * LEN));
        for index in 0..count {
            // SAFETY: the pieces and their room are two parts of the collective's scratch memory.
            unsafe {
                to.add(index * LEN)
                    .copy_from_nonoverlapping(from.add(index * stride), LEN)
            };
        }
    }
    match len {
        4 => pieces::<4>(from, stride, count, to),
        8 => pieces::<8>(from, stride, count, to),
        16 => pieces::<16>(from, stride, count, to),
        _ => (0..count).for_each(|index| {
            let piece = Buffer::contiguous(from.wrapping_add(index * stride), len);
            copy_fitting(&piece, &bytes(to, index * len..(index + 1) * len));
        }),
    }
}

impl Levels<'_> {
    /// How many leaders each host has for blocks of `len` bytes, if they should pass through any.
    pub fn alltoall_leaders(&self, len: usize) -> Option<usize> {
        let (hosts, most) = (self.placement.hosts(), self.placement.most());
        if most == 1 || len > self.model.relay_limit() {
            return None;
        }
        let leaders = (self.model).leaders_for_alltoall(hosts, most, self.placement.fewest(), len);
        (self.all.size * most.div_ceil(leaders) * len <= STAGING_LIMIT).then_some(leaders)
    }

    /// The positions that a `leader` of `host` serves.
    fn served(&self, host: usize, leader: usize, leaders: usize) -> Range<usize> {
        let all = self.placement.positions(host);
        let bound = |leader: usize| all.start + leader.min(leaders) * all.len() / leaders;
        bound(leader)..bound(leader + 1)
    }

    pub async fn alltoall(&self, outgoing: &Blocks, incoming: &Blocks, leaders: usize) -> Result {
        let (placement, len) = (self.placement, incoming.len_of(0));
        let (order, hosts, own_host) = (placement.order(), 0..placement.hosts(), placement.own().0);
        let (size, local_size, place) = (self.all.size, self.host.size, self.host.rank);
        let served = |host, leader| self.served(host, leader, leaders);
        let [mut own, mut one, mut other] = <[Scratch; 3]>::default();

        let row = own.reserve(size * len.max(outgoing.len_of(0)));
        let mut end = row;
        let pack_for = |leader| {
            let (start, hosts) = (end, hosts.clone().filter(|_| leader < leaders));
            end = outgoing.pack(
                hosts.flat_map(|host| order.slice(served(host, leader))),
                start,
            );
            bytes(start, 0..end.addr() - start.addr())
        };
        let sent = Blocks::Listed((0..local_size).map(pack_for).collect());
        let lens = hosts.clone().map(|host| served(host, place).len() * len);
        let (given, width) = (
            if place < leaders {
                lens.clone().sum()
            } else {
                0
            },
            served(own_host, place).len(),
        );
        let room = (local_size * given).max(size * width * len);
        let (one, other) = (one.reserve(room), other.reserve(room));
        let received = consecutive(one, (0..local_size).map(|_| given));
        self.lower(Alltoall(Some(sent), received)).await?;

        let model = self.model.shared_by(leaders);
        if let Some(lane) = self.lane(leaders, &model) {
            // From blocks by sender and host to blocks by host and sender.
            lens.clone().fold(0, |offset, piece| {
                let to = other.wrapping_add(offset * local_size);
                compact(one.wrapping_add(offset), given, local_size, piece, to);
                offset + piece
            });
            let bundle = local_size * width * len;
            let (sent, received) = match placement.fewest() == placement.most() {
                true => (Blocks::bytes(other, bundle), Blocks::bytes(one, bundle)),
                false => (
                    consecutive(other, lens.map(|piece| piece * local_size)),
                    consecutive(
                        one,
                        hosts.map(|host| placement.positions(host).len() * width * len),
                    ),
                ),
            };
            lane.alltoall(Some(&sent), &received).await?;
            // From blocks by sender and receiver to blocks by receiver and sender.
            for receiver in 0..width {
                let to = other.wrapping_add(receiver * size * len);
                compact(one.wrapping_add(receiver * len), width * len, size, len, to);
            }
        }

        let in_place = incoming.as_packed(order.runs());
        let first = placement.start(own_host);
        let row_if_served = |leader, place| {
            usize::from(served(own_host, leader).contains(&(first + place))) * size * len
        };
        let sent = consecutive(
            other,
            (0..local_size).map(|rank| row_if_served(place, rank)),
        );
        let received = consecutive(
            in_place.unwrap_or(row),
            (0..local_size).map(|rank| row_if_served(rank, place)),
        );
        self.lower(Alltoall(Some(sent), received)).await?;
        if in_place.is_none() {
            incoming.unpack(order.runs(), row);
        }
        Ok(())
    }
}
