//! The operations of reductions.

use std::marker::PhantomData;

use super::Element;
use crate::raw::Op;

/// How a reduction combines two values of `T`.
///
/// The constants work on numbers, and on arrays and structures of one kind of number.
#[derive(Clone, Debug)]
pub struct Operator<T> {
    pub(super) raw: Op,
    element: PhantomData<fn(T, T) -> T>,
}

impl<T: Element> Operator<T> {
    /// The sum.
    pub const SUM: Self = Self::of(Op::SUM);
    /// The product.
    pub const PRODUCT: Self = Self::of(Op::PROD);
    /// The least.
    pub const MIN: Self = Self::of(Op::MIN);
    /// The greatest.
    pub const MAX: Self = Self::of(Op::MAX);
    /// Bitwise and.
    pub const AND: Self = Self::of(Op::BAND);
    /// Bitwise or.
    pub const OR: Self = Self::of(Op::BOR);
    /// Bitwise exclusive or.
    pub const XOR: Self = Self::of(Op::BXOR);
    /// The new value, for updates of a window.
    pub const REPLACE: Self = Self::of(Op::REPLACE);

    const fn of(raw: Op) -> Self {
        Self {
            raw,
            element: PhantomData,
        }
    }

    /// An associative function, which gets the lower ranks' value first and must not call MPI.
    /// If it panics the process aborts, since other ranks depend on its result.
    pub fn new(function: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        // Values are copied with their padding, for which a reduction's memory has this much room.
        const {
            assert!(
                align_of::<T>() <= 64,
                "an operator takes types aligned to at most 64"
            )
        };
        Self::of(Op::user(false, move |input, inout, count, _| {
            let (input, inout) = (input.cast::<T>(), inout.cast::<T>());
            let combine_all = std::panic::AssertUnwindSafe(|| {
                for index in 0..count {
                    // SAFETY: the operator is only resolved for `T`, so both hold `count` of them.
                    unsafe {
                        let (left, right) = (input.add(index), inout.add(index));
                        right.write_unaligned(function(
                            left.read_unaligned(),
                            right.read_unaligned(),
                        ));
                    }
                }
            });
            if std::panic::catch_unwind(combine_all).is_err() {
                std::process::abort();
            }
        }))
    }
}
