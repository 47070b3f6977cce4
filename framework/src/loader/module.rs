//! Calls into one module.
//!
//! Only the engine holds modules, so its lock keeps the ABI's promise that calls never overlap.
//! Each `unsafe` call below passes the module its own state and arguments that outlive the call.

use super::figures::{LEAST_INLINE, with_overrides};
use super::host::HostSide;
use super::payload::{Payload, fill};
use super::read_table;
use std::cell::Cell;
use std::ptr;
use trunkline_plugin_sdk::abi::{self, Bytes, Filler, ModuleTable, PeerTable, Region, Status};
use trunkline_plugin_sdk::abi::{PackingTable, RdmaTable, RegionTable, SinkTable, WaitInfo};
use trunkline_plugin_sdk::{
    Endpoint, Error, Figures, Header, Process, Registration, Result, Scope, Token, Transfer,
};

/// Frames name a module in one byte.
const MAX_MODULES: usize = 256;

/// What became of an operation.
pub(crate) enum Outcome {
    Done,
    Again,
    Pending,
    Failed(Error),
}

/// A module's answer to a new peer.
pub(crate) struct Added {
    pub endpoint: Endpoint,
    pub remote: usize,
    pub figures: Figures,
}

/// One usable instance of a transport.
pub(crate) struct Module {
    state: *mut (),
    /// These two are replaced when the module is lost, so that the hot paths need no check.
    send_inline: Cell<unsafe extern "C" fn(*mut (), Endpoint, Header, Bytes, u32) -> Status>,
    progress: Cell<unsafe extern "C" fn(*mut (), *const SinkTable, u32) -> i32>,
    lost: Cell<bool>,
    /// Whether it had an event since the engine last looked.
    pub active: Cell<bool>,
    /// Its place in this process's card.
    pub index: u8,
    pub component: String,
    pub name: String,
    /// Its figures, with the user's overrides.
    pub figures: Figures,
    table: ModuleTable,
    packing: Option<PackingTable>,
    rdma: Option<RdmaTable>,
    regions: Option<RegionTable>,
    withdrawal: Option<abi::WithdrawalTable>,
    tagged: Option<abi::TaggedTable>,
    host: &'static HostSide,
    closed: Cell<bool>,
}

// SAFETY: the engine's lock serialises every use, and the ABI lets calls change threads.
unsafe impl Sync for Module {}

impl Module {
    pub(super) fn new(
        table: ModuleTable,
        component: &str,
        name: String,
        index: usize,
        host: &'static HostSide,
    ) -> Result<Self> {
        let (Some(send_inline), Some(progress), Some(_), Some(_)) = (
            table.send_inline,
            table.progress,
            table.address,
            table.add_peer,
        ) else {
            return Err(Error::declined(
                "a module lacks address, add_peer, send_inline or progress",
            ));
        };
        if table.figures.max_inline < LEAST_INLINE {
            return Err(Error::declined(format!(
                "a module's max_inline is below {LEAST_INLINE}"
            )));
        }
        let index = u8::try_from(index).map_err(|_| {
            Error::declined(format!(
                "there are over {MAX_MODULES} modules; exclude some interfaces"
            ))
        })?;
        let figures = with_overrides(&host.prefix, &name, table.figures)
            .map_err(|cause| Error::new(Scope::Settings, cause.to_string()))?;
        Ok(Self {
            state: table.state,
            send_inline: Cell::new(send_inline),
            progress: Cell::new(progress),
            lost: Cell::new(false),
            active: Cell::new(false),
            index,
            component: component.to_owned(),
            name,
            figures,
            packing: extension(&table, abi::EXTENSION_PACKING),
            rdma: extension(&table, abi::EXTENSION_RDMA),
            regions: extension(&table, abi::EXTENSION_REGIONS),
            withdrawal: extension(&table, abi::EXTENSION_WITHDRAWAL),
            tagged: extension(&table, abi::EXTENSION_TAGGED),
            table,
            host,
            closed: Cell::new(false),
        })
    }

    /// `tcp:eth0`, or just `sm`.
    pub fn label(&self) -> String {
        if self.name.is_empty() {
            return self.component.clone();
        }
        format!("{}:{}", self.component, self.name)
    }

