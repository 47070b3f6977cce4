//! Frames that no sound peer sends.

use super::network::Fault;
use super::pair::{Pair, SETTINGS};
use super::{PIPELINED, STREAM};
use crate::pml::sink_of;
use trunkline_plugin_sdk::{Header, Sink};

/// Hands a busy process frames, each a length byte, a header and a payload. It may draw wrong
/// conclusions from them, but must not panic.
pub fn take_frames(mut bytes: &[u8]) {
    let rail = [STREAM, PIPELINED][bytes.len() % 2];
    let mut pair = Pair::new(0, &[rail, rail], SETTINGS);
    // A read at an address that is junk would fail on an adapter, but is a bug to the simulation.
    let waiting = (0..2).map(|rail| ((rail, 0), Fault::ReadsWait));
    pair.network.lock().faults.extend(waiting);
    for (tag, len) in [(0, 8), (1, 600), (2, 5000)] {
        pair.send(0, tag, len, tag == 1);
        pair.receive(0, tag, (tag, len), len);
    }
    // Enough for the links to come up; the peer posts nothing, so the receives stay open.
    (0..20).for_each(|_| pair.step());
    let pml = &mut pair.ranks[0];
    while let Some((&len, rest)) = bytes.split_first()
        && let Some((&header, rest)) = rest.split_first_chunk()
    {
        let payload;
        (payload, bytes) = rest.split_at(rest.len().min(len.into()));
        let mut table = sink_of(pml);
        table.context = std::ptr::from_mut(pml).cast();
        // SAFETY: the context is the protocol, which is left alone during the upcall.
        unsafe { Sink::from_raw(&table) }.deliver(1, Header::from_bytes(header), payload);
        pml.work();
        pml.tick(pml.base.bml.now());
    }
}

#[test]
fn no_frames_cause_a_panic() {
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = Vec::new();
        for _ in 0..20 {
            let len = [0, 8, 28, 47][random.usize(..4)];
            bytes.extend([len, random.u8(..)]);
            // Mostly zeros, so that numbers name transfers that exist.
            let sparse = |_| u8::from(random.u8(..12) == 0) * random.u8(..3);
            bytes.extend((0..15 + len).map(sparse));
        }
        take_frames(&bytes);
    }
}
