//! Loops over packed operands, and the table of which operation is defined on which type.

use super::Builtin;
use super::number::{self, *};
use crate::Predefined;
use crate::predefined::{Float, Kind};

/// Sets `out = a op b` over `len` bytes of packed elements, at any alignment. `out` may be
/// exactly `a` or `b`, but may not otherwise overlap them.
pub(super) type Kernel = unsafe fn(a: *const u8, b: *const u8, out: *mut u8, len: usize);

#[inline(always)]
unsafe fn scalar<T, R: Rule<T>>(a: *const u8, b: *const u8, out: *mut u8, len: usize) {
    let (a, b, out) = (a.cast::<T>(), b.cast::<T>(), out.cast::<T>());
    for index in 0..len / size_of::<T>() {
        // SAFETY: the element lies within the `len` bytes of a `Kernel`'s operands.
        unsafe {
            let result = R::apply(a.add(index).read_unaligned(), b.add(index).read_unaligned());
            out.add(index).write_unaligned(result);
        }
    }
}

/// Reads a whole group before writing it, so that it vectorises even when `out` is an operand.
#[inline(always)]
unsafe fn grouped<T: Copy, R: Rule<T>, const N: usize>(
    a: *const u8,
    b: *const u8,
    out: *mut u8,
    len: usize,
) {
    let mut done = 0;
    // SAFETY: the groups and the remainder divide the `len` bytes of a `Kernel`'s operands.
    unsafe {
        while len - done >= size_of::<[T; N]>() {
            let left = a.add(done).cast::<[T; N]>().read_unaligned();
            let mut right = b.add(done).cast::<[T; N]>().read_unaligned();
            for lane in 0..N {
                right[lane] = R::apply(left[lane], right[lane]);
            }
            out.add(done).cast::<[T; N]>().write_unaligned(right);
            done += size_of::<[T; N]>();
        }
        scalar::<T, R>(a.add(done), b.add(done), out.add(done), len - done);
    }
}

/// The widest build of a kernel that this processor runs. NEON is part of every aarch64 build.
fn widest<T: Copy, R: Rule<T>, const N: usize>() -> Kernel {
    #[cfg(target_arch = "x86_64")]
    {
        macro_rules! offer {
            ($feature:tt) => {
                if is_x86_feature_detected!($feature) {
                    #[target_feature(enable = $feature)]
                    unsafe fn build<T: Copy, R: Rule<T>, const N: usize>(
                        a: *const u8,
                        b: *const u8,
                        out: *mut u8,
                        len: usize,
                    ) {
                        // SAFETY: the same contract.
                        unsafe { grouped::<T, R, N>(a, b, out, len) }
                    }
                    return build::<T, R, N>;
                }
            };
        }
        offer!("avx512bw");
        offer!("avx2");
    }
    grouped::<T, R, N>
}

/// A kernel that takes a cache line at a time.
macro_rules! vector {
    ($rule:ty, $number:ty) => {
        widest::<$number, $rule, { 64 / size_of::<$number>() }>()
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
pub(super) fn select(op: Builtin, named: Predefined) -> Option<Kernel> {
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
