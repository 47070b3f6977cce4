//! Checks the short operations by which windows reach a peer's memory.

use super::delivery::connect;
use super::remark::{PASSED, Remark, skipped};
use crate::frames;
use crate::rank::Rank;
use anyhow::{Context, Result, bail, ensure};
use std::ptr;
use trunkline_plugin_host::{OneSided, Outcome};
use trunkline_plugin_sdk::abi::{self, Operation};
use trunkline_plugin_sdk::{Atomicity, Endpoint};

/// The longest read or write that is tried.
const LONGEST: usize = 1 << 20;
/// An area begins with a word for atomic operations. Reads and writes start here, unaligned.
const OFFSET: usize = 11;
const ADDITIONS: u64 = 100;

/// A way to a registered area.
#[derive(Clone, Copy)]
struct Way {
    calls: OneSided<'static>,
    endpoint: Endpoint,
    address: u64,
    key: u64,
}

impl Way {
    fn connect(self, rank: &mut Rank) -> Result<()> {
        let is_connected =
            |_: &mut Rank| self.calls.connect(self.endpoint).context("connect failed");
        rank.wait("a connection", is_connected)
    }

    fn operation(self, kind: u32, offset: usize, local: &mut [u8]) -> Operation {
        Operation {
            kind,
            len: local.len(),
            local: local.as_mut_ptr(),
            remote: self.address + offset as u64,
            remote_key: self.key,
            operand: 0,
            compare: 0,
            token: 0,
        }
    }

    /// # Safety
    /// The local memory must be valid as [`Operation`] says.
    unsafe fn start(self, rank: &mut Rank, mut operation: Operation) -> Result<()> {
        operation.token = rank.new_token();
        rank.wait("room for an operation", |rank| {
            // SAFETY: the caller's promise.
            match unsafe { self.calls.start(self.endpoint, &operation) } {
                Outcome::Again => return Ok(false),
                Outcome::Done => {}
                Outcome::Pending => drop(rank.upcalls.pending.insert(operation.token, Vec::new())),
                Outcome::Failed(reason) => bail!("start failed: {reason}"),
            }
            Ok(true)
        })
    }

    /// Returns what the word held before.
    fn update(self, rank: &mut Rank, kind: u32, operand: u64, compare: u64) -> Result<u64> {
        let previous = vec![0; 1 + size_of::<u64>()].leak();
        let operation = Operation {
            operand,
            compare,
            ..self.operation(kind, 0, &mut previous[1..])
        };
        // SAFETY: the memory is never freed.
        unsafe { self.start(rank, operation) }?;
        complete(rank)?;
        Ok(u64::from_ne_bytes(previous[1..].try_into()?))
    }
}

fn complete(rank: &mut Rank) -> Result<()> {
    rank.wait("a completion", |rank| Ok(rank.upcalls.pending.is_empty()))
}

pub(super) fn operations(rank: &mut Rank) -> Remark {
    let Some(calls) = rank.module().one_sided() else {
        return skipped("not declared");
    };
    connect(rank)?;
    let module = &rank.modules[rank.exchange_polling(rank.added.remote as u64)? as usize];
    let own = (module.one_sided()).context("the module at the other end lacks the extension")?;
    // Peers write it, so it is reached only through its pointer, and never freed.
    let area = ptr::from_mut(vec![0u64; (OFFSET + LONGEST) / 8 + 2].leak());
    // SAFETY: the memory is never freed.
    let registration = unsafe { own.register(area.cast(), area.len() * 8) };
    let registration = registration.context("register_window failed")?;
    let way = Way {
        calls,
        endpoint: rank.added.endpoint,
        address: rank.exchange_polling(area.addr() as u64)?,
        key: rank.exchange_polling(registration.key)?,
    };
    way.connect(rank)?;
    rank.barrier()?;
    // The second process makes no progress meanwhile.
    if rank.is_first() {
        read_after_write(rank, way)?;
    }
    rank.exchange(&[])?;
    if calls.atomicity() != Atomicity::None && own.atomicity() != Atomicity::None {
        let loopback = Way {
            calls: own,
            endpoint: own.loopback().context("loopback failed")?,
            address: area.addr() as u64,
            key: registration.key,
        };
        update_together(rank, way, loopback)?;
    }
    rank.barrier()?;
    module.deregister(registration);
    PASSED
}

fn read_after_write(rank: &mut Rank, way: Way) -> Result<()> {
    let longest = way.calls.max_len().min(LONGEST);
    for (round, len) in [1, 8, 255, longest - 1, longest].into_iter().enumerate() {
        let expected = frames::payload(round as u64, len);
        let (mut sent, found) = (expected.to_vec(), vec![0; len].leak());
        // SAFETY: a write lends its memory only for the call, and that of the read is never freed.
        unsafe {
            way.start(rank, way.operation(abi::OPERATION_WRITE, OFFSET, &mut sent))?;
            sent.fill(0);
            way.start(rank, way.operation(abi::OPERATION_READ, OFFSET, found))?;
        }
        complete(rank)?;
        ensure!(
            found == expected,
            "a read did not find the write of {len} bytes before it"
        );
    }
    Ok(())
}

/// Each process adds to the other's word and to its own.
fn update_together(rank: &mut Rank, way: Way, loopback: Way) -> Result<()> {
    loopback.connect(rank)?;
    for way in (0..ADDITIONS).flat_map(|_| [way, loopback]) {
        way.update(rank, abi::OPERATION_FETCH_ADD, 3, 0)?;
    }
    rank.barrier()?;
    let total = 2 * 3 * ADDITIONS;
    for (compare, expected) in [(1, total), (total, total), (0, u64::MAX - 1)] {
        let found = way.update(rank, abi::OPERATION_COMPARE_SWAP, u64::MAX - 1, compare)?;
        ensure!(
            found == expected,
            "a compare-and-swap found {found}, not {expected}"
        );
    }
    Ok(())
}
