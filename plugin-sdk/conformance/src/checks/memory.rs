//! The capabilities that reach into a peer's memory.

use super::delivery::connect;
use super::{PASSED, Remark, skipped};
use crate::node::Node;
use crate::{frames, host};
use anyhow::{Context, Result, ensure};
use std::time::Duration;
use std::{ptr, slice, thread};
use trunkline_plugin_sdk::abi::{self, RdmaTable, Region, RegionTable, WithdrawalTable};
use trunkline_plugin_sdk::{Registration, Transfer};

const AREA_LEN: usize = (1 << 20) + 64;
/// Where transfers start in an area; odd, since any alignment must work.
const OFFSET: usize = 3;

/// Registered memory. Peers write it, so it is reached only through its pointer, and never freed.
struct Area {
    base: *mut u8,
    table: RdmaTable,
    state: *mut (),
    registration: Registration,
}

impl Area {
    fn new(node: &Node, module: usize, base: *mut u8) -> Result<Self> {
        let module = &node.modules[module];
        // SAFETY: this is the table of this extension.
        let table = unsafe { module.extension::<RdmaTable>(abi::EXTENSION_RDMA) }?;
        let table = table.context("the module at the other end lacks the extension")?;
        let (state, mut registration) = (module.table.state, Registration::default());
        let (kind, access) = (abi::MEMORY_HOST, abi::ACCESS_WRITE);
        // SAFETY: the module gets its own state, and memory that is never freed.
        match unsafe {
            (table.register_memory)(state, base, AREA_LEN, kind, access, &mut registration)
        } {
            abi::OK => Ok(Self {
                base,
                table,
                state,
                registration,
            }),
            status => Err(host::unexpected("register_memory", status)),
        }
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
        // SAFETY: the module gets its own state and handle.
        unsafe { (self.table.deregister_memory)(self.state, self.registration.handle) }
    }
}

pub(super) fn rdma(node: &mut Node) -> Remark {
    // SAFETY: this is the table of this extension.
    let Some(table) = unsafe { node.module().extension::<RdmaTable>(abi::EXTENSION_RDMA) }? else {
        return skipped("not declared");
    };
    connect(node)?;
    let memory = || vec![0; AREA_LEN].leak().as_mut_ptr();
    let mut local = Area::new(node, node.role.module, memory())?;
    let target_module = node.meet(node.link.remote as u64)? as usize;
    let mut target = Area::new(node, target_module, memory())?;
    let remote = node.meet(target.base as u64)? + OFFSET as u64;
    let remote_key = node.meet(target.registration.key)?;

    // The host copes with failed transfers, which a container's rules can cause.
    node.ledger.tolerant = true;
    for len in [1, 4095, 65_537, AREA_LEN - 2 * OFFSET] {
        for (call, entry) in [("get", table.get), ("put", table.put)] {
            let transfer = Transfer {
                local: local.base.wrapping_add(OFFSET),
                local_handle: local.registration.handle,
                remote,
                remote_key,
                len,
                token: node.new_token(),
            };
            let (source, destination) = match call {
                "get" => (&mut target, &mut local),
                _ => (&mut local, &mut target),
            };
            source.bytes().copy_from_slice(frames::payload(0, AREA_LEN));
            destination.bytes().fill(0);
            node.meet(0)?;
            let mut status = abi::AGAIN;
            node.wait(call, |node| {
                // SAFETY: both ranges stay registered until the peers meet again.
                status = unsafe { entry(node.module().table.state, node.link.endpoint, &transfer) };
                Ok(status != abi::AGAIN)
            })?;
            if status == abi::PENDING {
                node.ledger.pending.insert(transfer.token, Vec::new());
                node.wait("a completion", |node| Ok(node.ledger.pending.is_empty()))?;
            }
            let failed = status == abi::FAILED || node.ledger.failed_operations != 0;
            if node.meet(failed.into())? != 0 || failed {
                let reason = host::take_error().unwrap_or_else(|| "no reason given".into());
                return skipped(format!("{call} does not work here: {reason}"));
            }
            destination.verify(call, len)?;
        }
    }
    PASSED
}

pub(super) fn regions(node: &mut Node) -> Remark {
    // SAFETY: this is the table of this extension.
    let table = unsafe {
        node.module()
            .extension::<RegionTable>(abi::EXTENSION_REGIONS)
    }?;
    let Some(table) = table else {
        return skipped("not declared");
    };
    connect(node)?;
    let (state, endpoint, len) = (node.module().table.state, node.link.endpoint, 100_000);
    let unmapped = |key| Region {
        base: ptr::null_mut(),
        len,
        key,
    };
    let succeeded = |call, status| match status {
        abi::OK => Ok(()),
        _ => Err(host::unexpected(call, status)),
    };
    // SAFETY: a region is mapped until it is released, and the peers take turns at it.
    let bytes = |region: Region| unsafe { slice::from_raw_parts_mut(region.base, len) };

    let mut own = unmapped(0);
    // SAFETY: the module gets its own state and a writable region.
    succeeded("create", unsafe { (table.create)(state, &mut own) })?;
    ensure!(
        own.base.addr().is_multiple_of(4096),
        "a region is not aligned to a page"
    );
    ensure!(bytes(own) == vec![0; len], "a new region is not zeroed");
    let mut theirs = unmapped(node.meet(own.key)?);
    node.wait("attach", |_| {
        // SAFETY: as for `create`, and the peer still holds its region.
        match unsafe { (table.attach)(state, endpoint, &mut theirs) } {
            abi::AGAIN => Ok(false),
            status => succeeded("attach", status).map(|()| true),
        }
    })?;
    node.meet(0)?;
    // SAFETY: this is the table of this extension, and it gets the module's own state and regions.
    unsafe {
        let module = node.module();
        if let Some(table) = module.extension::<WithdrawalTable>(abi::EXTENSION_WITHDRAWAL)? {
            (table.withdraw)(state, &own);
            (table.withdraw)(state, &theirs);
        }
    }
    bytes(theirs).copy_from_slice(frames::payload(0, len));
    node.meet(0)?;
    ensure!(
        bytes(own) == frames::payload(0, len),
        "the peer's stores did not show"
    );

    if !node.is_alone() {
        node.linger(Duration::from_millis(20))?;
        node.swap(&[])?;
        if node.leads() {
            // A wake counts only once the peer is armed, and nothing says when that is.
            while !node.partner_has_spoken()? {
                // SAFETY: the module gets its own state and endpoint.
                unsafe { (table.wake)(state, endpoint) };
                thread::sleep(Duration::from_millis(5));
            }
        } else {
            ensure!(!node.sleep(5000)?, "wake did not end the peer's sleep");
        }
        node.swap(&[])?;
    }
    for region in [theirs, own] {
        // SAFETY: the module gets its own state and regions, which are not used again.
        unsafe { (table.release)(state, &region) };
    }
    PASSED
}
