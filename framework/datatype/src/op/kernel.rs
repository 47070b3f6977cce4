//! The table of which operation is defined on which type, and by which kernel.

use std::sync::OnceLock;

use super::Builtin;
use super::loops::{Kernel, grouped, scalar};
use super::number::{self, *};
use crate::Predefined;
use crate::predefined::{COUNT, Float, Kind};

/// The fastest build of a kernel on this processor. NEON is part of every aarch64 build.
fn fastest<T: Copy, R: Rule<T>, const N: usize>() -> Kernel {
    #[cfg(target_arch = "x86_64")]
    if let Some(kernel) = super::x86::fastest::<T, R, N>() {
        return kernel;
    }
    grouped::<T, R, N>
}

/// A kernel that takes a cache line at a time.
macro_rules! vector {
    ($rule:ty, $number:ty) => {
        fastest::<$number, $rule, { 64 / size_of::<$number>() }>()
    };
}

macro_rules! by_size {
    ($rule:ty, $size:expr, [$one:ty, $two:ty, $four:ty, $eight:ty, $sixteen:ty]) => {
        match $size {
            1 => vector!($rule, $one),
            2 => vector!($rule, $two),
            4 => vector!($rule, $four),
            8 => vector!($rule, $eight),
            _ => scalar::<$sixteen, $rule>,
        }
    };
    ($rule:ty, $size:expr) => {
        by_size!($rule, $size, [u8, u16, u32, u64, u128])
    };
}

fn real<R>(float: Float) -> Kernel
where
    R: Rule<f32> + Rule<f64> + Rule<Half> + Rule<Extended> + Rule<Quad>,
{
    match float {
        Float::Single => vector!(R, f32),
        Float::Double => vector!(R, f64),
        Float::Half => scalar::<Half, R>,
        Float::Extended => scalar::<Extended, R>,
        Float::Quad => scalar::<Quad, R>,
    }
}

fn complex_product(float: Float) -> Kernel {
    match float {
        Float::Single => scalar::<[f32; 2], ComplexProd>,
        Float::Double => scalar::<[f64; 2], ComplexProd>,
        Float::Half => scalar::<[Half; 2], ComplexProd>,
        Float::Extended => scalar::<[Extended; 2], ComplexProd>,
        Float::Quad => scalar::<[Quad; 2], ComplexProd>,
    }
}

fn located(op: Builtin, value: Kind, index: Kind) -> Option<Kernel> {
    fn pick<V: Number, I: Number>(op: Builtin) -> Kernel {
        match op {
            Builtin::Minloc => scalar::<Located<V, I>, number::Minloc>,
            _ => scalar::<Located<V, I>, number::Maxloc>,
        }
    }
    Some(match (value, index) {
        (_, Kind::Real(Float::Single)) => pick::<f32, f32>(op),
        (_, Kind::Real(Float::Double)) => pick::<f64, f64>(op),
        (Kind::Signed(2), _) => pick::<i16, i32>(op),
        (Kind::Signed(4), _) => pick::<i32, i32>(op),
        (Kind::Signed(8), _) => pick::<i64, i32>(op),
        (Kind::Real(Float::Single), _) => pick::<f32, i32>(op),
        (Kind::Real(Float::Double), _) => pick::<f64, i32>(op),
        (Kind::Real(Float::Extended), _) => pick::<Extended, i32>(op),
        (Kind::Real(Float::Quad), _) => pick::<Quad, i32>(op),
        _ => return None,
    })
}

/// The kernel of `MPI_REPLACE`.
pub(super) unsafe fn first(a: *const u8, _: *const u8, out: *mut u8, len: usize) {
    // SAFETY: a `Kernel`'s operands hold `len` bytes.
    unsafe { std::ptr::copy(a, out, len) }
}

/// The kernel of `MPI_NO_OP`.
pub(super) unsafe fn second(_: *const u8, b: *const u8, out: *mut u8, len: usize) {
    if b != out {
        // SAFETY: a `Kernel`'s operands hold `len` bytes.
        unsafe { std::ptr::copy(b, out, len) }
    }
}

/// The kernel of an arithmetic operation on a type, if it is defined there.
#[inline(always)]
pub(super) fn select(op: Builtin, named: Predefined) -> Option<Kernel> {
    static KNOWN: [[OnceLock<Option<Kernel>>; COUNT]; Builtin::ALL.len()] =
        [const { [const { OnceLock::new() }; COUNT] }; Builtin::ALL.len()];
    *KNOWN[op as usize][named as usize].get_or_init(|| look_up(op, named))
}

fn look_up(op: Builtin, named: Predefined) -> Option<Kernel> {
    use Builtin as B;
    use Kind::{Bits, Complex, Logical, Pair, Real, Signed, Unsigned};
    Some(match (op, named.kind()) {
        (B::Sum, Signed(size) | Unsigned(size)) => by_size!(Sum, size),
        (B::Sum, Real(float) | Complex(float)) => real::<Sum>(float),
        (B::Prod, Signed(size) | Unsigned(size)) => by_size!(Prod, size),
        (B::Prod, Real(float)) => real::<Prod>(float),
        (B::Prod, Complex(float)) => complex_product(float),
        (B::Min, Signed(size)) => by_size!(Min, size, [i8, i16, i32, i64, i128]),
        (B::Min, Unsigned(size)) => by_size!(Min, size),
        (B::Min, Real(float)) => real::<Min>(float),
        (B::Max, Signed(size)) => by_size!(Max, size, [i8, i16, i32, i64, i128]),
        (B::Max, Unsigned(size)) => by_size!(Max, size),
        (B::Max, Real(float)) => real::<Max>(float),
        (B::Land, Signed(size) | Unsigned(size) | Logical(size)) => by_size!(Land, size),
        (B::Lor, Signed(size) | Unsigned(size) | Logical(size)) => by_size!(Lor, size),
        (B::Lxor, Signed(size) | Unsigned(size) | Logical(size)) => by_size!(Lxor, size),
        (B::Band, Signed(_) | Unsigned(_) | Bits) => vector!(Band, u8),
        (B::Bor, Signed(_) | Unsigned(_) | Bits) => vector!(Bor, u8),
        (B::Bxor, Signed(_) | Unsigned(_) | Bits) => vector!(Bxor, u8),
        (B::Minloc | B::Maxloc, Pair(value, index)) => located(op, value.kind(), index.kind())?,
        _ => return None,
    })
}
