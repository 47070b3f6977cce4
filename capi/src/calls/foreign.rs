//! Other libraries' extensions.

use trunkline::raw::{Class, Comm, Error, Result};

use crate::abi::Word;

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

/// Whether `comm` is one of threads.
pub fn never(_comm: &Comm) -> bool {
    false
}