    pub fn can_fail(&self) -> bool {
        self.table.flags & abi::MODULE_CAN_FAIL != 0
    }

    pub fn lends(&self) -> bool {
        self.table.send.is_some() && !self.lost.get()
    }

    pub fn has_rdma(&self) -> bool {
        self.rdma.is_some()
    }

    pub fn has_tagged(&self) -> bool {
        self.tagged.is_some()
    }

    /// # Safety
    /// The payload must stay readable until the token completes.
    pub unsafe fn send_tagged(
        &self,
        endpoint: Endpoint,
        label: abi::Label,
        payload: Bytes,
        synchronous: bool,
        token: Token,
    ) -> Outcome {
        // SAFETY: the module is open, and the caller vouches for the payload.
        let status = self.tagged.map(|table| unsafe {
            (table.send)(self.state, endpoint, label, payload, synchronous, token)
        });
        self.outcome(status.unwrap_or(abi::FAILED))
    }

    /// # Safety
    /// The receive's memory must stay writable until its token completes.
    pub unsafe fn receive_tagged(&self, receive: &abi::Receive) -> Outcome {
        // SAFETY: the module is open, and the caller vouches for the memory.
        let status = self
            .tagged
            .map(|table| unsafe { (table.receive)(self.state, receive) });
        self.outcome(status.unwrap_or(abi::FAILED))
    }

    pub fn probe_tagged(&self, label: abi::Label, claim: bool) -> Result<Option<abi::Found>> {
        let mut found = abi::Found::default();
        // SAFETY: the module is open, and the slot is writable.
        let status = self
            .tagged
            .map(|table| unsafe { (table.probe)(self.state, label, claim, &mut found) });
        match status {
            Some(abi::OK) => Ok(Some(found)),
            Some(abi::AGAIN) => Ok(None),
            _ => Err(self.take_error()),
        }
    }

    pub fn cancel_tagged(&self, token: Token) {
        if let Some(table) = self.tagged.filter(|_| !self.closed.get()) {
            // SAFETY: the module is open.
            unsafe { (table.cancel)(self.state, token) }
        }
    }

    pub fn has_regions(&self) -> bool {
        self.regions.is_some()
    }

    pub fn address(&self) -> Vec<u8> {
        // SAFETY: see the module's note; the bytes are copied before the next call.
        let address = self
            .table
            .address
            .map(|address| unsafe { address(self.state).as_slice() });
        address.unwrap_or_default().to_vec()
    }

    pub fn add_peer(&self, process: &Process, addresses: &[Bytes]) -> Result<Added> {
        let own = self.table.figures;
        let mut peer = PeerTable {
            size: size_of::<PeerTable>() as u32,
            process: *process,
            addresses: addresses.as_ptr(),
            address_count: addresses.len(),
            endpoint: 0,
            remote: 0,
            figures: own,
        };
        let add = self.table.add_peer;
        // SAFETY: see the module's note.
        self.check(add.map_or(abi::FAILED, |add| unsafe { add(self.state, &mut peer) }))?;
        // The user's value beats the module's value for this peer.
        let pick = |field: fn(&Figures) -> u64| match field(&self.figures) {
            overridden if overridden != field(&own) => overridden,
            _ => field(&peer.figures),
        };
        let figures = Figures {
            latency_ns: pick(|figures| figures.latency_ns),
            bandwidth_mbps: pick(|figures| figures.bandwidth_mbps),
            exclusivity: pick(|figures| figures.exclusivity),
            eager_limit: pick(|figures| figures.eager_limit),
            max_inline: pick(|figures| figures.max_inline).max(LEAST_INLINE),
            max_send: pick(|figures| figures.max_send),
            rdma_threshold: pick(|figures| figures.rdma_threshold),
        };
        Ok(Added {
            endpoint: peer.endpoint,
            remote: peer.remote,
            figures,
        })
    }

    /// The shortest way to the wire. The caller passes any other status to [`Self::outcome`].
    #[inline(always)]
    pub fn send_inline(
        &self,
        endpoint: Endpoint,
        header: Header,
        payload: Bytes,
        flags: u32,
    ) -> Status {
        // SAFETY: see the module's note.
        unsafe { self.send_inline.get()(self.state, endpoint, header, payload, flags) }
    }

