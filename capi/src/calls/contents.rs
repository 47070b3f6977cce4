//! A datatype's constructor, spelled as the arrays of `MPI_Type_get_contents`.

use trunkline::raw::datatype::{Constructor, Datatype, Distribution, Order};
use trunkline::raw::{Class, Error, Result};

use crate::abi::constants::*;
use crate::abi::{Abi, Constant};
use crate::argument::{Array, Call};
use crate::kinds::{self, Aint, BigCount, Int};

/// The arguments of a constructor, sorted by their C type.
struct Contents<'a> {
    abi: Abi,
    /// A large-count constructor's counts and addresses are all `large_counts`.
    large: bool,
    combiner: Constant,
    integers: Vec<isize>,
    addresses: Vec<isize>,
    large_counts: Vec<isize>,
    datatypes: &'a [Datatype],
}

impl<'a> Contents<'a> {
    fn of(abi: Abi, datatype: &'a Datatype) -> Self {
        let mut contents = Self {
            abi,
            large: datatype.is_large(),
            combiner: COMBINER_NAMED,
            integers: Vec::new(),
            addresses: Vec::new(),
            large_counts: Vec::new(),
            datatypes: &[],
        };
        if let Some((constructor, datatypes)) = datatype.contents() {
            contents.datatypes = datatypes;
            contents.combiner = contents.describe(constructor);
        }
        contents
    }

    fn integers(&mut self, values: impl IntoIterator<Item = usize>) {
        self.integers
            .extend(values.into_iter().map(|value| value as isize));
    }

    fn constant(&mut self, constant: Constant) {
        self.integers.push(self.abi.value(constant) as isize);
    }

    fn optional(&mut self, value: Option<usize>, otherwise: Constant) {
        match value {
            Some(value) => self.integers([value]),
            None => self.constant(otherwise),
        }
    }

    fn counts(&mut self, values: impl IntoIterator<Item = usize>) {
        self.offsets(false, values.into_iter().map(|value| value as isize));
    }

    fn offsets(&mut self, in_bytes: bool, values: impl IntoIterator<Item = isize>) {
        match (self.large, in_bytes) {
            (true, _) => self.large_counts.extend(values),
            (false, true) => self.addresses.extend(values),
            (false, false) => self.integers.extend(values),
        }
    }

    fn strided(&mut self, count: usize, length: usize, stride: isize, in_bytes: bool) {
        self.counts([count, length]);
        self.offsets(in_bytes, [stride]);
    }

    fn blocks(&mut self, blocks: &[(usize, isize)], in_bytes: bool) {
        self.counts([blocks.len()]);
        self.counts(blocks.iter().map(|block| block.0));
        self.offsets(in_bytes, blocks.iter().map(|block| block.1));
    }

    fn equal_blocks(&mut self, length: usize, displacements: &[isize], in_bytes: bool) {
        self.counts([displacements.len(), length]);
        self.offsets(in_bytes, displacements.iter().copied());
    }

    fn order(&mut self, order: Order) {
        self.constant(if order == Order::C {
            ORDER_C
        } else {
            ORDER_FORTRAN
        });
    }

    fn precision_and_range(&mut self, precision: Option<u32>, range: Option<u32>) {
        for value in [precision, range] {
            self.optional(value.map(|value| value as usize), UNDEFINED);
        }
    }

    /// Adds the arguments of `constructor`, and returns its combiner.
    fn describe(&mut self, constructor: &Constructor) -> Constant {
        use Constructor::*;
        match *constructor {
            Dup => COMBINER_DUP,
            Contiguous { count } => {
                self.counts([count]);
                COMBINER_CONTIGUOUS
            }
            Vector {
                count,
                length,
                stride,
            } => {
                self.strided(count, length, stride, false);
                COMBINER_VECTOR
            }
            Hvector {
                count,
                length,
                stride,
            } => {
                self.strided(count, length, stride, true);
                COMBINER_HVECTOR
            }
            Indexed { ref blocks } => {
                self.blocks(blocks, false);
                COMBINER_INDEXED
            }
            Hindexed { ref blocks } => {
                self.blocks(blocks, true);
                COMBINER_HINDEXED
            }
            Struct { ref blocks } => {
                self.blocks(blocks, true);
                COMBINER_STRUCT
            }
            IndexedBlock {
                length,
                ref displacements,
            } => {
                self.equal_blocks(length, displacements, false);
                COMBINER_INDEXED_BLOCK
            }
            HindexedBlock {
                length,
                ref displacements,
            } => {
                self.equal_blocks(length, displacements, true);
                COMBINER_HINDEXED_BLOCK
            }
            Subarray { ref slices, order } => {
                self.integers([slices.len()]);
                self.counts(slices.iter().map(|slice| slice.size));
                self.counts(slices.iter().map(|slice| slice.subsize));
                self.counts(slices.iter().map(|slice| slice.start));
                self.order(order);
                COMBINER_SUBARRAY
            }
            Darray {
                rank,
                ref partitions,
                order,
            } => {
                let grid = partitions.iter().map(|partition| partition.processes);
                self.integers([grid.clone().product(), rank, partitions.len()]);
                self.counts(partitions.iter().map(|partition| partition.size));
                for partition in partitions {
                    self.constant(match partition.distribution {
                        Distribution::Block => DISTRIBUTE_BLOCK,
                        Distribution::Cyclic => DISTRIBUTE_CYCLIC,
                        Distribution::None => DISTRIBUTE_NONE,
                    });
                }
                for partition in partitions {
                    self.optional(partition.block, DISTRIBUTE_DFLT_DARG);
                }
                self.integers(grid);
                self.order(order);
                COMBINER_DARRAY
            }
            Resized { lower, extent } => {
                self.offsets(true, [lower, extent]);
                COMBINER_RESIZED
            }
            F90Integer { range } => {
                self.integers([range as usize]);
                COMBINER_F90_INTEGER
            }
            F90Real { precision, range } => {
                self.precision_and_range(precision, range);
                COMBINER_F90_REAL
            }
            F90Complex { precision, range } => {
                self.precision_and_range(precision, range);
                COMBINER_F90_COMPLEX
            }
        }
    }

