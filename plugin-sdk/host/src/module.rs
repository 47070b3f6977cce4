//! Calls into one module, which is one usable instance of a transport.
//!
//! The host publishes the module's [`address`](Module::address), makes an endpoint for each peer
//! with [`add_peer`](Module::add_peer), and then sends frames and calls
//! [`progress`](Module::progress) until it closes the module. An optional entry that the plugin
//! lacks does nothing or fails, so that callers need not look at the tables.
//!
//! Each `unsafe` call below passes the module its own state and arguments that outlive the call.

use crate::context::Context;
use crate::tables::{self, Extension};
use std::cell::{Cell, OnceCell};
use std::{ptr, slice};
use trunkline_plugin_sdk::abi::{self, Bytes, Filler, ModuleTable, PeerTable, Region, Status};
use trunkline_plugin_sdk::abi::{PackingTable, RdmaTable, RegionTable, SinkTable, WaitInfo};
use trunkline_plugin_sdk::{
    Endpoint, Error, Figures, Header, Process, Registration, Result, Scope, Token, Transfer,
};

/// The least `max_inline` of any module: room for the largest control frame.
pub const LEAST_INLINE: u64 = 256;
/// Frames name a module in one byte.
const MAX_MODULES: usize = 256;

/// What became of an operation.
pub enum Outcome {
    /// It is complete.
    Done,
    /// Nothing happened; try again after `progress`.
    Again,
    /// A `complete` upcall will end it.
    Pending,
    /// It failed.
    Failed(Error),
}

/// A module's answer to a peer that it reaches.
#[derive(Clone, Copy, Default)]
pub struct AddedPeer {
    /// The module's handle for the peer.
    pub endpoint: Endpoint,
    /// The index of the peer's address whose keys RDMA transfers use.
    pub remote: usize,
    /// The module's figures for this peer.
    pub figures: Figures,
}

/// A frame's payload that may be scattered in memory.
pub trait Pack {
    /// The bytes, if they are in one piece.
    fn as_contiguous(&self) -> Option<&[u8]>;
    /// How many bytes there are.
    fn packed_len(&self) -> usize;
    /// Writes a scattered payload to `out`, which has its length.
    fn pack(&self, out: &mut [u8]);
}

/// One usable instance of a transport. Calls into the modules of one component must not overlap;
/// the runtime's lock sees to that.
pub struct Module {
    pub(crate) state: *mut (),
    /// These two are replaced when the module is lost, so that the hot paths need no check.
    send_inline: Cell<unsafe extern "C" fn(*mut (), Endpoint, Header, Bytes, u32) -> Status>,
    progress: Cell<unsafe extern "C" fn(*mut (), *const SinkTable, u32) -> i32>,
    /// Why, if it is.
    lost: OnceCell<Box<str>>,
    /// Whether it had an event since the caller last looked.
    pub active: Cell<bool>,
    /// Its place among this process's modules.
    pub index: u8,
    /// The name of its component.
    pub component: String,
    /// Its interface or port; empty for a component's only module.
    pub name: String,
    /// Its figures. Those that the caller changes also beat the module's figures for a peer.
    pub figures: Figures,
    table: ModuleTable,
    address: unsafe extern "C" fn(*mut ()) -> Bytes,
    add_peer: unsafe extern "C" fn(*mut (), *mut PeerTable) -> Status,
    packing: Option<PackingTable>,
    rdma: Option<RdmaTable>,
    pipeline: Option<abi::PipelineTable>,
    regions: Option<RegionTable>,
    withdrawal: Option<abi::WithdrawalTable>,
    tagged: Option<abi::TaggedTable>,
    one_sided: Option<abi::OneSidedTable>,
    context: &'static Context,
    closed: Cell<bool>,
}

// SAFETY: the caller serialises every use, and the ABI lets calls change threads.
unsafe impl Sync for Module {}

