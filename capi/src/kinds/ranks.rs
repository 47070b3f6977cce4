//! Ranks and tags, whose special values differ between the ABIs.

use trunkline::raw::{self, Class, Result};

use super::{Int, Rank};
use crate::abi::constants::*;
use crate::abi::{Abi, Word};
use crate::argument::{Arg, Array, Input, Kind, Output};

kinds!(Dest, Source, Tag, RecvTag, Color);

impl Input for Dest {
    type Value = i32;

    #[inline(always)]
    fn read(arg: Arg) -> Result<i32> {
        match arg.word {
            rank @ 0.. => Ok(rank as i32),
            _ if arg.is(PROC_NULL) => Ok(raw::PROC_NULL),
            _ => Err(arg.invalid(Class::Rank, "must be a rank or MPI_PROC_NULL")),
        }
    }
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

impl Input for Source {
    type Value = i32;

    #[inline(always)]
    fn read(arg: Arg) -> Result<i32> {
        match arg.word {
            rank @ 0.. => Ok(rank as i32),
            _ if arg.is(ANY_SOURCE) => Ok(raw::ANY_SOURCE),
            _ if arg.is(PROC_NULL) => Ok(raw::PROC_NULL),
            _ => Err(arg.invalid(
                Class::Rank,
                "must be a rank, MPI_ANY_SOURCE or MPI_PROC_NULL",
            )),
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

impl Input for Tag {
    type Value = i32;

    #[inline(always)]
    fn read(arg: Arg) -> Result<i32> {
        match arg.word {
            tag @ 0.. => Ok(tag as i32),
            _ => Err(arg.invalid(Class::Tag, "must not be negative")),
        }
    }
}

impl Input for RecvTag {
    type Value = i32;

    #[inline(always)]
    fn read(arg: Arg) -> Result<i32> {
        match arg.word {
            tag @ 0.. => Ok(tag as i32),
            _ if arg.is(ANY_TAG) => Ok(raw::ANY_TAG),
            _ => Err(arg.invalid(Class::Tag, "the only negative tag is MPI_ANY_TAG")),
        }
    }
}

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
