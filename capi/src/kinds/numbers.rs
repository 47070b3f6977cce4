//! Counts, sizes and other plain integers.

use trunkline::raw::{Class, Result};

use crate::abi::constants::*;
use crate::abi::{Constant, Word};
use crate::argument::{Arg, Input, Output};

kinds!(Flag, Combiner);

macro_rules! signed {
    ($($kind:ident as $value:ty),*) => {$(
        kinds!($kind);

        impl Input for $kind {
            type Value = $value;

            #[inline(always)]
            fn read(arg: Arg) -> Result<$value> {
                Ok(arg.word as $value)
            }
        }
    )*};
}
signed!(Int as i32, Aint as isize, Offset as i64);

pub type Rank = Int;
pub type Stride = Aint;
pub type Displacement = Aint;
pub type Bytes = Aint;

macro_rules! not_negative {
    ($($kind:ident else $class:expr),*) => {$(
        kinds!($kind);

        impl Input for $kind {
            type Value = usize;

            #[inline(always)]
            fn read(arg: Arg) -> Result<usize> {
                usize::try_from(arg.word).map_err(|_| arg.invalid($class, "must not be negative"))
            }
        }
    )*};
}
not_negative!(Size else Class::Arg, Count else Class::Count);

pub type Index = Size;
pub type BigCount = Count;

/// An integer result. `None`, like a value too large for its destination, is `MPI_UNDEFINED`.
pub trait Number {
    fn widen(self) -> Option<Word>;
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Number for $number {
            #[inline(always)]
            fn widen(self) -> Option<Word> {
                Word::try_from(self).ok()
            }
        }
    )*};
}
numbers!(i32, u32, i64, isize, usize);

impl<T: Number> Number for Option<T> {
    fn widen(self) -> Option<Word> {
        self?.widen()
    }
}

macro_rules! number_outputs {
    ($($kind:ident),*) => {$(
        impl<T: $crate::kinds::Number> Output<T> for $kind {
            #[inline(always)]
            fn word(destination: Arg, value: T) -> Result<Word> {
                let word = value.widen().filter(|&word| destination.fits(word));
                Ok(word.unwrap_or(destination.abi().value(UNDEFINED)))
            }
        }
    )*};
}
number_outputs!(Int, Aint, Offset, Size, Count);

impl Input for Flag {
    type Value = bool;

    fn read(arg: Arg) -> Result<bool> {
        Ok(arg.word != 0)
    }
}

impl Output<bool> for Flag {
    #[inline(always)]
    fn word(_: Arg, value: bool) -> Result<Word> {
        Ok(value.into())
    }
}

pub type Topology = Combiner;

impl Output<Constant> for Combiner {
    fn word(destination: Arg, value: Constant) -> Result<Word> {
        Ok(destination.abi().value(value))
    }
}