    /// Sends a frame by copy. Scattered data goes through `scratch` unless the module can pack.
    #[inline]
    pub fn send_copy(
        &self,
        endpoint: Endpoint,
        header: Header,
        mut payload: Payload<'_>,
        flags: u32,
        scratch: &mut Vec<u8>,
    ) -> Outcome {
        self.outcome(match (payload, &self.packing) {
            (Payload::Bytes(bytes), _) => {
                self.send_inline(endpoint, header, Bytes::new(bytes), flags)
            }
            (Payload::Packed { len, .. }, Some(packing)) if !self.lost.get() => {
                let filler = Filler {
                    len,
                    context: ptr::from_mut(&mut payload).cast(),
                    fill,
                };
                // SAFETY: see the module's note.
                unsafe { (packing.send_packed)(self.state, endpoint, header, &filler, flags) }
            }
            (Payload::Packed { .. }, _) => {
                scratch.clear();
                payload.append_to(scratch);
                self.send_inline(endpoint, header, Bytes::new(scratch), flags)
            }
        })
    }

    /// Sends a frame without a copy, on a module that [`lends`](Self::lends).
    ///
    /// # Safety
    /// If the outcome is pending, `payload` must stay readable until `token` completes.
    pub unsafe fn lend(
        &self,
        endpoint: Endpoint,
        header: Header,
        payload: &[u8],
        token: Token,
    ) -> Outcome {
        // SAFETY: see the module's note; the caller keeps the payload.
        let call = |send: unsafe extern "C" fn(_, _, _, _, _) -> _| unsafe {
            send(self.state, endpoint, header, Bytes::new(payload), token)
        };
        self.outcome(self.table.send.map_or(abi::FAILED, call))
    }

    /// Returns the number of events, or a negative number if the module is lost.
    ///
    /// # Safety
    /// The sink's functions must accept its context throughout the call.
    #[inline(always)]
    pub unsafe fn progress(&self, sink: *const SinkTable, flags: u32) -> i32 {
        // SAFETY: see the module's note; the caller vouches for the sink.
        unsafe { self.progress.get()(self.state, sink, flags) }
    }

    /// Prepares for sleep; `None` if there is work.
    pub fn arm(&self) -> Option<WaitInfo> {
        let mut wait = WaitInfo {
            fd: -1,
            timeout_ms: -1,
        };
        if self.lost.get() {
            return Some(wait);
        }
        let Some(arm) = self.table.arm else {
            return Some(WaitInfo {
                fd: -1,
                timeout_ms: 1,
            });
        };
        // SAFETY: see the module's note.
        (unsafe { arm(self.state, &mut wait) } == abi::OK).then_some(wait)
    }

    pub fn disarm(&self) {
        self.tell(
            self.table
                .disarm
                .filter(|_| self.table.arm.is_some() && !self.lost.get()),
        );
    }

    pub fn flush(&self) {
        self.tell(self.table.flush);
    }

    pub fn fence(&self, endpoint: Endpoint) {
        if let Some(fence) = self.table.fence {
            // SAFETY: see the module's note.
            unsafe { fence(self.state, endpoint) }
        }
    }

    /// Stops using a module whose `progress` has failed.
    pub fn retire(&self) {
        extern "C" fn refuse(_: *mut (), _: Endpoint, _: Header, _: Bytes, _: u32) -> Status {
            abi::FAILED
        }
        extern "C" fn rest(_: *mut (), _: *const SinkTable, _: u32) -> i32 {
            0
        }
        self.send_inline.set(refuse);
        self.progress.set(rest);
        self.lost.set(true);
    }

    pub fn remove_peer(&self, endpoint: Endpoint) {
        if let Some(remove) = self.table.remove_peer.filter(|_| !self.lost.get()) {
            // SAFETY: see the module's note.
            unsafe { remove(self.state, endpoint) }
        }
    }

    /// Lets it accept peers from other hosts, which may change its address.
    pub fn expose(&self) -> Result<()> {
        // SAFETY: see the module's note.
        let status = self
            .table
            .expose
            .filter(|_| !self.lost.get())
            .map(|expose| unsafe { expose(self.state) });
        self.check(status.unwrap_or(abi::OK))
    }

    pub fn close(&self) {
        self.tell(self.table.close);
        self.closed.set(true);
    }

