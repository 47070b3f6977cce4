//! Senders are held back, and sleepers are woken.

use super::delivery::{PLAIN, capped, connect};
use super::{PASSED, Remark, skipped};
use crate::node::Node;
use anyhow::{Result, bail, ensure};
use std::thread;
use std::time::{Duration, Instant};

/// More than any buffer between two processes should hold.
const FLOOD: usize = 256 << 20;
/// Long enough for the peer to fall asleep.
const PAUSE: Duration = Duration::from_millis(20);

fn frame_len(node: &Node) -> usize {
    capped(node.link.figures.max_inline).min(32 << 10)
}

/// Sends until the module keeps refusing.
fn flood(node: &mut Node) -> Result<()> {
    let len = frame_len(node);
    for _ in 0..FLOOD / len {
        if !node.try_send(PLAIN, len)? {
            node.linger(PAUSE)?;
            if !node.try_send(PLAIN, len)? {
                return Ok(());
            }
        }
    }
    bail!("the module took {} MiB that nobody received", FLOOD >> 20)
}

pub(super) fn back_pressure(node: &mut Node) -> Remark {
    if node.is_alone() {
        return skipped("the sender is its own receiver");
    }
    connect(node)?;
    node.swap(&[])?;
    if node.leads() {
        flood(node)?;
    }
    node.swap(&[])?;
    node.send(PLAIN, 8)?;
    node.settle()?;
    PASSED
}

pub(super) fn sleeping(node: &mut Node) -> Remark {
    if node.module().table.arm.is_none() {
        return skipped("the module has no arm");
    }
    node.add_peer()?;
    node.sleepy = true;
    // The first frame also has to wake a process that is not connected yet.
    for round in 0..200 {
        if !node.leads() {
            node.receive(round + 1)?;
        }
        if round < 3 {
            thread::sleep(PAUSE);
        }
        node.send(PLAIN, 8)?;
        node.receive(round + 1)?;
    }
    node.settle()?;
    rests_when_idle(node)?;
    if node.is_alone() {
        return PASSED;
    }

    // A sender that waits for room must wake when the receiver makes some.
    node.swap(&[])?;
    if node.leads() {
        flood(node)?;
    }
    node.swap(&[])?;
    if node.leads() {
        (0..50).try_for_each(|_| node.send(PLAIN, frame_len(node)))?;
    } else {
        thread::sleep(PAUSE);
    }
    node.settle()?;
    PASSED
}

fn rests_when_idle(node: &mut Node) -> Result<()> {
    let start = Instant::now();
    let mut rounds = 0;
    while start.elapsed() < Duration::from_millis(50) {
        node.progress()?;
        node.sleep(10)?;
        rounds += 1;
    }
    ensure!(rounds < 200, "the idle module kept the host awake");
    Ok(())
}
