//! The arithmetic of one pair of operands.

use std::marker::PhantomData;
use std::ops;

use rustc_apfloat::ieee;

/// Plain data that can be added, multiplied and compared. Integers wrap.
pub(super) trait Number: Copy {
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn less(self, other: Self) -> bool;
}

macro_rules! numbers {
    ($($number:ty),*: $add:expr, $sub:expr, $mul:expr) => {$(
        impl Number for $number {
            #[inline(always)]
            fn add(self, other: Self) -> Self { $add(self, other) }
            #[inline(always)]
            fn sub(self, other: Self) -> Self { $sub(self, other) }
            #[inline(always)]
            fn mul(self, other: Self) -> Self { $mul(self, other) }
            #[inline(always)]
            fn less(self, other: Self) -> bool { self < other }
        }
    )*};
}

numbers!(u8, u16, u32, u64, u128: Self::wrapping_add, Self::wrapping_sub, Self::wrapping_mul);
numbers!(i8, i16, i32, i64, i128: Self::wrapping_add, Self::wrapping_sub, Self::wrapping_mul);
numbers!(f32, f64: ops::Add::add, ops::Sub::sub, ops::Mul::mul);

/// A floating-point format that Rust lacks, stored in `N` bytes and computed in software.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Soft<F, const N: usize>([u8; N], PhantomData<F>);

pub(super) type Half = Soft<ieee::Half, 2>;
pub(super) type Extended = Soft<ieee::X87DoubleExtended, 16>;
pub(super) type Quad = Soft<ieee::Quad, 16>;

impl<F: rustc_apfloat::Float, const N: usize> Soft<F, N> {
    fn value(self) -> F {
        let mut bytes = [0; 16];
        bytes[..F::BITS / 8].copy_from_slice(&self.0[..F::BITS / 8]);
        F::from_bits(u128::from_le_bytes(bytes))
    }

    fn store(value: F) -> Self {
        let bytes = value.to_bits().to_le_bytes();
        Self(std::array::from_fn(|index| bytes[index]), PhantomData)
    }
}

impl<F: rustc_apfloat::Float, const N: usize> Number for Soft<F, N> {
    fn add(self, other: Self) -> Self {
        Self::store((self.value() + other.value()).value)
    }
    fn sub(self, other: Self) -> Self {
        Self::store((self.value() - other.value()).value)
    }
    fn mul(self, other: Self) -> Self {
        Self::store((self.value() * other.value()).value)
    }
    fn less(self, other: Self) -> bool {
        self.value() < other.value()
    }
}

/// A value and its index, as they follow each other in the packed stream.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub(super) struct Located<V, I>(V, I);

/// An operation on two values of type `T`.
pub(super) trait Rule<T> {
    fn apply(a: T, b: T) -> T;
}

macro_rules! rules {
    ($($name:ident<$($generic:ident: $bound:path),*> $operand:ty = |$a:ident, $b:ident| $body:expr;)*) => {$(
        pub(super) struct $name;

        impl<$($generic: $bound),*> Rule<$operand> for $name {
            #[inline(always)]
            fn apply($a: $operand, $b: $operand) -> $operand { $body }
        }
    )*};
}

/// An unsigned integer read as true or false.
pub(super) trait Truth: From<bool> + PartialEq {
    #[inline(always)]
    fn is_true(&self) -> bool {
        *self != false.into()
    }
}

impl<T: From<bool> + PartialEq> Truth for T {}

rules! {
    Sum<T: Number> T = |a, b| a.add(b);
    Prod<T: Number> T = |a, b| a.mul(b);
    Min<T: Number> T = |a, b| if a.less(b) { a } else { b };
    Max<T: Number> T = |a, b| if b.less(a) { a } else { b };
    Land<T: Truth> T = |a, b| (a.is_true() & b.is_true()).into();
    Lor<T: Truth> T = |a, b| (a.is_true() | b.is_true()).into();
    Lxor<T: Truth> T = |a, b| (a.is_true() ^ b.is_true()).into();
    Band<> u8 = |a, b| a & b;
    Bor<> u8 = |a, b| a | b;
    Bxor<> u8 = |a, b| a ^ b;
    ComplexProd<T: Number> [T; 2] = |a, b| [
        a[0].mul(b[0]).sub(a[1].mul(b[1])),
        a[0].mul(b[1]).add(a[1].mul(b[0])),
    ];
    Minloc<V: Number, I: Number> Located<V, I> = |a, b| {
        if a.0.less(b.0) || (!b.0.less(a.0) && a.1.less(b.1)) { a } else { b }
    };
    Maxloc<V: Number, I: Number> Located<V, I> = |a, b| {
        if b.0.less(a.0) || (!a.0.less(b.0) && a.1.less(b.1)) { a } else { b }
    };
}