    /// Makes memory ready for RDMA.
    ///
    /// # Safety
    /// The memory must stay mapped until it is deregistered.
    pub unsafe fn register(&self, base: *mut u8, len: usize, access: u32) -> Option<Registration> {
        let register = self.rdma.filter(|_| !self.lost.get())?.register_memory;
        let mut registration = Registration::default();
        // SAFETY: see the module's note; the caller keeps the memory.
        let status = unsafe {
            register(
                self.state,
                base,
                len,
                abi::MEMORY_HOST,
                access,
                &mut registration,
            )
        };
        self.check(status).ok().map(|()| registration)
    }

    pub fn deregister(&self, registration: Registration) {
        if let Some(rdma) = self.rdma.filter(|_| !self.closed.get()) {
            // SAFETY: see the module's note.
            unsafe { (rdma.deregister_memory)(self.state, registration.handle) }
        }
    }

    /// Reads the peer's memory, or writes it if `put`.
    ///
    /// # Safety
    /// The local range must stay registered until the transfer completes.
    pub unsafe fn transfer(&self, endpoint: Endpoint, transfer: &Transfer, put: bool) -> Outcome {
        self.outcome(self.rdma.map_or(abi::FAILED, |rdma| {
            let start = if put { rdma.put } else { rdma.get };
            // SAFETY: see the module's note; the caller keeps the memory.
            unsafe { start(self.state, endpoint, transfer) }
        }))
    }

    /// Creates a region, or attaches the one with this key at this endpoint. `None`: try again.
    pub fn map_region(&self, len: usize, owner: Option<(Endpoint, u64)>) -> Result<Option<Region>> {
        let regions = self
            .regions
            .ok_or_else(|| Error::declined("it shares no memory"))?;
        let mut region = Region {
            base: ptr::null_mut(),
            len,
            key: owner.map_or(0, |(_, key)| key),
        };
        // SAFETY: see the module's note.
        let status = unsafe {
            match owner {
                Some((endpoint, _)) => (regions.attach)(self.state, endpoint, &mut region),
                None => (regions.create)(self.state, &mut region),
            }
        };
        if status == abi::AGAIN {
            Ok(None)
        } else {
            self.check(status).map(|()| Some(region))
        }
    }

    pub fn withdraw_region(&self, region: &Region) {
        if let Some(withdrawal) = self.withdrawal.filter(|_| !self.closed.get()) {
            // SAFETY: see the module's note.
            unsafe { (withdrawal.withdraw)(self.state, region) }
        }
    }

    pub fn release_region(&self, region: &Region) {
        if let Some(regions) = self.regions.filter(|_| !self.closed.get()) {
            // SAFETY: see the module's note.
            unsafe { (regions.release)(self.state, region) }
        }
    }

    pub fn wake(&self, endpoint: Endpoint) {
        if let Some(regions) = self.regions {
            // SAFETY: see the module's note.
            unsafe { (regions.wake)(self.state, endpoint) }
        }
    }

    #[inline]
    pub fn outcome(&self, status: Status) -> Outcome {
        match status {
            abi::OK => Outcome::Done,
            abi::AGAIN => Outcome::Again,
            abi::PENDING => Outcome::Pending,
            _ => Outcome::Failed(self.take_error()),
        }
    }

    pub fn take_error(&self) -> Error {
        if self.lost.get() {
            return Error::new(Scope::Rail, "the module has stopped working");
        }
        self.host.take_error()
    }

    fn check(&self, status: Status) -> Result<()> {
        if status == abi::OK {
            Ok(())
        } else {
            Err(self.take_error())
        }
    }

    fn tell(&self, function: Option<unsafe extern "C" fn(*mut ())>) {
        if let Some(function) = function {
            // SAFETY: see the module's note.
            unsafe { function(self.state) }
        }
    }
}

/// Copies one of a module's extension tables, if it has the whole of it.
fn extension<T>(table: &ModuleTable, id: u32) -> Option<T> {
    // SAFETY: the table for `id` is a `T` that starts with its size, and is read only if it is whole.
    unsafe {
        let found = table.extension?(table.state, id).cast::<T>();
        let whole = !found.is_null() && found.cast::<u32>().read() as usize >= size_of::<T>();
        whole.then(|| read_table(found))
    }
}
