//! Ranks and tags, whose special values differ between the ABIs.

use trunkline::raw::{self, Class, Result};

use super::{Int, Rank};
use crate::abi::constants::*;
use crate::abi::{Abi, Word};
use crate::argument::{Arg, Array, Input, Kind, Output};

/// Declares kinds whose values are not negative, except for the constants that are listed.
macro_rules! envelope_kinds {
    ($($kind:ident or [$($special:ident),*] else $class:ident $rule:literal;)*) => {$(
        kinds!($kind);

        impl Input for $kind {
            type Value = i32;

            #[inline(always)]
            fn read(arg: Arg) -> Result<i32> {
                match arg.word {
                    value @ 0.. => Ok(value as i32),
                    $(_ if arg.is($special) => Ok(raw::$special),)*
                    _ => Err(arg.invalid(Class::$class, $rule)),
                }
            }
        }
    )*};
}

envelope_kinds! {
    Dest or [PROC_NULL] else Rank "must be a rank or MPI_PROC_NULL";
    Source or [ANY_SOURCE, PROC_NULL] else Rank "must be a rank, MPI_ANY_SOURCE or MPI_PROC_NULL";
    Tag or [] else Tag "must not be negative";
    RecvTag or [ANY_TAG] else Tag "the only negative tag is MPI_ANY_TAG";
}

impl Output<i32> for Dest {
    fn word(destination: Arg, rank: i32) -> Result<Word> {
        Ok(c_rank(destination.abi(), rank).into())
    }
}

impl Output<Option<i32>> for Dest {
    fn word(destination: Arg, rank: Option<i32>) -> Result<Word> {
        match rank {
            Some(rank) => Self::word(destination, rank),
            None => Rank::word(destination, rank),
        }
    }
}

/// The value in `abi` of a rank of `raw`.
#[inline(always)]
pub fn c_rank(abi: Abi, rank: i32) -> i32 {
    match rank {
        0.. => rank,
        raw::ANY_SOURCE => abi.value(ANY_SOURCE) as i32,
        _ => abi.value(PROC_NULL) as i32,
    }
}

kinds!(Color);

impl Input for Color {
    type Value = Option<u32>;

    fn read(arg: Arg) -> Result<Option<u32>> {
        match arg.word {
            color @ 0.. => Ok(Some(color as u32)),
            _ if arg.is(UNDEFINED) => Ok(None),
            _ => Err(arg.invalid(Class::Arg, "the only negative color is MPI_UNDEFINED")),
        }
    }
}

/// The weights of a graph's edges, or `MPI_UNWEIGHTED`.
pub struct Weights(Arg);

pub type WeightsOut = Weights;

impl Kind for Weights {}

impl Input for Weights {
    type Value = Self;

    fn read(arg: Arg) -> Result<Self> {
        Ok(Self(arg))
    }
}

impl Weights {
    pub fn get(&self, edges: usize) -> Result<Option<Vec<i32>>> {
        if self.0.is(UNWEIGHTED) {
            return Ok(None);
        }
        self.array(edges)?.read(edges).map(Some)
    }

    pub fn set(&self, capacity: usize, weights: Option<&[i32]>) -> Result<()> {
        match weights {
            Some(weights) if !self.0.is(UNWEIGHTED) => self
                .array(capacity.min(weights.len()))?
                .write(capacity, weights.iter().copied()),
            _ => Ok(()),
        }
    }

    fn array(&self, edges: usize) -> Result<Array<Int>> {
        if edges > 0 && self.0.is(WEIGHTS_EMPTY) {
            return Err(self
                .0
                .refuse(Class::Arg, "is MPI_WEIGHTS_EMPTY, but there are edges"));
        }
        Ok(Array::new(self.0.pointing_to_ints()))
    }
}
