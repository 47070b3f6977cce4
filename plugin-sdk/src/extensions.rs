//! The traits of a module's optional capabilities. A module implements one and names it in
//! [`Btl::extensions`]. The tables in [`abi`](crate::abi) have the full rules.

use crate::abi::{self, Bytes, Found, Label, Operation, Receive, Region, TaggedLimits};
use crate::{Btl, Endpoint, Header, Registration, Result, SendFlags, Sent, Token, Transfer};

/// Lets the host pack scattered data straight into the module's buffer.
pub trait Packing: Btl {
    /// Like [`Btl::send_inline`]; calls `fill` with `len` bytes if it takes the frame.
    fn send_packed(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        len: usize,
        flags: SendFlags,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Sent>;
}

/// Copies to and from a peer's memory. After an error the host moves the data in frames instead.
pub trait Rdma: Btl {
    /// Makes memory ready for transfers. Unless it is `writable`, it may be mapped read-only.
    ///
    /// # Safety
    /// The memory must stay mapped until it is deregistered.
    unsafe fn register(
        &mut self,
        base: *mut u8,
        len: usize,
        writable: bool,
    ) -> Result<Registration>;

    /// Ends a registration.
    fn deregister(&mut self, handle: u64);

    /// The longest piece in which a transfer of `len` bytes is to be registered, or 0 to have it
    /// registered whole. See [`abi::PipelineTable`].
    fn piece_len(&self, _len: usize) -> usize {
        0
    }

    /// Reads the peer's memory.
    ///
    /// # Safety
    /// Both ranges must stay registered until the transfer completes.
    unsafe fn get(&mut self, endpoint: Endpoint, transfer: &Transfer) -> Result<Sent>;

    /// Writes the peer's memory; complete once the data is there.
    ///
    /// # Safety
    /// As for [`get`](Self::get).
    unsafe fn put(&mut self, endpoint: Endpoint, transfer: &Transfer) -> Result<Sent>;
}

/// What the atomic operations of a [`OneSided`] module are atomic against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Atomicity {
    /// It has none.
    None = abi::ATOMICITY_NONE,
    /// Those that enter the target through the same module.
    Module = abi::ATOMICITY_MODULE,
    /// Also those of other modules and of processors.
    Global = abi::ATOMICITY_GLOBAL,
}

/// Short operations that need no call in the peer. [`abi::OneSidedTable`] says how they are ordered.
pub trait OneSided: Rdma {
    /// Like [`Rdma::register`] for writable memory, which these operations may then reach too.
    /// Writes to it become visible in their order.
    ///
    /// # Safety
    /// The memory must stay mapped until it is deregistered.
    unsafe fn register_window(&mut self, base: *mut u8, len: usize) -> Result<Registration>;

    /// Whether operations on the endpoint need nothing more of the peer. If they do, it starts to
    /// connect. An error means that no connection is to be had.
    fn connect(&mut self, endpoint: Endpoint) -> Result<bool>;

    /// Starts an operation. After [`Sent::Again`] or an error nothing has been started.
    ///
    /// # Safety
    /// Its local memory must be valid as [`Operation`] says.
    unsafe fn start(&mut self, endpoint: Endpoint, operation: &Operation) -> Result<Sent>;

    /// The endpoint that leads back to this module, the same each time.
    fn loopback(&mut self) -> Result<Endpoint>;
}

/// Memory that peers load and store directly.
pub trait Regions: Btl {
    /// Maps `len` zeroed bytes.
    fn create(&mut self, len: usize) -> Result<Region>;

    /// Maps a region that the peer still holds. `None` means "try again after `progress`".
    fn attach(&mut self, endpoint: Endpoint, key: u64, len: usize) -> Result<Option<Region>>;

    /// Unmaps a created or attached region. Unreleased ones should outlast the module.
    fn release(&mut self, region: &Region);

    /// Hears that no further peer will attach a region, which stays mapped.
    fn withdraw(&mut self, _region: &Region) {}

    /// Ends the peer's sleep, if it has armed this module.
    fn wake(&mut self, endpoint: Endpoint);
}

/// A module whose fabric matches messages itself. Its file is `mca_mtl_<NAME>.so`.
pub trait Tagged: Btl {
    /// Fits the labels to a job of so many ranks, before the host asks for the address.
    fn fit(&mut self, _ranks: u32) -> Result<TaggedLimits> {
        Ok(TaggedLimits::default())
    }

    /// Starts a send, and returns [`Sent::Done`] or [`Sent::Pending`].
    ///
    /// # Safety
    /// The payload must stay readable until the send is complete.
    unsafe fn send_tagged(
        &mut self,
        endpoint: Endpoint,
        label: Label,
        payload: Bytes,
        synchronous: bool,
        token: Token,
    ) -> Result<Sent>;

    /// Posts a receive.
    ///
    /// # Safety
    /// Its buffer and its `found` must stay writable until it is complete.
    unsafe fn receive(&mut self, receive: &Receive) -> Result<()>;

    /// Describes, and perhaps claims, the message that a receive would get.
    fn probe(&mut self, label: Label, claim: bool) -> Result<Option<Found>>;

    /// Tries to withdraw a receive, which completes either way.
    fn cancel(&mut self, token: Token);
}
