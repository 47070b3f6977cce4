//! A datatype's constructor, spelled as the arrays of `MPI_Type_get_contents`.

use trunkline::raw::datatype::Constructor::{self, *};
use trunkline::raw::datatype::{Datatype, Distribution, Order};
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
            integers: Vec::new(),
            addresses: Vec::new(),
            large_counts: Vec::new(),
            datatypes: &[],
        };
        if let Some((constructor, datatypes)) = datatype.contents() {
            contents.datatypes = datatypes;
            contents.describe(constructor);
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

    fn order(&mut self, order: Order) {
        self.constant(if order == Order::C {
            ORDER_C
        } else {
            ORDER_FORTRAN
        });
    }

    /// Adds the arguments of `constructor`.
    fn describe(&mut self, constructor: &Constructor) {
        let in_bytes = constructor.counts_bytes();
        match *constructor {
            Dup => {}
            Contiguous { count } => self.counts([count]),
            Vector {
                count,
                length,
                stride,
            }
            | Hvector {
                count,
                length,
                stride,
            } => {
                self.counts([count, length]);
                self.offsets(in_bytes, [stride]);
            }
            Indexed { ref blocks } | Hindexed { ref blocks } | Struct { ref blocks } => {
                self.counts([blocks.len()]);
                self.counts(blocks.iter().map(|block| block.0));
                self.offsets(in_bytes, blocks.iter().map(|block| block.1));
            }
            IndexedBlock {
                length,
                ref displacements,
            }
            | HindexedBlock {
                length,
                ref displacements,
            } => {
                self.counts([displacements.len(), length]);
                self.offsets(in_bytes, displacements.iter().copied());
            }
            Subarray { ref slices, order } => {
                self.integers([slices.len()]);
                self.counts(slices.iter().map(|slice| slice.size));
                self.counts(slices.iter().map(|slice| slice.subsize));
                self.counts(slices.iter().map(|slice| slice.start));
                self.order(order);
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
            }
            Resized { lower, extent } => self.offsets(true, [lower, extent]),
            F90Integer { range } => self.integers([range as usize]),
            F90Real { precision, range } | F90Complex { precision, range } => {
                for value in [precision, range] {
                    self.optional(value.map(|value| value as usize), UNDEFINED);
                }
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
}

fn combiner(datatype: &Datatype) -> Constant {
    let Some((constructor, _)) = datatype.contents() else {
        return COMBINER_NAMED;
    };
    match constructor {
        Dup => COMBINER_DUP,
        Contiguous { .. } => COMBINER_CONTIGUOUS,
        Vector { .. } => COMBINER_VECTOR,
        Hvector { .. } => COMBINER_HVECTOR,
        Indexed { .. } => COMBINER_INDEXED,
        Hindexed { .. } => COMBINER_HINDEXED,
        IndexedBlock { .. } => COMBINER_INDEXED_BLOCK,
        HindexedBlock { .. } => COMBINER_HINDEXED_BLOCK,
        Struct { .. } => COMBINER_STRUCT,
        Subarray { .. } => COMBINER_SUBARRAY,
        Darray { .. } => COMBINER_DARRAY,
        Resized { .. } => COMBINER_RESIZED,
        F90Integer { .. } => COMBINER_F90_INTEGER,
        F90Real { .. } => COMBINER_F90_REAL,
        F90Complex { .. } => COMBINER_F90_COMPLEX,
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
    let [integers, addresses, _, datatypes] = without_large_counts(call.abi, datatype)?.lengths();
    Ok((integers, addresses, datatypes, combiner(datatype)))
}

pub fn large_envelope(call: Call, datatype: &Datatype) -> (usize, usize, usize, usize, Constant) {
    let [integers, addresses, counts, datatypes] = Contents::of(call.abi, datatype).lengths();
    (integers, addresses, counts, datatypes, combiner(datatype))
}

/// `capacities` are those of the four arrays. Only the `_c` variant has `large_counts`.
pub fn get(
    call: Call,
    datatype: &Datatype,
    capacities: [usize; 4],
    integers: Array<Int>,
    addresses: Array<Aint>,
    large_counts: Option<Array<BigCount>>,
    datatypes: Array<kinds::Datatype>,
) -> Result<()> {
    let contents = match large_counts {
        Some(_) => Contents::of(call.abi, datatype),
        None => without_large_counts(call.abi, datatype)?,
    };
    if datatype.as_predefined().is_some() {
        let complaint = "argument 'datatype' is predefined, and so has no contents";
        return Err(Error::new(Class::Type, complaint));
    }
    let lengths = contents.lengths();
    if (0..lengths.len()).any(|array| lengths[array] > capacities[array]) {
        let advice = "size the arrays by MPI_Type_get_envelope";
        let complaint =
            format!("the 'max_' arguments allow {capacities:?} values of {lengths:?}; {advice}");
        return Err(Error::new(Class::Arg, complaint));
    }
    integers.write(lengths[0], contents.integers)?;
    addresses.write(lengths[1], contents.addresses)?;
    datatypes.write(lengths[3], contents.datatypes.iter().cloned())?;
    large_counts.map_or(Ok(()), |all| all.write(lengths[2], contents.large_counts))
}