impl Module {
    pub(crate) fn new(
        table: ModuleTable,
        component: &str,
        name: String,
        index: usize,
        context: &'static Context,
    ) -> Result<Self> {
        let lacks = |entry| Error::declined(format!("a module lacks {entry}"));
        let address = table.address.ok_or_else(|| lacks("address"))?;
        let add_peer = table.add_peer.ok_or_else(|| lacks("add_peer"))?;
        let send_inline = table.send_inline.ok_or_else(|| lacks("send_inline"))?;
        let progress = table.progress.ok_or_else(|| lacks("progress"))?;
        if table.figures.max_inline < LEAST_INLINE {
            return Err(Error::declined(format!(
                "a module's max_inline is {}, below {LEAST_INLINE}",
                table.figures.max_inline
            )));
        }
        let index = u8::try_from(index).map_err(|_| {
            Error::declined(format!(
                "there are over {MAX_MODULES} modules; exclude some interfaces"
            ))
        })?;
        let one_sided = extension::<abi::OneSidedTable>(&table)?;
        if let Some(max_len) = one_sided.map(|it| it.max_len as u64) {
            extension::<RdmaTable>(&table)?.ok_or_else(|| lacks("RDMA beside one-sided access"))?;
            if max_len < LEAST_INLINE {
                let text = format!("a module's max_len is {max_len}, below {LEAST_INLINE}");
                return Err(Error::declined(text));
            }
        }
        Ok(Self {
            state: table.state,
            send_inline: Cell::new(send_inline),
            progress: Cell::new(progress),
            lost: OnceCell::new(),
            active: Cell::new(false),
            index,
            component: component.to_owned(),
            name,
            figures: table.figures,
            packing: extension(&table)?,
            rdma: extension(&table)?,
            pipeline: extension(&table)?,
            regions: extension(&table)?,
            withdrawal: extension(&table)?,
            tagged: extension(&table)?,
            one_sided,
            table,
            address,
            add_peer,
            context,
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

    /// The module's table, to see which optional entries it has.
    pub fn table(&self) -> &ModuleTable {
        &self.table
    }

    /// Asks the open module for the table of an extension.
    pub fn extension<T: Extension>(&self) -> Result<Option<T>> {
        extension(&self.table)
    }

    /// What the open module says of itself, in lines of the form `name: value`.
    pub fn describe(&self) -> String {
        let table = self.extension::<abi::DescriptionTable>().ok().flatten();
        // SAFETY: see the note at the top; the text is copied before the next call.
        table.map_or_else(String::new, |it| unsafe {
            (it.describe)(self.state).to_text()
        })
    }

    /// Whether it may hold frames back until a [`flush`](Self::flush).
    #[inline]
    pub fn holds_back(&self) -> bool {
        self.table.flush.is_some()
    }

    /// Whether a path may break while both processes live.
    #[inline]
    pub fn can_fail(&self) -> bool {
        self.table.flags & abi::MODULE_CAN_FAIL != 0
    }

    /// Whether [`lend`](Self::lend) works.
    #[inline]
    pub fn lends(&self) -> bool {
        self.table.send.is_some() && !self.is_lost()
    }

    /// Whether it can read and write a peer's memory.
    #[inline]
    pub fn has_rdma(&self) -> bool {
        self.rdma.is_some()
    }

    /// The table of its one-sided extension, if it has one and still works.
    #[inline]
    pub(crate) fn one_sided_table(&self) -> Option<&abi::OneSidedTable> {
        (self.one_sided.as_ref()).filter(|_| !self.is_lost() && !self.closed.get())
    }

    /// Whether its fabric matches messages, as the PML cm needs.
    pub fn has_tagged(&self) -> bool {
        self.tagged.is_some()
    }

    /// Tells a tagged module how many ranks the job has, and returns the labels that it can carry.
    pub fn fit_tagged(&self, ranks: u32) -> Result<abi::TaggedLimits> {
        let mut limits = abi::TaggedLimits::default();
        if let Some(table) = self.extension::<abi::TaggedLimitsTable>()?
            // SAFETY: the module is open, and the slot is writable.
            && unsafe { (table.fit)(self.state, ranks, &mut limits) } != abi::OK
        {
            return Err(self.take_error());
        }
        let (contexts, tags) = (u64::from(limits.contexts), limits.max_tag.max(0) as u64 + 1);
        if contexts < 256 || tags < 1 << 15 || !tags.is_power_of_two() || contexts * tags < 1 << 32
        {
            return Err(Error::declined(format!(
                "it has {contexts} contexts of {tags} tags; it needs at least 256 contexts, a power \
                 of two of at least 32768 tags, and 2^32 pairs of the two"
            )));
        }
        Ok(limits)
    }

    /// Sends a message that the fabric matches.
    ///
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

    /// Posts a receive to the fabric.
    ///
    /// # Safety
    /// The receive's memory must stay writable until its token completes.
    pub unsafe fn receive_tagged(&self, receive: &abi::Receive) -> Outcome {
        // SAFETY: the module is open, and the caller vouches for the memory.
        let status = self
            .tagged
            .map(|table| unsafe { (table.receive)(self.state, receive) });
        self.outcome(status.unwrap_or(abi::FAILED))
    }

    /// Describes the message that a receive would get, and with `claim` reserves it.
    pub fn probe_tagged(&self, label: abi::Label, claim: bool) -> Result<Option<abi::Found>> {
        let mut found = abi::Found::default();
        let probe = self.tagged.ok_or_else(|| self.take_error())?.probe;
        // SAFETY: the module is open, and the slot is writable.
        match unsafe { probe(self.state, label, claim, &mut found) } {
            abi::OK => Ok(Some(found)),
            abi::AGAIN => Ok(None),
            _ => Err(self.take_error()),
        }
    }

    /// Tries to withdraw a posted receive, which completes either way.
    pub fn cancel_tagged(&self, token: Token) {
        if let Some(table) = self.tagged.filter(|_| !self.closed.get()) {
            // SAFETY: the module is open.
            unsafe { (table.cancel)(self.state, token) }
        }
    }

    /// Whether it can share memory with its peers.
    pub fn has_regions(&self) -> bool {
        self.regions.is_some()
    }

    /// What peers need to reach this module.
    pub fn address(&self) -> Vec<u8> {
        // SAFETY: see the note at the top; the bytes are copied before the next call.
        unsafe { (self.address)(self.state).as_slice() }.to_vec()
    }

    /// Makes an endpoint from the addresses of a peer's modules, or says why it is out of reach.
    pub fn add_peer(&self, process: &Process, addresses: &[Bytes]) -> Result<AddedPeer> {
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
        // SAFETY: see the note at the top.
        self.check(unsafe { (self.add_peer)(self.state, &mut peer) })?;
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
        Ok(AddedPeer {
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
        // SAFETY: see the note at the top.
        unsafe { self.send_inline.get()(self.state, endpoint, header, payload, flags) }
    }

    /// Sends a frame by copy. Scattered data goes through `scratch` unless the module can pack.
    #[inline]
    pub fn send_copy<P: Pack>(
        &self,
        endpoint: Endpoint,
        header: Header,
        payload: P,
        flags: u32,
        scratch: &mut Vec<u8>,
    ) -> Outcome {
        unsafe extern "C" fn fill<P: Pack>(context: *mut (), out: *mut u8) {
            // SAFETY: the module passes the filler's context, and room for the filler's length.
            unsafe {
                let payload = &*context.cast::<P>();
                payload.pack(slice::from_raw_parts_mut(out, payload.packed_len()));
            }
        }
        self.outcome(match (payload.as_contiguous(), &self.packing) {
            (Some(bytes), _) => self.send_inline(endpoint, header, Bytes::new(bytes), flags),
            (None, Some(packing)) if !self.is_lost() => {
                let filler = Filler {
                    len: payload.packed_len(),
                    context: ptr::from_ref(&payload).cast_mut().cast(),
                    fill: fill::<P>,
                };
                // SAFETY: see the note at the top.
                unsafe { (packing.send_packed)(self.state, endpoint, header, &filler, flags) }
            }
            (None, _) => {
                scratch.resize(payload.packed_len(), 0);
                payload.pack(scratch);
                self.send_inline(endpoint, header, Bytes::new(scratch), flags)
            }
        })
    }

    /// Sends a frame without a copy, on a module that [`lends`](Self::lends).
    ///
    /// # Safety
    /// If the outcome is pending, `payload` must stay readable until `token` completes.
    #[inline]
    pub unsafe fn lend(
        &self,
        endpoint: Endpoint,
        header: Header,
        payload: &[u8],
        token: Token,
    ) -> Outcome {
        // SAFETY: see the note at the top; the caller keeps the payload.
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
        // SAFETY: see the note at the top; the caller vouches for the sink.
        unsafe { self.progress.get()(self.state, sink, flags) }
    }

    /// Prepares for sleep; `None` if there is work. `progress` will meet an error too.
    pub fn arm(&self) -> Result<Option<WaitInfo>> {
        let mut wait = WaitInfo {
            fd: -1,
            timeout_ms: -1,
        };
        match self.table.arm {
            _ if self.is_lost() => {}
            None => wait.timeout_ms = 1,
            // SAFETY: see the note at the top.
            Some(arm) => match unsafe { arm(self.state, &mut wait) } {
                abi::AGAIN => return Ok(None),
                status => self.check(status)?,
            },
        }
        Ok(Some(wait))
    }

    /// Follows every [`arm`](Self::arm) that allowed the sleep.
    pub fn disarm(&self) {
        if self.table.arm.is_some() && !self.is_lost() {
            self.tell(self.table.disarm);
        }
    }

    /// Sends the frames that were held back under `SEND_MORE`.
    #[inline]
    pub fn flush(&self) {
        self.tell(self.table.flush);
    }

    /// Drops the connections with a peer, so that nothing more is written to its places.
    pub fn fence(&self, endpoint: Endpoint) {
        if let Some(fence) = self.table.fence {
            // SAFETY: see the note at the top.
            unsafe { fence(self.state, endpoint) }
        }
    }

    /// Stops using a module whose `progress` has failed.
    pub fn retire(&self, cause: impl std::fmt::Display) {
        extern "C" fn refuse(_: *mut (), _: Endpoint, _: Header, _: Bytes, _: u32) -> Status {
            abi::FAILED
        }
        extern "C" fn rest(_: *mut (), _: *const SinkTable, _: u32) -> i32 {
            0
        }
        self.send_inline.set(refuse);
        self.progress.set(rest);
        self.lost.get_or_init(|| cause.to_string().into());
    }

    #[inline]
    fn is_lost(&self) -> bool {
        self.lost.get().is_some()
    }

    /// Fences an endpoint and forgets it.
    pub fn remove_peer(&self, endpoint: Endpoint) {
        if let Some(remove) = self.table.remove_peer.filter(|_| !self.is_lost()) {
            // SAFETY: see the note at the top.
            unsafe { remove(self.state, endpoint) }
        }
    }

    /// Lets it accept peers from other hosts, which may change its address.
    pub fn expose(&self) -> Result<()> {
        match self.table.expose {
            // SAFETY: see the note at the top.
            Some(expose) if !self.is_lost() => self.check(unsafe { expose(self.state) }),
            _ => Ok(()),
        }
    }

    /// Frees the module. Registrations and regions may still be given back, to no effect.
    pub fn close(&self) {
        self.tell(self.table.close);
        self.closed.set(true);
    }

    /// Makes memory ready for RDMA; `None` if the module has none.
    ///
    /// # Safety
    /// The memory must stay mapped until it is deregistered.
    pub unsafe fn register(
        &self,
        base: *mut u8,
        len: usize,
        access: u32,
    ) -> Option<Result<Registration>> {
        let register = self.rdma.filter(|_| !self.is_lost())?.register_memory;
        let mut registration = Registration::default();
        // SAFETY: see the note at the top; the caller keeps the memory.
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
        Some(self.check(status).map(|()| registration))
    }

    /// Ends a registration.
    pub fn deregister(&self, registration: Registration) {
        if let Some(rdma) = self.rdma.filter(|_| !self.closed.get()) {
            // SAFETY: see the note at the top.
            unsafe { (rdma.deregister_memory)(self.state, registration.handle) }
        }
    }

    /// The longest piece in which a transfer of `len` bytes is to be registered; 0 for the whole.
    #[inline]
    pub fn piece_len(&self, len: usize) -> usize {
        let pipeline = self.pipeline.filter(|_| !self.is_lost());
        // SAFETY: see the note at the top.
        pipeline.map_or(0, |it| unsafe { (it.piece_len)(self.state, len) })
    }

    /// Reads the peer's memory, or writes it if `put`.
    ///
    /// # Safety
    /// The local range must stay registered until the transfer completes.
    pub unsafe fn transfer(&self, endpoint: Endpoint, transfer: &Transfer, put: bool) -> Outcome {
        self.outcome(self.rdma.map_or(abi::FAILED, |rdma| {
            let start = if put { rdma.put } else { rdma.get };
            // SAFETY: see the note at the top; the caller keeps the memory.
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
        // SAFETY: see the note at the top.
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

    /// Says that no further peer will attach a region.
    pub fn withdraw_region(&self, region: &Region) {
        if let Some(withdrawal) = self.withdrawal.filter(|_| !self.closed.get()) {
            // SAFETY: see the note at the top.
            unsafe { (withdrawal.withdraw)(self.state, region) }
        }
    }

    /// Unmaps a region.
    pub fn release_region(&self, region: &Region) {
        if let Some(regions) = self.regions.filter(|_| !self.closed.get()) {
            // SAFETY: see the note at the top.
            unsafe { (regions.release)(self.state, region) }
        }
    }

    /// Ends a peer's sleep, after a store to a region.
    #[inline]
    pub fn wake(&self, endpoint: Endpoint) {
        if let Some(regions) = self.regions {
            // SAFETY: see the note at the top.
            unsafe { (regions.wake)(self.state, endpoint) }
        }
    }

    /// What a call's `status` means, with the error if it failed.
    #[inline]
    pub fn outcome(&self, status: Status) -> Outcome {
        match status {
            abi::OK => Outcome::Done,
            abi::AGAIN => Outcome::Again,
            abi::PENDING => Outcome::Pending,
            _ => Outcome::Failed(self.failure(status)),
        }
    }

    /// Why the last call failed.
    pub fn take_error(&self) -> Error {
        self.failure(abi::FAILED)
    }

    #[cold]
    fn failure(&self, status: Status) -> Error {
        if let Some(cause) = self.lost.get() {
            return Error::new(
                Scope::Rail,
                format!("the module has stopped working: {cause}"),
            );
        }
        self.context.failure(status)
    }

    pub(crate) fn check(&self, status: Status) -> Result<()> {
        if status == abi::OK {
            Ok(())
        } else {
            Err(self.failure(status))
        }
    }

    #[inline]
    fn tell(&self, function: Option<unsafe extern "C" fn(*mut ())>) {
        if let Some(function) = function {
            // SAFETY: see the note at the top.
            unsafe { function(self.state) }
        }
    }
}

/// Copies one of a module's extension tables, if it has it.
fn extension<T: Extension>(table: &ModuleTable) -> Result<Option<T>> {
    // SAFETY: see the note at the top; the table for this id is a `T`.
    unsafe {
        let found = table.extension.map(|find| find(table.state, T::ID));
        let found = found.filter(|found| !found.is_null());
        found.map(|found| tables::read(found.cast())).transpose()
    }
}
