//! The builds of a kernel for the vector extensions of x86-64, and the choice among them.

use super::loops::{Kernel, grouped};
use super::number::{Rule, Sum};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

macro_rules! build {
    ($name:ident, $feature:literal) => {
        #[target_feature(enable = $feature)]
        unsafe fn $name<T: Copy, R: Rule<T>, const N: usize>(
            a: *const u8,
            b: *const u8,
            out: *mut u8,
            len: usize,
        ) {
            // SAFETY: the same contract.
            unsafe { grouped::<T, R, N>(a, b, out, len) }
        }
    };
}
build!(avx2, "avx2");
build!(avx512, "avx512bw");

/// Some processors run the wider instructions in halves, or slow down for them.
static PREFERS_AVX512: LazyLock<bool> = LazyLock::new(|| {
    // SAFETY: the processor has the feature, which implies the other.
    is_x86_feature_detected!("avx512bw")
        && unsafe { time(avx512::<f64, Sum, 8>) < time(avx2::<f64, Sum, 8>) }
});

/// The time of a kernel's best run. The first ones find the vector unit asleep.
///
/// # Safety
/// The processor must have the kernel's instructions.
unsafe fn time(kernel: Kernel) -> Duration {
    let mut operands = [vec![0u8; 8 << 10], vec![0u8; 8 << 10]];
    let (len, [a, b]) = (
        operands[0].len(),
        operands.each_mut().map(|it| it.as_mut_ptr()),
    );
    let run = |_| {
        let start = Instant::now();
        // SAFETY: both operands have that length.
        (0..8).for_each(|_| unsafe { std::hint::black_box(kernel)(a, b, b, len) });
        start.elapsed()
    };
    (0..48).map(run).min().unwrap_or_default()
}

pub(super) fn fastest<T: Copy, R: Rule<T>, const N: usize>() -> Option<Kernel> {
    match *PREFERS_AVX512 {
        true => Some(avx512::<T, R, N>),
        false => is_x86_feature_detected!("avx2").then_some(avx2::<T, R, N>),
    }
}
