//! Checks that a module holds back a sender that is too fast, and wakes a host that sleeps.

use super::delivery::{PLAIN, capped, connect};
use super::remark::{PASSED, Remark, skipped};
use crate::rank::Rank;
use anyhow::{Result, bail, ensure};
use std::thread;
use std::time::{Duration, Instant};

/// More than any buffer between two processes should hold.
const FLOOD: usize = 256 << 20;
/// Long enough for the peer to fall asleep.
pub(super) const PAUSE: Duration = Duration::from_millis(20);

fn frame_len(rank: &Rank) -> usize {
    capped(rank.added.figures.max_inline).min(32 << 10)
}

/// Sends until the module keeps refusing.
fn flood(rank: &mut Rank) -> Result<()> {
    let len = frame_len(rank);
    for _ in 0..FLOOD / len {
        if !rank.try_send(PLAIN, len)? {
            rank.progress_for(PAUSE)?;
            if !rank.try_send(PLAIN, len)? {
                return Ok(());
            }
        }
    }
    bail!("the module took {} MiB that nobody received", FLOOD >> 20)
}

pub(super) fn back_pressure(rank: &mut Rank) -> Remark {
    if rank.is_alone() {
        return skipped("the sender is its own receiver");
    }
    connect(rank)?;
    rank.exchange(&[])?;
    if rank.is_first() {
        flood(rank)?;
    }
    rank.exchange(&[])?;
    rank.send(PLAIN, 8)?;
    rank.drain()?;
    PASSED
}

pub(super) fn sleeping(rank: &mut Rank) -> Remark {
    if rank.module().table().arm.is_none() {
        return skipped("the module has no arm");
    }
    rank.add_peer()?;
    rank.sleeps = true;
    // The first frame also has to wake a process that is not connected yet.
    for round in 0..200 {
        if !rank.is_first() {
            rank.receive(round + 1)?;
        }
        if round < 3 {
            thread::sleep(PAUSE);
        }
        rank.send(PLAIN, 8)?;
        rank.receive(round + 1)?;
    }
    rank.drain()?;
    rests_when_idle(rank)?;
    if rank.is_alone() {
        return PASSED;
    }

    // A sender that waits for room must wake when the receiver makes some.
    rank.exchange(&[])?;
    if rank.is_first() {
        flood(rank)?;
    }
    rank.exchange(&[])?;
    if rank.is_first() {
        (0..50).try_for_each(|_| rank.send(PLAIN, frame_len(rank)))?;
    } else {
        thread::sleep(PAUSE);
    }
    rank.drain()?;
    PASSED
}

pub(super) fn rests_when_idle(rank: &mut Rank) -> Result<()> {
    let start = Instant::now();
    let mut rounds = 0;
    while start.elapsed() < Duration::from_millis(50) {
        rank.progress()?;
        rank.sleep(10)?;
        rounds += 1;
    }
    ensure!(rounds < 200, "the idle module kept the host awake");
    Ok(())
}
