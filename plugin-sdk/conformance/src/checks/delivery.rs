//! Frames arrive whole, once and in order.

use super::{PASSED, Remark, skipped};
use crate::frames::LONGEST;
use crate::node::{Node, Way};
use anyhow::{Result, ensure};
use std::thread;
use std::time::Duration;
use trunkline_plugin_sdk::abi::{self, PackingTable};

pub(super) const PLAIN: Way = Way::Inline(0);
const HELD: Way = Way::Inline(abi::SEND_MORE);

pub(super) fn capped(limit: u64) -> usize {
    limit.min(LONGEST as u64) as usize
}

/// Every small size, those around each power of two, and the limit.
fn sizes_up_to(limit: u64) -> impl Iterator<Item = usize> {
    let limit = capped(limit);
    let around_powers = (9..=LONGEST.ilog2()).flat_map(|exponent| {
        let power = 1 << exponent;
        [power - 21, power - 16, power - 1, power, power + 1]
    });
    let sizes = (0..=300).chain(around_powers);
    (sizes.filter(move |&size| size < limit)).chain([limit - 1, limit])
}

fn send_all_sizes(node: &mut Node, way: Way, limit: u64) -> Result<()> {
    sizes_up_to(limit).try_for_each(|size| node.send(way, size))?;
    node.settle()
}

/// Adds the peer and sends a frame each way.
pub(super) fn connect(node: &mut Node) -> Result<()> {
    node.add_peer()?;
    node.send(PLAIN, 8)?;
    node.settle()
}

pub(super) fn sizes(node: &mut Node) -> Remark {
    node.add_peer()?;
    send_all_sizes(node, PLAIN, node.link.figures.max_inline)?;
    PASSED
}

pub(super) fn order(node: &mut Node) -> Remark {
    node.add_peer()?;
    let figures = node.link.figures;
    let lends = node.module().table.send.is_some();
    let mut random = fastrand::Rng::with_seed(node.role.rank as u64);
    for _ in 0..3000 {
        let (way, limit) = match random.u8(..8) {
            0 if lends => (Way::Lent, figures.max_send.min(128 << 10)),
            0..4 => (PLAIN, figures.max_inline),
            _ => (HELD, figures.max_inline),
        };
        let limit = if random.u8(..8) == 0 {
            limit
        } else {
            limit.min(100)
        };
        node.ledger.sated = random.bool();
        node.ledger.places = random.bool();
        node.send(way, random.usize(..=capped(limit)))?;
    }
    node.settle()?;
    PASSED
}

pub(super) fn connect_race(node: &mut Node) -> Remark {
    if node.is_alone() {
        return skipped("the module reaches only its own process");
    }
    node.add_peer()?;
    node.swap(&[])?;
    // Both begin before either answers, and then one gets a head start of some steps.
    node.try_send(PLAIN, 8)?;
    node.swap(&[])?;
    let mut random = fastrand::Rng::with_seed(node.role.seed ^ node.role.rank as u64);
    for _ in 0..random.u8(..16) {
        node.progress()?;
        thread::sleep(Duration::from_micros(random.u64(..200)));
    }
    (0..20).try_for_each(|size| node.send(PLAIN, size))?;
    node.settle()?;
    // A losing connection may end only now.
    node.linger(Duration::from_millis(5))?;
    PASSED
}

pub(super) fn unknown_sender(node: &mut Node) -> Remark {
    if node.is_alone() {
        return skipped("the module reaches only its own process");
    }
    if node.leads() {
        node.add_peer()?;
    } else {
        node.receive(1)?;
        node.add_peer()?;
    }
    node.send(PLAIN, 8)?;
    node.settle()?;
    PASSED
}

pub(super) fn flush(node: &mut Node) -> Remark {
    connect(node)?;
    if node.leads() {
        (0..3).try_for_each(|size| node.send(HELD, size))?;
        node.flush();
    }
    // The sender makes no progress until the frames have arrived.
    if !node.leads() || node.is_alone() {
        node.receive(4)?;
    }
    node.swap(&[])?;
    // Nor does it flush this time, as when the program computes.
    if node.leads() {
        node.send(HELD, 8)?;
    }
    if !node.leads() || node.is_alone() {
        node.receive(5)?;
    }
    node.swap(&[])?;
    PASSED
}

pub(super) fn lending(node: &mut Node) -> Remark {
    let table = node.module().table;
    if table.send.is_none() {
        return skipped("the module has no send");
    }
    node.add_peer()?;
    for places in [false, true] {
        node.ledger.places = places;
        send_all_sizes(node, Way::Lent, node.link.figures.max_send)?;
    }
    let unfenced = node.ledger.has_placed && table.fence.is_none() && !node.is_alone();
    ensure!(!unfenced, "the module uses place, but has no fence");
    PASSED
}

pub(super) fn packing(node: &mut Node) -> Remark {
    // SAFETY: this is the table of this extension.
    let table = unsafe {
        node.module()
            .extension::<PackingTable>(abi::EXTENSION_PACKING)
    }?;
    let Some(table) = table else {
        return skipped("not declared");
    };
    node.add_peer()?;
    send_all_sizes(node, Way::Packed(table), node.link.figures.max_inline)?;
    PASSED
}

pub(super) fn reconnect(node: &mut Node) -> Remark {
    let table = node.module().table;
    if table.flags & abi::MODULE_CAN_FAIL == 0 || table.fence.is_none() {
        return skipped("the module cannot fail, or has no fence");
    }
    connect(node)?;
    node.ledger.tolerant = true;
    node.swap(&[])?;
    node.module().tell_about(table.fence, node.link);
    node.swap(&[])?;
    node.linger(Duration::from_millis(100))?;
    node.ledger.tolerant = false;
    node.swap(&[])?;
    (0..20).try_for_each(|size| node.send(PLAIN, size))?;
    node.settle()?;
    node.swap(&[])?;
    node.ledger.tolerant = true;
    node.module().tell_about(table.remove_peer, node.link);
    PASSED
}
