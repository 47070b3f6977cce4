//! Calls into one module. Each passes the module its own state and arguments that outlive the
//! call, and a process makes one call at a time.

use crate::host;
use anyhow::{Context, Result, ensure};
use trunkline_plugin_sdk::abi::{self, Bytes, ModuleTable, PeerTable, SinkTable, WaitInfo};
use trunkline_plugin_sdk::{Endpoint, Figures, Process};

const LEAST_INLINE: u64 = 256;

pub(crate) struct Module {
    pub table: ModuleTable,
    pub name: String,
}

/// A module's answer to a peer that it reaches.
#[derive(Clone, Copy, Default)]
pub(crate) struct Link {
    pub endpoint: Endpoint,
    /// The index of the peer's module whose keys RDMA transfers use.
    pub remote: usize,
    pub figures: Figures,
}

impl Module {
    pub fn new(table: ModuleTable, name: String) -> Result<Self> {
        for (entry, present) in [
            ("address", table.address.is_some()),
            ("add_peer", table.add_peer.is_some()),
            ("send_inline", table.send_inline.is_some()),
            ("progress", table.progress.is_some()),
        ] {
            ensure!(present, "a module lacks {entry}");
        }
        let figures = table.figures;
        let inline = figures.max_inline;
        ensure!(
            inline >= LEAST_INLINE,
            "max_inline is {inline}, below {LEAST_INLINE}"
        );
        let sends_nothing = table.send.is_some() && figures.max_send == 0;
        ensure!(!sends_nothing, "a module has send, but its max_send is 0");
        Ok(Self { table, name })
    }

    pub fn address(&self) -> Vec<u8> {
        let state = self.table.state;
        // SAFETY: see the note at the top; the bytes are copied before the next call.
        let address = (self.table.address).map(|address| unsafe { address(state).as_slice() });
        address.unwrap_or_default().to_vec()
    }

    /// Returns the link, or the module's reason for declining.
    pub fn add_peer(&self, peer: Process, addresses: &[Vec<u8>]) -> Result<Result<Link, String>> {
        let addresses: Vec<_> = addresses.iter().map(|bytes| Bytes::new(bytes)).collect();
        let mut table = PeerTable {
            size: size_of::<PeerTable>() as u32,
            process: peer,
            addresses: addresses.as_ptr(),
            address_count: addresses.len(),
            endpoint: 0,
            remote: 0,
            figures: self.table.figures,
        };
        let add_peer = self.table.add_peer.context("no add_peer")?;
        // SAFETY: see the note at the top.
        if unsafe { add_peer(self.table.state, &mut table) } != abi::OK {
            let reason = host::take_error().context("add_peer declined without a reason")?;
            return Ok(Err(reason));
        }
        ensure!(
            table.remote < addresses.len(),
            "add_peer named an address that does not exist"
        );
        Ok(Ok(Link {
            endpoint: table.endpoint,
            remote: table.remote,
            figures: table.figures,
        }))
    }

    /// # Safety
    /// The sink's functions must accept its context.
    pub unsafe fn progress(&self, sink: &SinkTable, flags: u32) -> Result<u32> {
        let progress = self.table.progress.context("no progress")?;
        // SAFETY: see the note at the top; the caller vouches for the sink.
        let events = unsafe { progress(self.table.state, sink, flags) };
        u32::try_from(events).map_err(|_| host::unexpected("progress", events))
    }

    /// Prepares for sleep; `None` if the module has work.
    pub fn arm(&self) -> Result<Option<WaitInfo>> {
        let mut wait = WaitInfo {
            fd: -1,
            timeout_ms: if self.table.arm.is_some() { -1 } else { 1 },
        };
        // SAFETY: see the note at the top.
        match (self.table.arm).map(|arm| unsafe { arm(self.table.state, &mut wait) }) {
            None | Some(abi::OK) => Ok(Some(wait)),
            Some(abi::AGAIN) => Ok(None),
            Some(status) => Err(host::unexpected("arm", status)),
        }
    }

    /// Calls one of this module's entries that take only the state, if it is there.
    pub fn tell(&self, entry: Option<unsafe extern "C" fn(*mut ())>) {
        if let Some(entry) = entry {
            // SAFETY: see the note at the top.
            unsafe { entry(self.table.state) }
        }
    }

    /// Like [`tell`](Self::tell), for the entries that also take an endpoint.
    pub fn tell_about(&self, entry: Option<unsafe extern "C" fn(*mut (), Endpoint)>, link: Link) {
        if let Some(entry) = entry {
            // SAFETY: see the note at the top.
            unsafe { entry(self.table.state, link.endpoint) }
        }
    }

    /// The table of a capability, if the module declares it.
    ///
    /// # Safety
    /// `T` must be the table that `id` selects.
    pub unsafe fn extension<T: Copy>(&self, id: u32) -> Result<Option<T>> {
        // SAFETY: see the note at the top. The table starts with its size, and is read if whole.
        unsafe {
            let found = (self.table.extension).map(|find| find(self.table.state, id));
            let Some(table) = found.filter(|table| !table.is_null()) else {
                return Ok(None);
            };
            let size = table.cast::<u32>().read() as usize;
            ensure!(size >= size_of::<T>(), "its table has only {size} bytes");
            Ok(Some(table.cast::<T>().read()))
        }
    }
}
