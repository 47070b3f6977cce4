//! Datatype handles, and the constants that datatype constructors take.

use trunkline::raw::datatype::{self as raw, Predefined};
use trunkline::raw::{Class, Result};

use crate::abi::constants::*;
use crate::abi::{Abi, Constant, HandleType, Word};
use crate::argument::{Arg, Input, Output};
use crate::handles::Table;

handle_kind!(
    Datatype,
    raw::Datatype,
    DATATYPE_NULL,
    Class::Type,
    "datatype"
);

/// The derived datatypes. The tag of each is its handle.
pub static DATATYPES: Table<raw::Datatype> = Table::new();

/// The handle of each predefined datatype, in the order of [`Predefined::ALL`].
const HANDLES: [Constant; Predefined::ALL.len()] = {
    // The standard ABI lacks the first three, and the constants' table prefers synonyms of the rest.
    const OTHERS: &[Constant] = &[
        Constant::new("MPI_LB", [0x4c00_0010, 0, 4]),
        Constant::new("MPI_UB", [0x4c00_0011, 0, 3]),
        Constant::new("MPIX_C_FLOAT16", [0x4c00_0246, 0, 74]),
        LONG_LONG_INT,
        C_COMPLEX,
    ];
    let mut handles = [DATATYPE_NULL; Predefined::ALL.len()];
    let mut index = 0;
    while index < handles.len() {
        let name = Predefined::ALL[index].name();
        handles[index] = match named(DATATYPE_HANDLES, name) {
            Some(handle) => handle,
            None => named(OTHERS, name).expect("every predefined datatype has a handle"),
        };
        index += 1;
    }
    handles
};

/// The constant called `name`.
pub(super) const fn named(mut constants: &[Constant], name: &str) -> Option<Constant> {
    while let [first, rest @ ..] = constants {
        let (mut a, mut b) = (first.name.as_bytes(), name.as_bytes());
        while let ([x, a_rest @ ..], [y, b_rest @ ..]) = (a, b)
            && *x == *y
        {
            (a, b) = (a_rest, b_rest);
        }
        if a.is_empty() && b.is_empty() {
            return Some(*first);
        }
        constants = rest;
    }
    None
}

/// A byte that differs between all the predefined datatypes of one ABI.
#[inline(always)]
const fn key(abi: Abi, handle: Word) -> usize {
    match abi {
        // The pair types restart their numbering, but have the top bit set.
        Abi::Mpich => (handle | (handle >> 24 & 0x80)) as u8 as usize,
        _ => handle as u8 as usize,
    }
}

const fn by_key(abi: Abi) -> [(u32, Predefined); 256] {
    // No handle whose key is `k` equals the default entry there, whose low byte is not `k`.
    let mut table = [(0, Predefined::Byte); 256];
    table[0].0 = 1;
    let mut index = 0;
    while index < HANDLES.len() {
        let handle = abi.value(HANDLES[index]);
        if handle != 0 {
            table[key(abi, handle)] = (handle as u32, Predefined::ALL[index]);
        }
        index += 1;
    }
    table
}

/// The predefined datatype that `handle` names, if it names one.
#[inline(always)]
pub fn predefined(handle: Arg) -> Option<Predefined> {
    static BY_KEY: [[(u32, Predefined); 256]; Abi::COLUMNS.len()] = [
        by_key(Abi::Mpich),
        by_key(Abi::Standard),
        by_key(Abi::OpenMpi),
    ];
    let (expected, named) = BY_KEY[handle.abi().column()][key(handle.abi(), handle.word)];
    (handle.word == Word::from(expected)).then_some(named)
}

/// The handle of a predefined datatype, or of one that the program holds.
fn datatype_handle(abi: Abi, datatype: &raw::Datatype) -> Word {
    match datatype.as_predefined() {
        Some(named) => abi.value(HANDLES[named as usize]),
        None => datatype.tag() as Word,
    }
}

/// The same, as a callback of the program's takes it.
pub fn callback_handle(abi: Abi, datatype: &raw::Datatype) -> Word {
    abi.handle(HandleType::Datatype, datatype_handle(abi, datatype))
}

impl Input for Datatype {
    type Value = &'static raw::Datatype;

    #[inline(always)]
    fn read(arg: Arg) -> Result<Self::Value> {
        match predefined(arg) {
            Some(named) => Ok(named.datatype()),
            None => DATATYPES.get(arg),
        }
    }
}

/// Reads a datatype that is to describe a message.
#[inline(always)]
pub fn committed(arg: Arg) -> Result<&'static raw::Datatype> {
    if let Some(named) = predefined(arg) {
        return Ok(named.datatype());
    }
    match DATATYPES.get(arg)? {
        datatype if datatype.is_committed() => Ok(datatype),
        _ => Err(arg.refuse(Class::Type, "is not committed; call MPI_Type_commit first")),
    }
}

/// Like [`committed`], for `count` elements. If there are none, the null handle will do.
#[inline(always)]
pub fn committed_for(count: usize, arg: Arg) -> Result<&'static raw::Datatype> {
    committed(arg).or_else(|error| match count == 0 && arg.is(DATATYPE_NULL) {
        true => Ok(Predefined::Byte.datatype()),
        false => Err(error),
    })
}

/// Gives a derived datatype a new handle, which the program must free.
impl Output<raw::Datatype> for Datatype {
    fn word(destination: Arg, datatype: raw::Datatype) -> Result<Word> {
        let has_handle = datatype.tag() != 0;
        if datatype.as_predefined().is_some() || has_handle && is_fortran_kind(&datatype) {
            return Ok(datatype_handle(destination.abi(), &datatype));
        }
        let datatype = if has_handle {
            datatype.alias()
        } else {
            datatype
        };
        DATATYPES.insert_with(|handle| {
            datatype.set_tag(handle as usize);
            datatype
        })
    }
}

/// Whether `MPI_Type_create_f90_*` made `datatype`, which then counts as predefined.
pub fn is_fortran_kind(datatype: &raw::Datatype) -> bool {
    datatype
        .contents()
        .is_some_and(|(constructor, _)| constructor.is_f90())
}

enumeration!(Order, raw::Order, Class::Arg, {
    ORDER_C => raw::Order::C,
    ORDER_FORTRAN => raw::Order::Fortran,
});

enumeration!(Distribution, raw::Distribution, Class::Arg, {
    DISTRIBUTE_BLOCK => raw::Distribution::Block,
    DISTRIBUTE_CYCLIC => raw::Distribution::Cyclic,
    DISTRIBUTE_NONE => raw::Distribution::None,
});

enumeration!(TypeClass, raw::TypeClass, Class::Arg, {
    TYPECLASS_INTEGER => raw::TypeClass::Integer,
    TYPECLASS_REAL => raw::TypeClass::Real,
    TYPECLASS_COMPLEX => raw::TypeClass::Complex,
});
