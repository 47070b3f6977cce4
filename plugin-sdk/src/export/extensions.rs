//! Makes the tables through which the host calls a module's optional capabilities.

use super::module::{call, entries, tell};
use crate::abi::{
    self, Bytes, Filler, Found, Label, OneSidedTable, Operation, PackingTable, PipelineTable,
    RdmaTable, Receive, Region, RegionTable, Status, TaggedLimits, TaggedLimitsTable, TaggedTable,
    WithdrawalTable,
};
use crate::{
    Atomicity, Btl, Endpoint, Error, Extensions, Header, OneSided, Packing, Rdma, Regions,
    Registration, SendFlags, Tagged, Token, Transfer,
};

/// A table whose entries are the functions below that have their names.
macro_rules! table {
    ($table:ident: $($entry:ident),*) => {
        Some($table { size: size_of::<$table>() as u32, $($entry: $entry::<M>),* })
    };
}

impl<M: Btl> Extensions<M> {
    /// Adds [`Packing`].
    pub fn with_packing(mut self) -> Self
    where
        M: Packing,
    {
        self.packing = table!(PackingTable: send_packed);
        self
    }

    /// Adds [`Rdma`].
    pub fn with_rdma(mut self) -> Self
    where
        M: Rdma,
    {
        self.rdma = table!(RdmaTable: register_memory, deregister_memory, get, put);
        self.pipeline = table!(PipelineTable: piece_len);
        self
    }

    /// Adds [`Rdma`] and [`OneSided`], whose reads and writes have up to `max_len` bytes.
    pub fn with_one_sided(mut self, atomicity: Atomicity, max_len: usize) -> Self
    where
        M: OneSided,
    {
        self.one_sided = Some(OneSidedTable {
            size: size_of::<OneSidedTable>() as u32,
            atomicity: atomicity as u32,
            max_len,
            register_window: register_window::<M>,
            connect: connect::<M>,
            start: start::<M>,
            loopback: loopback::<M>,
        });
        self.with_rdma()
    }

    /// Adds [`Regions`].
    pub fn with_regions(mut self) -> Self
    where
        M: Regions,
    {
        self.regions = table!(RegionTable: create, attach, release, wake);
        self.withdrawal = table!(WithdrawalTable: withdraw);
        self
    }

    /// Adds [`Tagged`].
    pub fn with_tagged(mut self) -> Self
    where
        M: Tagged,
    {
        self.tagged = table!(TaggedTable: send, receive, probe, cancel);
        self.tagged_limits = table!(TaggedLimitsTable: fit);
        self
    }
}

entries! { Packing:
    // The host lends the filler, which writes `len` bytes to a buffer whose length is checked first.
    fn send_packed(module, endpoint: Endpoint, header: Header, filler: *const Filler, flags: u32) -> Status {
        let Filler { len, context, fill } = *filler;
        let fill = |buffer: &mut [u8]| fill(context, buffer[..len].as_mut_ptr());
        Ok(module.send_packed(endpoint, header, len, SendFlags(flags), fill)? as Status)
    }
}

// The host passes mapped memory, a writable slot, and transfers between registered ranges.
entries! { Rdma:
    fn register_memory(
        module, base: *mut u8, len: usize, memory: u32, access: u32, slot: *mut Registration
    ) -> Status {
        if memory != abi::MEMORY_HOST {
            return Err(Error::declined("only host memory can be registered"));
        }
        *slot = module.register(base, len, access == abi::ACCESS_WRITE)?;
        Ok(abi::OK)
    }

    fn deregister_memory(module, handle: u64) { module.deregister(handle) }

    fn get(module, endpoint: Endpoint, transfer: *const Transfer) -> Status {
        Ok(module.get(endpoint, &*transfer)? as Status)
    }

    fn put(module, endpoint: Endpoint, transfer: *const Transfer) -> Status {
        Ok(module.put(endpoint, &*transfer)? as Status)
    }
}

// The host passes mapped memory, writable slots, and operations whose local memory it lends.
entries! { OneSided:
    fn register_window(module, base: *mut u8, len: usize, slot: *mut Registration) -> Status {
        *slot = module.register_window(base, len)?;
        Ok(abi::OK)
    }

    fn connect(module, endpoint: Endpoint) -> Status {
        Ok(if module.connect(endpoint)? { abi::OK } else { abi::AGAIN })
    }

    fn start(module, endpoint: Endpoint, operation: *const Operation) -> Status {
        Ok(module.start(endpoint, &*operation)? as Status)
    }

    fn loopback(module, slot: *mut Endpoint) -> Status {
        *slot = module.loopback()?;
        Ok(abi::OK)
    }
}

unsafe extern "C" fn piece_len<M: Rdma>(state: *mut (), len: usize) -> usize {
    let mut piece_len = 0;
    // SAFETY: the host passes the module's state, for one call at a time.
    unsafe { tell(state, |module: &mut M| piece_len = module.piece_len(len)) };
    piece_len
}

// The host lends the region for the call.
entries! { Regions:
    fn create(module, region: *mut Region) -> Status {
        *region = module.create((*region).len)?;
        Ok(abi::OK)
    }

    fn attach(module, endpoint: Endpoint, region: *mut Region) -> Status {
        let Some(attached) = module.attach(endpoint, (*region).key, (*region).len)? else {
            return Ok(abi::AGAIN);
        };
        *region = attached;
        Ok(abi::OK)
    }

    fn release(module, region: *const Region) { module.release(&*region) }
    fn withdraw(module, region: *const Region) { module.withdraw(&*region) }
    fn wake(module, endpoint: Endpoint) { module.wake(endpoint) }
}

// The host lends a message's memory until its token completes, and passes a writable slot.
entries! { Tagged:
    fn fit(module, ranks: u32, limits: *mut TaggedLimits) -> Status {
        *limits = module.fit(ranks)?;
        Ok(abi::OK)
    }

    fn send(
        module, endpoint: Endpoint, label: Label, payload: Bytes, synchronous: bool, token: Token
    ) -> Status {
        Ok(module.send_tagged(endpoint, label, payload, synchronous, token)? as Status)
    }

    fn receive(module, receive: *const Receive) -> Status {
        module.receive(&*receive).map(|()| abi::PENDING)
    }

    fn probe(module, label: Label, claim: bool, found: *mut Found) -> Status {
        let Some(message) = module.probe(label, claim)? else {
            return Ok(abi::AGAIN);
        };
        *found = message;
        Ok(abi::OK)
    }

    fn cancel(module, token: Token) { module.cancel(token) }
}
