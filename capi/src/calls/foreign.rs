//! Other libraries' extensions.
//!
//! A rank's death ends its job, so the calls of fault tolerance never have a failure to report.

use std::sync::Arc;

use trunkline::raw::datatype::Predefined;
use trunkline::raw::{Class, Collective, Comm, Error, Group, Op, Operands, Request, Result};

use crate::abi::Word;
use crate::argument::Slot;
use crate::kinds::Int;

/// Buffers in a GPU's memory are not supported.
pub fn gpu_support() -> Word {
    0
}

pub fn supports_gpu(gpu_type: i32) -> Result<bool> {
    let complaint = || format!("{gpu_type} is none of MPIX_GPU_SUPPORT_CUDA, _ZE and _HIP");
    match gpu_type {
        0..=2 => Ok(false),
        _ => Err(Error::new(Class::Arg, complaint())),
    }
}

/// Whether `comm` was revoked, or is one of threads.
pub fn never(_comm: &Comm) -> bool {
    false
}

pub fn failed(comm: &Comm) -> Result<Group> {
    comm.group().include(&[])
}

pub fn acknowledge(_comm: &Comm, _most: usize) -> usize {
    0
}

pub fn acknowledge_all(_comm: &Comm) {}

pub unsafe fn agree(comm: &Arc<Comm>, flag: Slot<Int>) -> Result<()> {
    // SAFETY: the program's flag outlasts the call.
    unsafe { start_agreement(comm, flag) }?.wait().map(drop)
}

pub unsafe fn start_agreement(comm: &Arc<Comm>, flag: Slot<Int>) -> Result<Request> {
    // An intercommunicator cannot reduce in place.
    let own = Arc::new(flag.get()?);
    let operands = Operands {
        input: Arc::as_ptr(&own).cast(),
        output: flag.pointer().pointer(),
        count: 1,
        reducer: Op::BAND.reducer(Predefined::Int.datatype())?.keeping(own),
    };
    // SAFETY: the reducer keeps the input, and the program its flag, until the request completes.
    unsafe { comm.start_collective(Collective::Allreduce(operands)) }
}
