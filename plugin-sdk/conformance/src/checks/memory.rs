//! Checks the extensions that reach into a peer's memory: RDMA and shared regions.

use super::delivery::connect;
use super::remark::{PASSED, Remark, skipped};
use crate::frames;
use crate::rank::Rank;
use anyhow::{Context, Result, ensure};
use std::time::Duration;
use std::{slice, thread};
use trunkline_plugin_host::{Module, Outcome};
use trunkline_plugin_sdk::abi::{self, Region};
use trunkline_plugin_sdk::{Registration, Transfer};

const AREA_LEN: usize = (1 << 20) + 64;
/// Where transfers start in an area; odd, since any alignment must work.
const OFFSET: usize = 3;

/// Registered memory. Peers write it, so it is reached only through its pointer, and never freed.
struct Area {
    base: *mut u8,
    module: &'static Module,
    registration: Registration,
}

impl Area {
    fn new(module: &'static Module) -> Result<Self> {
        let base = vec![0; AREA_LEN].leak().as_mut_ptr();
        // SAFETY: the memory is never freed.
        let registration = unsafe { module.register(base, AREA_LEN, abi::ACCESS_WRITE) }
            .context("the module at the other end lacks the extension")?
            .context("register_memory failed")?;
        Ok(Self {
            base,
            module,
            registration,
        })
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the memory is never freed, and is looked at only between transfers.
        unsafe { slice::from_raw_parts_mut(self.base, AREA_LEN) }
    }

    /// Checks that exactly `len` bytes of a source area arrived.
    fn verify(&mut self, call: &str, len: usize) -> Result<()> {
        let mut expected = vec![0; AREA_LEN];
        expected[OFFSET..][..len].copy_from_slice(&frames::payload(0, AREA_LEN)[OFFSET..][..len]);
        ensure!(
            self.bytes() == expected,
            "a {call} of {len} bytes left wrong data"
        );
        Ok(())
    }
}

impl Drop for Area {
    fn drop(&mut self) {
        self.module.deregister(self.registration);
    }
}

pub(super) fn rdma(rank: &mut Rank) -> Remark {
    let module = rank.module();
    if !module.has_rdma() {
        return skipped("not declared");
    }
    connect(rank)?;
    let mut local = Area::new(module)?;
    let target_module = rank.exchange_polling(rank.added.remote as u64)? as usize;
    let mut target = Area::new(&rank.modules[target_module])?;
    let remote = rank.exchange_polling(target.base as u64)? + OFFSET as u64;
    let remote_key = rank.exchange_polling(target.registration.key)?;

    // The host copes with failed transfers, which a container's rules can cause.
    rank.upcalls.expects_failures = true;
    for len in [1, 4095, 65_537, AREA_LEN - 2 * OFFSET] {
        for call in ["get", "put"] {
            let transfer = Transfer {
                local: local.base.wrapping_add(OFFSET),
                local_handle: local.registration.handle,
                remote,
                remote_key,
                len,
                token: rank.new_token(),
            };
            let (source, destination) = match call {
                "get" => (&mut target, &mut local),
                _ => (&mut local, &mut target),
            };
            source.bytes().copy_from_slice(frames::payload(0, AREA_LEN));
            destination.bytes().fill(0);
            rank.barrier()?;
            let mut outcome = Outcome::Again;
            rank.wait(call, |rank| {
                // SAFETY: both ranges stay registered until the next exchange.
                outcome = unsafe { module.transfer(rank.added.endpoint, &transfer, call == "put") };
                Ok(!matches!(outcome, Outcome::Again))
            })?;
            if let Outcome::Pending = outcome {
                rank.upcalls.pending.insert(transfer.token, Vec::new());
                rank.wait("a completion", |rank| Ok(rank.upcalls.pending.is_empty()))?;
            }
            let failed =
                matches!(outcome, Outcome::Failed(_)) || rank.upcalls.failed_operations != 0;
            if rank.exchange_polling(failed.into())? != 0 || failed {
                let reason = match outcome {
                    Outcome::Failed(reason) => reason,
                    _ => module.take_error(),
                };
                return skipped(format!("{call} does not work here: {reason}"));
            }
            destination.verify(call, len)?;
        }
    }
    PASSED
}

pub(super) fn regions(rank: &mut Rank) -> Remark {
    let module = rank.module();
    if !module.has_regions() {
        return skipped("not declared");
    }
    connect(rank)?;
    let (endpoint, len) = (rank.added.endpoint, 100_000);
    // SAFETY: a region is mapped until it is released, and the peers take turns at it.
    let bytes = |region: Region| unsafe { slice::from_raw_parts_mut(region.base, len) };

    let own = module.map_region(len, None).context("create failed")?;
    let own = own.context("create returned AGAIN, which it may not")?;
    ensure!(
        own.base.addr().is_multiple_of(4096),
        "a region is not aligned to a page"
    );
    ensure!(bytes(own) == vec![0; len], "a new region is not zeroed");
    let owner = Some((endpoint, rank.exchange_polling(own.key)?));
    let mut theirs = None;
    rank.wait("attach", |_| {
        theirs = module.map_region(len, owner).context("attach failed")?;
        Ok(theirs.is_some())
    })?;
    let theirs = theirs.context("attach gave no region")?;
    rank.barrier()?;
    module.withdraw_region(&own);
    module.withdraw_region(&theirs);
    bytes(theirs).copy_from_slice(frames::payload(0, len));
    rank.barrier()?;
    ensure!(
        bytes(own) == frames::payload(0, len),
        "the peer's stores did not show"
    );

    if !rank.is_alone() {
        rank.progress_for(Duration::from_millis(20))?;
        rank.exchange(&[])?;
        if rank.is_first() {
            // A wake counts only once the peer is armed, and nothing says when that is.
            while !rank.peer_has_written()? {
                module.wake(endpoint);
                thread::sleep(Duration::from_millis(5));
            }
        } else {
            ensure!(!rank.sleep(5000)?, "wake did not end the peer's sleep");
        }
        rank.exchange(&[])?;
    }
    module.release_region(&theirs);
    module.release_region(&own);
    PASSED
}