    fn lengths(&self) -> [usize; 4] {
        [
            self.integers.len(),
            self.addresses.len(),
            self.large_counts.len(),
            self.datatypes.len(),
        ]
    }

    /// Stores all but the large counts in arrays of the given `capacities`.
    fn store(
        &self,
        capacities: [usize; 4],
        integers: Array<Int>,
        addresses: Array<Aint>,
        datatypes: Array<kinds::Datatype>,
    ) -> Result<()> {
        if self.combiner == COMBINER_NAMED {
            return Err(Error::new(
                Class::Type,
                "argument 'datatype' is predefined, and so has no contents",
            ));
        }
        let lengths = self.lengths();
        if lengths
            .iter()
            .zip(capacities)
            .any(|(length, capacity)| *length > capacity)
        {
            let advice = "size the arrays by MPI_Type_get_envelope";
            let complaint = format!(
                "the 'max_' arguments allow {capacities:?} values of {lengths:?}; {advice}"
            );
            return Err(Error::new(Class::Arg, complaint));
        }
        integers.write(lengths[0], self.integers.iter().copied())?;
        addresses.write(lengths[1], self.addresses.iter().copied())?;
        datatypes.write(lengths[3], self.datatypes.iter().cloned())
    }
}

fn without_large_counts(abi: Abi, datatype: &Datatype) -> Result<Contents<'_>> {
    let contents = Contents::of(abi, datatype);
    if contents.large_counts.is_empty() {
        return Ok(contents);
    }
    let complaint = "argument 'datatype' was made with large counts; use this call's _c variant";
    Err(Error::new(Class::Type, complaint))
}

pub fn envelope(call: Call, datatype: &Datatype) -> Result<(usize, usize, usize, Constant)> {
    let contents = without_large_counts(call.abi, datatype)?;
    let [integers, addresses, _, datatypes] = contents.lengths();
    Ok((integers, addresses, datatypes, contents.combiner))
}

pub fn large_envelope(call: Call, datatype: &Datatype) -> (usize, usize, usize, usize, Constant) {
    let contents = Contents::of(call.abi, datatype);
    let [integers, addresses, large_counts, datatypes] = contents.lengths();
    (
        integers,
        addresses,
        large_counts,
        datatypes,
        contents.combiner,
    )
}

#[allow(clippy::too_many_arguments, reason = "they are the standard's")]
pub fn get(
    call: Call,
    datatype: &Datatype,
    max_integers: usize,
    max_addresses: usize,
    max_datatypes: usize,
    integers: Array<Int>,
    addresses: Array<Aint>,
    datatypes: Array<kinds::Datatype>,
) -> Result<()> {
    let capacities = [max_integers, max_addresses, 0, max_datatypes];
    without_large_counts(call.abi, datatype)?.store(capacities, integers, addresses, datatypes)
}

#[allow(clippy::too_many_arguments, reason = "they are the standard's")]
pub fn get_large(
    call: Call,
    datatype: &Datatype,
    max_integers: usize,
    max_addresses: usize,
    max_large_counts: usize,
    max_datatypes: usize,
    integers: Array<Int>,
    addresses: Array<Aint>,
    large_counts: Array<BigCount>,
    datatypes: Array<kinds::Datatype>,
) -> Result<()> {
    let contents = Contents::of(call.abi, datatype);
    let capacities = [max_integers, max_addresses, max_large_counts, max_datatypes];
    contents.store(capacities, integers, addresses, datatypes)?;
    large_counts.write(max_large_counts, contents.large_counts)
}
