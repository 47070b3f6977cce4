//! Optional capabilities of a module. The tables in [`abi`](crate::abi) have the full rules.

use crate::abi::{PackingTable, RdmaTable, Region, RegionTable, TaggedTable, WithdrawalTable};
use crate::{
    Btl, Endpoint, Header, Registration, Result, SendFlags, Sent, Tagged, Transfer, export,
};
use std::marker::PhantomData;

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

/// The capabilities that a module of type `M` declares.
pub struct Extensions<M> {
    pub(crate) packing: Option<PackingTable>,
    pub(crate) rdma: Option<RdmaTable>,
    pub(crate) regions: Option<RegionTable>,
    pub(crate) tagged: Option<TaggedTable>,
    pub(crate) withdrawal: Option<WithdrawalTable>,
    module: PhantomData<M>,
}

impl<M: Btl> Extensions<M> {
    /// No capability.
    pub fn none() -> Self {
        Self {
            packing: None,
            rdma: None,
            regions: None,
            tagged: None,
            withdrawal: None,
            module: PhantomData,
        }
    }

    /// Adds [`Packing`].
    pub fn with_packing(self) -> Self
    where
        M: Packing,
    {
        Self {
            packing: Some(export::packing_table::<M>()),
            ..self
        }
    }

    /// Adds [`Rdma`].
    pub fn with_rdma(self) -> Self
    where
        M: Rdma,
    {
        Self {
            rdma: Some(export::rdma_table::<M>()),
            ..self
        }
    }

    /// Adds [`Tagged`].
    pub fn with_tagged(self) -> Self
    where
        M: Tagged,
    {
        Self {
            tagged: Some(export::tagged_table::<M>()),
            ..self
        }
    }

    /// Adds [`Regions`].
    pub fn with_regions(self) -> Self
    where
        M: Regions,
    {
        Self {
            regions: Some(export::region_table::<M>()),
            withdrawal: Some(export::withdrawal_table::<M>()),
            ..self
        }
    }
}
