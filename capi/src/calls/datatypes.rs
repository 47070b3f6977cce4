//! Building datatypes and asking about them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use trunkline::raw::datatype::{
    Constructor, Datatype, Distribution, Order, Partition, Predefined, Slice, TypeClass,
};
use trunkline::raw::{Class, Error, Result};

use crate::abi::Word;
use crate::abi::constants::*;
use crate::argument::{Arg, Call, Slot};
use crate::handles::lock;
use crate::kinds::{self, Null};

pub fn derive(call: Call, old: &Datatype, constructor: Constructor) -> Result<Datatype> {
    Ok(old.derive_as(constructor, call.large)?)
}

fn zip(lengths: Vec<usize>, displacements: Vec<isize>) -> Vec<(usize, isize)> {
    lengths.into_iter().zip(displacements).collect()
}

/// If `BYTES`, this is `MPI_Type_create_hindexed`.
pub fn indexed<const BYTES: bool>(
    call: Call,
    lengths: Vec<usize>,
    displacements: Vec<isize>,
    old: &Datatype,
) -> Result<Datatype> {
    let blocks = zip(lengths, displacements);
    match BYTES {
        false => derive(call, old, Constructor::Indexed { blocks }),
        true => derive(call, old, Constructor::Hindexed { blocks }),
    }
}

pub fn structure(
    call: Call,
    lengths: Vec<usize>,
    displacements: Vec<isize>,
    types: Vec<&Datatype>,
) -> Result<Datatype> {
    let blocks = zip(lengths, displacements);
    let types = types.into_iter().cloned().collect();
    Ok(Datatype::new(
        Constructor::Struct { blocks },
        types,
        call.large,
    )?)
}

pub fn subarray(
    call: Call,
    sizes: Vec<usize>,
    subsizes: Vec<usize>,
    starts: Vec<usize>,
    order: Order,
    old: &Datatype,
) -> Result<Datatype> {
    let slice = |at: usize| Slice {
        size: sizes[at],
        subsize: subsizes[at],
        start: starts[at],
    };
    let slices = (0..sizes.len()).map(slice).collect();
    derive(call, old, Constructor::Subarray { slices, order })
}

#[allow(clippy::too_many_arguments, reason = "they are the standard's")]
pub fn darray(
    call: Call,
    size: usize,
    rank: usize,
    sizes: Vec<usize>,
    distributions: Vec<Distribution>,
    blocks: Vec<i32>,
    grid: Vec<usize>,
    order: Order,
    old: &Datatype,
) -> Result<Datatype> {
    if grid
        .iter()
        .try_fold(1usize, |product, &each| product.checked_mul(each))
        != Some(size)
    {
        let complaint = format!("argument 'size' is {size}, but the process grid is {grid:?}");
        return Err(Error::new(Class::Arg, complaint));
    }
    let default = call.abi.value(DISTRIBUTE_DFLT_DARG);
    let partition = |at: usize| Partition {
        size: sizes[at],
        distribution: distributions[at],
        block: (Word::from(blocks[at]) != default).then(|| blocks[at].max(0) as usize),
        processes: grid[at],
    };
    let partitions = (0..sizes.len()).map(partition).collect();
    let constructor = Constructor::Darray {
        rank,
        partitions,
        order,
    };
    derive(call, old, constructor)
}

/// Equal arguments must give equal handles, which are never freed.
fn fortran_kind(constructor: Constructor, new: Slot<kinds::Datatype>) -> Result<()> {
    static MADE: Mutex<BTreeMap<String, Datatype>> = Mutex::new(BTreeMap::new());
    let (mut made, arguments) = (lock(&MADE), format!("{constructor:?}"));
    if let Some(datatype) = made.get(&arguments) {
        return new.set(datatype.clone());
    }
    let datatype = Datatype::new(constructor, Vec::new(), false)?;
    made.insert(arguments, datatype.clone());
    new.set(datatype)
}

pub fn f90_integer(range: i32, new: Slot<kinds::Datatype>) -> Result<()> {
    let range = range.max(0) as u32;
    fortran_kind(Constructor::F90Integer { range }, new)
}

pub fn f90_real(precision: i32, range: i32, new: Slot<kinds::Datatype>) -> Result<()> {
    let [precision, range] = [precision, range].map(|value| u32::try_from(value).ok());
    fortran_kind(Constructor::F90Real { precision, range }, new)
}

pub fn f90_complex(precision: i32, range: i32, new: Slot<kinds::Datatype>) -> Result<()> {
    let [precision, range] = [precision, range].map(|value| u32::try_from(value).ok());
    fortran_kind(Constructor::F90Complex { precision, range }, new)
}

pub fn free(datatype: Slot<kinds::Datatype>) -> Result<()> {
    let (handle, object) = (datatype.current()?, datatype.get()?);
    if object.as_predefined().is_some() || kinds::is_fortran_kind(object) {
        return Err(handle.refuse(Class::Type, "is predefined, and so cannot be freed"));
    }
    kinds::free_datatype(handle)?;
    datatype.set(Null)
}

pub fn extent(datatype: &Datatype) -> (isize, isize) {
    (datatype.lower_bound(), datatype.extent())
}

pub fn true_extent(datatype: &Datatype) -> (isize, isize) {
    (datatype.true_lower_bound(), datatype.true_extent())
}

pub fn upper_bound(datatype: &Datatype) -> isize {
    datatype.lower_bound() + datatype.extent()
}

pub fn value_index(value: &Datatype, index: &Datatype, pair: Slot<kinds::Datatype>) -> Result<()> {
    let named = value.as_predefined().zip(index.as_predefined());
    match named.and_then(|(value, index)| Predefined::pair_of(value, index)) {
        Some(named) => pair.set(Datatype::from(named)),
        None => pair.set(Null),
    }
}

pub fn match_size(class: TypeClass, size: usize) -> Result<Datatype> {
    let named = Predefined::matching_size(class, size).map(Datatype::from);
    let complaint = || format!("argument 'size' is {size}, but no {class:?} type has that size");
    named.ok_or_else(|| Error::new(Class::Arg, complaint()))
}

pub fn address(location: Arg) -> isize {
    location.word as isize
}
