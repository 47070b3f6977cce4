//! The table of a [`Tagged`] module.

use super::module::{call, tell};
use crate::abi::{self, Bytes, Found, Label, Receive, Status, TaggedTable};
use crate::{Endpoint, Tagged, Token};

pub(crate) fn tagged_table<M: Tagged>() -> TaggedTable {
    TaggedTable {
        size: size_of::<TaggedTable>() as u32,
        send: send::<M>,
        receive: receive::<M>,
        probe: probe::<M>,
        cancel: cancel::<M>,
    }
}

unsafe extern "C" fn send<M: Tagged>(
    state: *mut (),
    endpoint: Endpoint,
    label: Label,
    payload: Bytes,
    synchronous: bool,
    token: Token,
) -> Status {
    // SAFETY: the host passes the module's state, and lends the payload until the token completes.
    unsafe {
        call(state, |module: &mut M| {
            Ok(module.send_tagged(endpoint, label, payload, synchronous, token)? as Status)
        })
    }
}

unsafe extern "C" fn receive<M: Tagged>(state: *mut (), receive: *const Receive) -> Status {
    // SAFETY: the host passes the module's state, and lends the memory until the token completes.
    unsafe {
        call(state, |module: &mut M| {
            module.receive(&*receive).map(|()| abi::PENDING)
        })
    }
}

unsafe extern "C" fn probe<M: Tagged>(
    state: *mut (),
    label: Label,
    claim: bool,
    found: *mut Found,
) -> Status {
    // SAFETY: the host passes the module's state and a writable slot.
    unsafe {
        call(state, |module: &mut M| {
            let Some(message) = module.probe(label, claim)? else {
                return Ok(abi::AGAIN);
            };
            *found = message;
            Ok(abi::OK)
        })
    }
}

unsafe extern "C" fn cancel<M: Tagged>(state: *mut (), token: Token) {
    // SAFETY: the host passes the module's state.
    unsafe { tell(state, |module: &mut M| module.cancel(token)) }
}
