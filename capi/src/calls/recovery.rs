//! User-Level Failure Mitigation.

use std::sync::atomic::AtomicPtr;

use trunkline::raw::{Comm, Request, Result};

use crate::argument::Slot;
use crate::kinds::Int;

pub fn acknowledge_all(comm: &Comm) {
    comm.acknowledge_failed(usize::MAX);
}

/// The flag is set even if the call fails.
pub fn agree(comm: &Comm, flag: Slot<Int>) -> Result<()> {
    let (agreed, outcome) = comm.agree(flag.get()?);
    flag.set(agreed).and(outcome)
}

/// # Safety
/// The program's flag must outlast the request.
pub unsafe fn start_agreement(comm: &Comm, flag: Slot<Int>) -> Result<Request> {
    let (own, address) = (flag.get()?, AtomicPtr::new(flag.pointer().pointer::<i32>()));
    // SAFETY: the caller's promise.
    Ok(comm.iagree(own, move |agreed| unsafe {
        address.into_inner().write(agreed)
    }))
}
