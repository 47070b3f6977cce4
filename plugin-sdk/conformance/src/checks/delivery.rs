//! Checks that frames arrive whole, once and in order.

use super::remark::{PASSED, Remark, skipped};
use crate::frames::LONGEST;
use crate::rank::{Rank, SendCall};
use anyhow::{Result, ensure};
use std::thread;
use std::time::Duration;
use trunkline_plugin_sdk::abi::{self, PackingTable};

pub(super) const PLAIN: SendCall = SendCall::Inline(0);
const HELD: SendCall = SendCall::Inline(abi::SEND_MORE);

pub(super) fn capped(limit: u64) -> usize {
    limit.min(LONGEST as u64) as usize
}

/// Every small size, those around each power of two, and the limit.
pub(super) fn sizes_up_to(limit: u64) -> impl Iterator<Item = usize> {
    let limit = capped(limit);
    let around_powers = (9..=LONGEST.ilog2()).flat_map(|exponent| {
        let power = 1 << exponent;
        [power - 21, power - 16, power - 1, power, power + 1]
    });
    let sizes = (0..=300).chain(around_powers);
    (sizes.filter(move |&size| size < limit)).chain([limit - 1, limit])
}

fn send_all_sizes(rank: &mut Rank, entry: SendCall, limit: u64) -> Result<()> {
    sizes_up_to(limit).try_for_each(|size| rank.send(entry, size))?;
    rank.drain()
}

/// Adds the peer and sends a frame each way.
pub(super) fn connect(rank: &mut Rank) -> Result<()> {
    rank.add_peer()?;
    rank.send(PLAIN, 8)?;
    rank.drain()
}

pub(super) fn sizes(rank: &mut Rank) -> Remark {
    rank.add_peer()?;
    send_all_sizes(rank, PLAIN, rank.added.figures.max_inline)?;
    PASSED
}

pub(super) fn order(rank: &mut Rank) -> Remark {
    rank.add_peer()?;
    let figures = rank.added.figures;
    let lends = rank.module().lends();
    let mut random = fastrand::Rng::with_seed(rank.setup.number as u64);
    for _ in 0..3000 {
        let (entry, limit) = match random.u8(..8) {
            0 if lends => (SendCall::Lent, figures.max_send.min(128 << 10)),
            0..4 => (PLAIN, figures.max_inline),
            _ => (HELD, figures.max_inline),
        };
        let limit = if random.u8(..8) == 0 {
            limit
        } else {
            limit.min(100)
        };
        rank.upcalls.has_enough = random.bool();
        rank.upcalls.places = random.bool();
        rank.send(entry, random.usize(..=capped(limit)))?;
    }
    rank.drain()?;
    PASSED
}

pub(super) fn connect_race(rank: &mut Rank) -> Remark {
    if rank.is_alone() {
        return skipped("the module reaches only its own process");
    }
    rank.add_peer()?;
    rank.exchange(&[])?;
    // Both begin before either answers, and then one gets a head start of some steps.
    rank.try_send(PLAIN, 8)?;
    rank.exchange(&[])?;
    let mut random = fastrand::Rng::with_seed(rank.setup.seed ^ rank.setup.number as u64);
    for _ in 0..random.u8(..16) {
        rank.progress()?;
        thread::sleep(Duration::from_micros(random.u64(..200)));
    }
    (0..20).try_for_each(|size| rank.send(PLAIN, size))?;
    rank.drain()?;
    // A losing connection may end only now.
    rank.progress_for(Duration::from_millis(5))?;
    PASSED
}

pub(super) fn unknown_sender(rank: &mut Rank) -> Remark {
    if rank.is_alone() {
        return skipped("the module reaches only its own process");
    }
    if rank.is_first() {
        rank.add_peer()?;
    } else {
        rank.receive(1)?;
        rank.add_peer()?;
    }
    rank.send(PLAIN, 8)?;
    rank.drain()?;
    PASSED
}

pub(super) fn flush(rank: &mut Rank) -> Remark {
    connect(rank)?;
    if rank.is_first() {
        (0..3).try_for_each(|size| rank.send(HELD, size))?;
        rank.module().flush();
    }
    // The sender makes no progress until the frames have arrived.
    if !rank.is_first() || rank.is_alone() {
        rank.receive(4)?;
    }
    rank.exchange(&[])?;
    // Nor does it flush this time, as when the program computes.
    if rank.is_first() {
        rank.send(HELD, 8)?;
    }
    if !rank.is_first() || rank.is_alone() {
        rank.receive(5)?;
    }
    rank.exchange(&[])?;
    PASSED
}

pub(super) fn lending(rank: &mut Rank) -> Remark {
    let table = *rank.module().table();
    if table.send.is_none() {
        return skipped("the module has no send");
    }
    ensure!(
        table.figures.max_send != 0,
        "the module has send, but its max_send is 0"
    );
    rank.add_peer()?;
    for places in [false, true] {
        rank.upcalls.places = places;
        send_all_sizes(rank, SendCall::Lent, rank.added.figures.max_send)?;
    }
    let unfenced = rank.upcalls.has_placed && table.fence.is_none() && !rank.is_alone();
    ensure!(!unfenced, "the module uses place, but has no fence");
    PASSED
}

pub(super) fn packing(rank: &mut Rank) -> Remark {
    if rank.module().extension::<PackingTable>()?.is_none() {
        return skipped("not declared");
    }
    rank.add_peer()?;
    send_all_sizes(rank, SendCall::Packed, rank.added.figures.max_inline)?;
    PASSED
}

pub(super) fn reconnect(rank: &mut Rank) -> Remark {
    if !rank.module().can_fail() || rank.module().table().fence.is_none() {
        return skipped("the module cannot fail, or has no fence");
    }
    connect(rank)?;
    rank.upcalls.expects_failures = true;
    rank.exchange(&[])?;
    rank.module().fence(rank.added.endpoint);
    rank.exchange(&[])?;
    rank.progress_for(Duration::from_millis(100))?;
    rank.upcalls.expects_failures = false;
    rank.exchange(&[])?;
    (0..20).try_for_each(|size| rank.send(PLAIN, size))?;
    rank.drain()?;
    rank.exchange(&[])?;
    rank.upcalls.expects_failures = true;
    rank.module().remove_peer(rank.added.endpoint);
    PASSED
}
