//! The constructors of derived types, as data. [`Datatype::new`](crate::Datatype::new) applies one
//! to the old types' maps, and keeps it for `MPI_Type_get_contents`.

use serde::{Deserialize, Serialize};

use crate::array::{self, Order, Partition, Slice};
use crate::typemap::TypeMap;
use crate::{Error, Predefined, Result};

/// A constructor with its arguments, apart from the types that it is applied to.
///
/// Strides and displacements count bytes in `Struct` and the variants that start with `H`, and
/// extents of the old type in the others.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are the standard's arguments")]
pub enum Constructor {
    /// `MPI_Type_dup`.
    Dup,
    /// `MPI_Type_contiguous`.
    Contiguous { count: usize },
    /// `MPI_Type_vector`.
    Vector {
        count: usize,
        length: usize,
        stride: isize,
    },
    /// `MPI_Type_create_hvector`.
    Hvector {
        count: usize,
        length: usize,
        stride: isize,
    },
    /// `MPI_Type_indexed`: the length and displacement of each block.
    Indexed { blocks: Vec<(usize, isize)> },
    /// `MPI_Type_create_hindexed`: the length and displacement of each block.
    Hindexed { blocks: Vec<(usize, isize)> },
    /// `MPI_Type_create_indexed_block`.
    IndexedBlock {
        length: usize,
        displacements: Vec<isize>,
    },
    /// `MPI_Type_create_hindexed_block`.
    HindexedBlock {
        length: usize,
        displacements: Vec<isize>,
    },
    /// `MPI_Type_create_struct`: the length and displacement of each block.
    Struct { blocks: Vec<(usize, isize)> },
    /// `MPI_Type_create_subarray`.
    Subarray { slices: Vec<Slice>, order: Order },
    /// `MPI_Type_create_darray`.
    Darray {
        rank: usize,
        partitions: Vec<Partition>,
        order: Order,
    },
    /// `MPI_Type_create_resized`.
    Resized { lower: isize, extent: isize },
    /// `MPI_Type_create_f90_integer`.
    F90Integer { range: u32 },
    /// `MPI_Type_create_f90_real`.
    F90Real {
        precision: Option<u32>,
        range: Option<u32>,
    },
    /// `MPI_Type_create_f90_complex`.
    F90Complex {
        precision: Option<u32>,
        range: Option<u32>,
    },
}

impl Constructor {
    /// Whether this names a Fortran 90 kind. Such types count as predefined.
    pub fn is_f90(&self) -> bool {
        matches!(
            self,
            Self::F90Integer { .. } | Self::F90Real { .. } | Self::F90Complex { .. }
        )
    }

    /// Whether its strides and displacements count bytes, rather than extents of the old type.
    pub fn counts_bytes(&self) -> bool {
        use Constructor::*;
        matches!(
            self,
            Hvector { .. } | Hindexed { .. } | HindexedBlock { .. } | Struct { .. }
        )
    }

    /// How much this adds to the nesting depth.
    pub(crate) fn levels(&self) -> usize {
        match self {
            Self::Subarray { slices, .. } => slices.len(),
            Self::Darray { partitions, .. } => partitions.len(),
            _ => 1,
        }
    }

    /// The map that a constructor of one old type makes of that type's.
    pub(crate) fn apply(&self, old: TypeMap) -> Result<TypeMap> {
        use Constructor::*;
        let bytes = |displacement: isize| match self.counts_bytes() {
            true => Ok(displacement),
            false => old.extents(displacement as i128),
        };
        let block = |length, at| old.block(bytes(at)?, length);
        match self {
            &Contiguous { count } => old.block(0, count),
            &Vector {
                count,
                length,
                stride,
            }
            | &Hvector {
                count,
                length,
                stride,
            } => old.block(0, length)?.strided(0, count, bytes(stride)?),
            Indexed { blocks } | Hindexed { blocks } => {
                TypeMap::join(blocks.iter().map(|&(length, at)| block(length, at)))
            }
            IndexedBlock {
                length,
                displacements,
            }
            | HindexedBlock {
                length,
                displacements,
            } => TypeMap::join(displacements.iter().map(|&at| block(*length, at))),
            Subarray { slices, order } => array::subarray(old, slices, *order),
            Darray {
                rank,
                partitions,
                order,
            } => array::darray(old, *rank, partitions, *order),
            &Resized { lower, extent } => old.resized(lower, extent),
            _ => Ok(old),
        }
    }

    /// The type that gfortran's `selected_int_kind` or `selected_real_kind` picks.
    pub(crate) fn f90_kind(&self) -> Result<Predefined> {
        use Predefined::*;
        const INTEGERS: [(u32, Predefined); 5] = [
            (2, Integer1),
            (4, Integer2),
            (9, Integer4),
            (18, Integer8),
            (38, Integer16),
        ];
        const FLOATS: [(u32, u32, Predefined, Predefined); 4] = [
            (6, 37, Real4, Complex8),
            (15, 307, Real8, Complex16),
            (18, 4931, LongDouble, CLongDoubleComplex),
            (33, 4931, Real16, Complex32),
        ];
        let float = |precision: Option<u32>, range: Option<u32>| {
            precision.or(range)?;
            let mut kinds = FLOATS.into_iter();
            kinds.find(|kind| precision <= Some(kind.0) && range <= Some(kind.1))
        };
        let kind = match *self {
            Self::F90Integer { range } => INTEGERS
                .iter()
                .find(|kind| range <= kind.0)
                .map(|kind| kind.1),
            Self::F90Real { precision, range } => float(precision, range).map(|kind| kind.2),
            Self::F90Complex { precision, range } => float(precision, range).map(|kind| kind.3),
            _ => None,
        };
        kind.ok_or_else(|| Error::Argument(format!("no Fortran kind satisfies {self:?}")))
    }
}
