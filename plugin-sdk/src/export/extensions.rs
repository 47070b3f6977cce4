//! The tables of a module's optional capabilities.

use super::module::{call, tell};
use crate::abi::{
    self, Filler, PackingTable, RdmaTable, Region, RegionTable, Status, WithdrawalTable,
};
use crate::{Endpoint, Error, Header, Packing, Rdma, Regions, Registration, SendFlags, Transfer};

pub(crate) fn packing_table<M: Packing>() -> PackingTable {
    PackingTable {
        size: size_of::<PackingTable>() as u32,
        send_packed: send_packed::<M>,
    }
}

pub(crate) fn rdma_table<M: Rdma>() -> RdmaTable {
    RdmaTable {
        size: size_of::<RdmaTable>() as u32,
        register_memory: register::<M>,
        deregister_memory: deregister::<M>,
        get: get::<M>,
        put: put::<M>,
    }
}

pub(crate) fn region_table<M: Regions>() -> RegionTable {
    RegionTable {
        size: size_of::<RegionTable>() as u32,
        create: create::<M>,
        attach: attach::<M>,
        release: release::<M>,
        wake: wake::<M>,
    }
}

pub(crate) fn withdrawal_table<M: Regions>() -> WithdrawalTable {
    WithdrawalTable {
        size: size_of::<WithdrawalTable>() as u32,
        withdraw: withdraw::<M>,
    }
}

unsafe extern "C" fn send_packed<M: Packing>(
    state: *mut (),
    endpoint: Endpoint,
    header: Header,
    filler: *const Filler,
    flags: u32,
) -> Status {
    // SAFETY: the host passes the module's state and lends the filler, which writes `len` bytes to
    // a buffer whose length is checked first.
    unsafe {
        let Filler { len, context, fill } = *filler;
        call(state, |module: &mut M| {
            let sent = module.send_packed(endpoint, header, len, SendFlags(flags), |buffer| {
                fill(context, buffer[..len].as_mut_ptr());
            });
            Ok(sent? as Status)
        })
    }
}

unsafe extern "C" fn register<M: Rdma>(
    state: *mut (),
    base: *mut u8,
    len: usize,
    memory: u32,
    access: u32,
    registration: *mut Registration,
) -> Status {
    // SAFETY: the host passes the module's state, mapped memory and a writable slot.
    unsafe {
        call(state, |module: &mut M| {
            if memory != abi::MEMORY_HOST {
                return Err(Error::declined("only host memory can be registered"));
            }
            *registration = module.register(base, len, access == abi::ACCESS_WRITE)?;
            Ok(abi::OK)
        })
    }
}

unsafe extern "C" fn deregister<M: Rdma>(state: *mut (), handle: u64) {
    // SAFETY: the host passes the module's state.
    unsafe { tell(state, |module: &mut M| module.deregister(handle)) }
}

unsafe extern "C" fn get<M: Rdma>(
    state: *mut (),
    endpoint: Endpoint,
    transfer: *const Transfer,
) -> Status {
    // SAFETY: the host passes the module's state and a transfer between registered ranges.
    unsafe {
        call(state, |module: &mut M| {
            Ok(module.get(endpoint, &*transfer)? as Status)
        })
    }
}

unsafe extern "C" fn put<M: Rdma>(
    state: *mut (),
    endpoint: Endpoint,
    transfer: *const Transfer,
) -> Status {
    // SAFETY: the host passes the module's state and a transfer between registered ranges.
    unsafe {
        call(state, |module: &mut M| {
            Ok(module.put(endpoint, &*transfer)? as Status)
        })
    }
}

unsafe extern "C" fn create<M: Regions>(state: *mut (), region: *mut Region) -> Status {
    // SAFETY: the host passes the module's state and lends the region.
    unsafe {
        call(state, |module: &mut M| {
            *region = module.create((*region).len)?;
            Ok(abi::OK)
        })
    }
}

unsafe extern "C" fn attach<M: Regions>(
    state: *mut (),
    endpoint: Endpoint,
    region: *mut Region,
) -> Status {
    // SAFETY: the host passes the module's state and lends the region.
    unsafe {
        call(state, |module: &mut M| {
            let Region { key, len, .. } = *region;
            let Some(attached) = module.attach(endpoint, key, len)? else {
                return Ok(abi::AGAIN);
            };
            *region = attached;
            Ok(abi::OK)
        })
    }
}

unsafe extern "C" fn release<M: Regions>(state: *mut (), region: *const Region) {
    // SAFETY: the host passes the module's state and lends the region.
    unsafe { tell(state, |module: &mut M| module.release(&*region)) }
}

unsafe extern "C" fn withdraw<M: Regions>(state: *mut (), region: *const Region) {
    // SAFETY: the host passes the module's state and lends the region.
    unsafe { tell(state, |module: &mut M| module.withdraw(&*region)) }
}

unsafe extern "C" fn wake<M: Regions>(state: *mut (), endpoint: Endpoint) {
    // SAFETY: the host passes the module's state.
    unsafe { tell(state, |module: &mut M| module.wake(endpoint)) }
}
