//! The buffers of collectives. Each is checked only when asked for, because the standard lets
//! the arguments that a rank does not need hold anything.

use std::ptr;

use trunkline::raw::{self, Blocks, Buffer, Class, Result};

use super::{Count, Datatype, Displacement, Elements, Outgoing, base, committed, read_elements};
use crate::abi::constants::{IN_PLACE, PROC_NULL, ROOT};
use crate::argument::{Arg, Array, Input};

kinds!(Root);

impl Input for Root {
    type Value = raw::Root;

    #[inline(always)]
    fn read(arg: Arg) -> Result<raw::Root> {
        match arg.word {
            rank @ 0.. => Ok(raw::Root::Rank(rank as u32)),
            _ if arg.is(ROOT) => Ok(raw::Root::Here),
            _ if arg.is(PROC_NULL) => Ok(raw::Root::Beside),
            _ => Err(arg.invalid(Class::Root, "must be a rank, MPI_ROOT or MPI_PROC_NULL")),
        }
    }
}

/// Arguments that describe one block for each rank.
pub trait PerRank: Copy {
    fn is_in_place(self) -> bool;

    fn blocks(self, ranks: usize) -> Result<Blocks>;

    /// What stands for the blocks on a rank that ignores them.
    fn ignored() -> Blocks;
}

/// A buffer, a count and a datatype.
#[derive(Clone, Copy)]
pub struct Block {
    address: Arg,
    count: Arg,
    datatype: Arg,
}

pub type SendBlock = Block;
pub type RecvBlock = Block;

impl Block {
    #[inline(always)]
    pub fn read(address: Arg, count: Arg, datatype: Arg) -> Result<Self> {
        Ok(Self {
            address,
            count,
            datatype,
        })
    }

    #[inline(always)]
    pub fn elements(self) -> Result<Elements> {
        read_elements(self.address, self.count, self.datatype)
    }

    #[inline(always)]
    pub fn buffer(self) -> Result<Buffer> {
        Outgoing::read(self.address, self.count, self.datatype)
    }

    #[inline(always)]
    pub fn unless_in_place(self) -> Result<Option<Buffer>> {
        if self.is_in_place() {
            Ok(None)
        } else {
            self.buffer().map(Some)
        }
    }
}

impl PerRank for Block {
    #[inline(always)]
    fn is_in_place(self) -> bool {
        self.address.is(IN_PLACE)
    }

    #[inline(always)]
    fn blocks(self, ranks: usize) -> Result<Blocks> {
        if ranks == 0 {
            return Ok(Self::ignored());
        }
        let Elements {
            base,
            count,
            datatype,
        } = self.elements()?;
        Ok(Blocks::uniform(base, count, datatype))
    }

    #[inline(always)]
    fn ignored() -> Blocks {
        Blocks::bytes(ptr::null_mut(), 0)
    }
}

/// The blocks of a `v` call or, if `TYPED`, of a `w` call, which has an array of datatypes and
/// counts its displacements in bytes.
#[derive(Clone, Copy)]
pub struct Varied<const TYPED: bool> {
    address: Arg,
    counts: Arg,
    displacements: Arg,
    datatypes: Arg,
}

pub type SendBlocks = Varied<false>;
pub type RecvBlocks = Varied<false>;
pub type SendTyped = Varied<true>;
pub type RecvTyped = Varied<true>;
pub type SendNeighbors = Varied<true>;
pub type RecvNeighbors = Varied<true>;

impl<const TYPED: bool> Varied<TYPED> {
    pub fn read(address: Arg, counts: Arg, displacements: Arg, datatypes: Arg) -> Result<Self> {
        Ok(Self {
            address,
            counts,
            displacements,
            datatypes,
        })
    }

    fn block(self, rank: usize) -> Result<Buffer> {
        let count = Array::<Count>::new(self.counts).slot(rank).get()?;
        if count == 0 {
            return Ok(Buffer::empty());
        }
        let mut offset = Array::<Displacement>::new(self.displacements)
            .slot(rank)
            .get()?;
        let datatype = match TYPED {
            true => committed(
                Array::<Datatype>::new(self.datatypes)
                    .slot(rank)
                    .current()?,
            )?,
            false => committed(self.datatypes)?,
        };
        if !TYPED {
            offset = offset.wrapping_mul(datatype.extent());
        }
        // With `MPI_BOTTOM`, the displacement may be what makes the address.
        let start = match self.address.word {
            0 if offset != 0 => ptr::null_mut(),
            _ => base(self.address, count, datatype)?,
        };
        Ok(Buffer::typed(
            start.wrapping_offset(offset),
            count,
            datatype,
        ))
    }
}

impl<const TYPED: bool> PerRank for Varied<TYPED> {
    fn is_in_place(self) -> bool {
        self.address.is(IN_PLACE)
    }

    fn blocks(self, ranks: usize) -> Result<Blocks> {
        if ranks > 0 {
            self.counts.require_address()?;
            self.displacements.require_address()?;
            self.datatypes.require_address()?;
        }
        (0..ranks)
            .map(|rank| self.block(rank))
            .collect::<Result<_>>()
            .map(Blocks::Listed)
    }

    fn ignored() -> Blocks {
        Blocks::Listed(Vec::new())
    }
}

/// The buffers, count (or array of counts) and datatype of a reduction.
#[derive(Clone, Copy)]
pub struct Operands {
    pub input: Arg,
    pub output: Arg,
    pub count: Arg,
    pub datatype: Arg,
}

pub type ScatteredOperands = Operands;

impl Operands {
    #[inline(always)]
    pub fn read(input: Arg, output: Arg, count: Arg, datatype: Arg) -> Result<Self> {
        Ok(Self {
            input,
            output,
            count,
            datatype,
        })
    }

    /// Checks the buffers of a rank that gives `gives` elements and gets `gets`.
    #[inline(always)]
    pub fn resolve(self, op: &raw::Op, gives: usize, gets: usize) -> Result<raw::Operands> {
        let datatype = committed(self.datatype)?;
        let output = base(self.output, gets, datatype)?;
        let input = match self.input.is(IN_PLACE) && (gets > 0 || self.output.word != 0) {
            true => output,
            false => base(self.input, gives, datatype)?,
        };
        Ok(raw::Operands {
            input,
            output,
            count: gives,
            reducer: op.reducer(datatype)?,
        })
    }
}
