//! Memory that peers reach without messages: regions that they map, and memory that they read and
//! write by RDMA.

use super::one_sided::OneSidedKeys;
use super::request::Request;
use crate::bml::{Keys, Rdma, RdmaOwner};
use crate::error::Error;
use crate::loader::Module;
use crate::proc::Peer;
use crate::progress::polled_always;
use crate::runtime::{Runtime, with_worker};
use std::future::poll_fn;
use std::task::Poll;
use trunkline_plugin_sdk::Registration;
use trunkline_plugin_sdk::abi::{ACCESS_WRITE, Bytes, Region};

/// Zeroed, page-aligned memory that peers of one host load and store. Dropping it unmaps it.
pub struct SharedRegion {
    module: &'static Module,
    region: Region,
}

// SAFETY: it only hands out the address; whoever uses the memory orders their own accesses.
unsafe impl Send for SharedRegion {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedRegion {}

impl SharedRegion {
    /// Makes a region with the transport that shares memory `with` a peer.
    pub fn create(with: Peer, len: usize) -> Result<Self, Error> {
        Self::map(with, None, len)?
            .ok_or_else(|| Error::new("the transport has no memory to share"))
    }

    /// Maps a region that its `owner` holds, and makes progress on, until this is done.
    pub async fn attach(owner: Peer, key: u64, len: usize) -> Result<Self, Error> {
        polled_always(poll_fn(|_| {
            Self::map(owner, Some(key), len)
                .transpose()
                .map_or(Poll::Pending, Poll::Ready)
        }))
        .await
    }

    fn map(peer: Peer, key: Option<u64>, len: usize) -> Result<Option<Self>, Error> {
        let map = |module: &'static Module, endpoint| {
            let region = module.map_region(len, key.map(|key| (endpoint, key)))?;
            Ok(region.map(|region| Self { module, region }))
        };
        let refusal = || Err(Error::new(format!("rank {} shares no memory", peer.0)));
        peer.with_region_link(map).unwrap_or_else(refusal)
    }

    /// What peers pass to [`attach`](Self::attach).
    pub fn key(&self) -> u64 {
        self.region.key
    }

    /// Says that no further peer will attach it, so that its transport can close a descriptor.
    pub fn withdraw(&self) {
        with_worker(|_| self.module.withdraw_region(&self.region));
    }

    /// Where it is mapped in this process.
    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.region.base
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.region.len
    }

    /// Whether its length is 0.
    pub fn is_empty(&self) -> bool {
        self.region.len == 0
    }
}

impl Drop for SharedRegion {
    fn drop(&mut self) {
        with_worker(|_| self.module.release_region(&self.region));
    }
}

/// Private memory that peers may copy from and to directly, where their transport can.
pub struct RegisteredMemory(Vec<(&'static Module, Registration)>);

impl RegisteredMemory {
    /// Registers `len` bytes at `base`.
    ///
    /// # Safety
    /// They must stay mapped and writable until this is dropped.
    pub unsafe fn new(base: *mut u8, len: usize) -> Self {
        // SAFETY: the caller keeps the memory until this is dropped, which releases it.
        Self::with(|module| unsafe { module.register(base, len, ACCESS_WRITE) }?.ok())
    }

    /// Like [`new`](Self::new), and also for the operations of a [`Batch`](crate::Batch).
    ///
    /// # Safety
    /// As for `new`.
    pub unsafe fn for_one_sided(base: *mut u8, len: usize) -> Self {
        // SAFETY: as in `new`.
        Self::with(|module| unsafe {
            match module.one_sided() {
                Some(calls) => calls.register(base, len).ok(),
                None => module.register(base, len, ACCESS_WRITE)?.ok(),
            }
        })
    }

    fn with(register: impl Fn(&Module) -> Option<Registration>) -> Self {
        with_worker(|worker| {
            let bml = &worker.pml.base.bml;
            // A one-sided copy would bypass the checksums.
            let modules = bml.modules().iter().filter(|_| !bml.settings().checked);
            let all = modules.filter_map(|&module| Some((module, register(module)?)));
            Self(all.take(Keys::MOST).collect())
        })
    }

    /// What peers pass to [`Peer::get`] and [`Peer::put`].
    pub fn keys(&self) -> Vec<u8> {
        let keys = self.0.iter().map(|(module, it)| (module.index, it.key));
        keys.collect::<Keys>().bytes().collect()
    }

    /// What peers need for a [`Batch`](crate::Batch), if it was registered
    /// [for that](Self::for_one_sided).
    pub fn one_sided_keys(&self) -> OneSidedKeys {
        with_worker(|_| OneSidedKeys::new(self.0.iter().map(|&(module, it)| (module, it.key))))
    }
}

impl Drop for RegisteredMemory {
    fn drop(&mut self) {
        with_worker(|_| (self.0.drain(..)).for_each(|(module, it)| module.deregister(it)));
    }
}

impl Peer {
    /// Starts to read this peer's memory. `None`, or later a cancelled status, means "use messages".
    ///
    /// # Safety
    /// `local` must stay writable until the request ends, and the peer must have registered `remote`.
    pub unsafe fn get(
        self,
        local: *mut u8,
        remote: u64,
        len: usize,
        keys: &[u8],
    ) -> Option<Request> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.copy(Bytes { data: local, len }, remote, keys, false) }
    }

    /// Like [`get`](Self::get), but writes this peer's memory.
    ///
    /// # Safety
    /// `local` must stay readable until the request ends, and the peer must have registered `remote`.
    pub unsafe fn put(
        self,
        local: *const u8,
        remote: u64,
        len: usize,
        keys: &[u8],
    ) -> Option<Request> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.copy(Bytes { data: local, len }, remote, keys, true) }
    }

    /// # Safety
    /// As for [`get`](Self::get) or [`put`](Self::put).
    unsafe fn copy(self, local: Bytes, remote: u64, keys: &[u8], put: bool) -> Option<Request> {
        let (runtime, keys) = (Runtime::current(), Keys::decode(keys));
        runtime
            .with_pipe(self.0, |it| keys.of(it.links()?.primary().remote))
            .ok()??;
        let operation = |request| Rdma {
            owner: if put {
                RdmaOwner::Put(request)
            } else {
                RdmaOwner::Get(request)
            },
            local,
            remote,
            keys,
        };
        // SAFETY: the caller's promise is the same.
        let request =
            runtime.with_worker(|worker| unsafe { worker.pml.start_rdma(self.0, operation) });
        self.count_in(runtime, local.len, !put);
        Some(Request(request))
    }
}
