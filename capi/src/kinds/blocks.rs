//! The buffers of collectives. Each is checked only when asked for, because the standard lets
//! the arguments that a rank does not need hold anything.

use std::ptr;

use trunkline::raw::datatype::{Builtin, Predefined};
use trunkline::raw::{self, Blocks, Buffer, Class, Error, Result};

use super::{
    Count, Datatype, Displacement, Elements, Outgoing, TypeHold, base, committed, read_elements,
};
use crate::abi::constants::{DATATYPE_NULL, IN_PLACE, PROC_NULL, ROOT};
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

    /// The arguments that describe the block of `rank` alone.
    fn of_rank(self, rank: usize) -> Result<Block>;

    /// The arguments for the buffer, the counts and the datatypes.
    fn arguments(self) -> [Arg; 3];
}

/// The failure of a call that was to send from the very memory into which it receives. Only such
/// identical descriptions are refused: other libraries accept the rest, and programs rely on it.
#[inline(always)]
fn aliased(buffer: Arg) -> Error {
    let complaint = "is the same memory as the call's other buffer; use two buffers, or \
                     MPI_IN_PLACE if the call allows it";
    buffer.refuse(Class::Buffer, complaint)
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

    /// Refuses this block if it has data and is also the block of `rank` among `all`.
    #[inline(always)]
    pub fn require_distinct(self, all: impl PerRank, rank: usize) -> Result<()> {
        if self.is_in_place() || self.count.word == 0 {
            return Ok(());
        }
        let other = all.of_rank(rank)?;
        let words = |block: Self| block.arguments().map(|argument| argument.word);
        if words(self) != words(other) {
            return Ok(());
        }
        // MPICH finds the block by the type's size, and so misses those of a type with gaps.
        let datatype = committed(self.datatype)?;
        let is_first = self.address.word == all.arguments()[0].word;
        match datatype.size() > 0 && (is_first || datatype.is_contiguous()) {
            true => Err(aliased(self.address)),
            false => Ok(()),
        }
    }

    #[inline(always)]
    fn moved(mut self, bytes: isize) -> Self {
        self.address.word = self.address.word.wrapping_add(bytes as _);
        self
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

    #[inline(always)]
    fn of_rank(self, rank: usize) -> Result<Block> {
        let elements = (self.count.word as isize).wrapping_mul(rank as isize);
        if elements == 0 {
            return Ok(self);
        }
        Ok(self.moved(elements.wrapping_mul(committed(self.datatype)?.extent())))
    }

    #[inline(always)]
    fn arguments(self) -> [Arg; 3] {
        [self.address, self.count, self.datatype]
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

    #[inline(always)]
    fn displacement(self, rank: usize) -> Result<isize> {
        Array::<Displacement>::new(self.displacements)
            .slot(rank)
            .get()
    }

    /// The datatype of a rank's block, and its displacement in bytes.
    #[inline(always)]
    fn place(self, rank: usize) -> Result<(Arg, isize)> {
        let offset = self.displacement(rank)?;
        if TYPED {
            let datatype = Array::<Datatype>::new(self.datatypes).slot(rank);
            return Ok((datatype.current()?, offset));
        }
        let extent = committed(self.datatypes)?.extent();
        Ok((self.datatypes, offset.wrapping_mul(extent)))
    }

    /// The block of `count` elements, not zero, at `offset` bytes.
    #[inline(always)]
    fn block(self, count: usize, datatype: &raw::Datatype, offset: isize) -> Result<Buffer> {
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
        let mut blocks = Vec::with_capacity(ranks);
        // The one datatype of a `v` call need be valid only if some block has elements.
        let mut common = None;
        for rank in 0..ranks {
            let count = Array::<Count>::new(self.counts).slot(rank).get()?;
            blocks.push(if count == 0 {
                Buffer::empty()
            } else if TYPED {
                let (datatype, offset) = self.place(rank)?;
                self.block(count, committed(datatype)?, offset)?
            } else {
                let datatype = common.map_or_else(|| committed(self.datatypes), Ok)?;
                common = Some(datatype);
                let offset = self.displacement(rank)?.wrapping_mul(datatype.extent());
                self.block(count, datatype, offset)?
            });
        }
        Ok(Blocks::Listed(blocks))
    }

    fn ignored() -> Blocks {
        Blocks::Listed(Vec::new())
    }

    fn of_rank(self, rank: usize) -> Result<Block> {
        let count = Array::<Count>::new(self.counts).slot(rank).current()?;
        if count.word == 0 {
            return Block::read(self.address, count, self.datatypes);
        }
        let (datatype, offset) = self.place(rank)?;
        Ok(Block::read(self.address, count, datatype)?.moved(offset))
    }

    fn arguments(self) -> [Arg; 3] {
        [self.address, self.counts, self.datatypes]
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
        let (op, datatype) = match gives == 0 && gets == 0 && self.datatype.is(DATATYPE_NULL) {
            true => (Builtin::Sum.op(), Predefined::Int.datatype()),
            false => (op, committed(self.datatype)?),
        };
        let output = base(self.output, gets, datatype)?;
        let input = match self.input.is(IN_PLACE) && (gets > 0 || self.output.word != 0) {
            true => output,
            false => base(self.input, gives, datatype)?,
        };
        // Making the reducer in one place lets it be stored once, which small reductions notice.
        let needs_handle = op.as_builtin().is_none() && datatype.as_predefined().is_none();
        let holding = match needs_handle {
            true => Some(Self::hold_datatype(self.datatype, op)?),
            false => None,
        };
        Ok(raw::Operands {
            input,
            output,
            count: gives,
            reducer: holding.as_deref().unwrap_or(op).reducer(datatype)?,
        })
    }

    /// A program's function is given the datatype's handle, which must be valid until the end.
    #[cold]
    fn hold_datatype(datatype: Arg, op: &raw::Op) -> Result<Box<raw::Op>> {
        Ok(Box::new(op.keeping(TypeHold::new(datatype)?)))
    }

    /// Refuses one buffer as both the input and the output of `count` elements.
    #[inline(always)]
    pub fn require_distinct(self, count: usize) -> Result<()> {
        if self.input.word == self.output.word && count > 0 && committed(self.datatype)?.size() > 0
        {
            return Err(aliased(self.input));
        }
        Ok(())
    }

    /// For a rank that neither gives nor gets anything.
    #[cold]
    pub fn none() -> Result<raw::Operands> {
        Ok(raw::Operands {
            input: ptr::null_mut(),
            output: ptr::null_mut(),
            count: 0,
            reducer: raw::Op::SUM.reducer(Predefined::Int.datatype())?,
        })
    }
}
