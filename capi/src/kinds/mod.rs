//! The conversions of the kinds in `table/kinds.txt`, each a type named after its kind.

/// Declares kinds that are only converted, never held.
macro_rules! kinds {
    ($($kind:ident),*) => {$(
        pub enum $kind {}
        impl $crate::argument::Kind for $kind {}
    )*};
}

/// Declares a kind of handle.
macro_rules! handle_kind {
    ($kind:ident, $object:ty, $null:expr, $class:expr, $noun:literal) => {
        pub enum $kind {}

        impl $crate::argument::Kind for $kind {
            const IS_HANDLE: bool = true;
        }

        impl $crate::handles::Object for $object {
            const NULL: $crate::abi::Constant = $null;
            const CLASS: $crate::abi::Constant = $class;
            const NOUN: &str = $noun;
        }

        impl $crate::argument::Output<$crate::kinds::Null> for $kind {
            #[inline(always)]
            fn word(
                destination: $crate::argument::Arg,
                _: $crate::kinds::Null,
            ) -> $crate::failure::Result<$crate::abi::Word> {
                Ok(destination.abi().value($null))
            }
        }
    };
}

/// Declares a kind whose constants stand for the values of a Rust type.
macro_rules! enumeration {
    ($kind:ident, $value:ty, $class:expr, { $($constant:ident => $variant:expr),* $(,)? }) => {
        kinds!($kind);

        impl $crate::argument::Input for $kind {
            type Value = $value;

            fn read(arg: $crate::argument::Arg) -> $crate::failure::Result<$value> {
                $crate::kinds::decode(arg, $class, &[$(($constant, $variant)),*])
            }
        }

        impl $crate::argument::Output<$value> for $kind {
            fn word(
                destination: $crate::argument::Arg,
                value: $value,
            ) -> $crate::failure::Result<$crate::abi::Word> {
                $crate::kinds::encode(destination, value, &[$(($constant, $variant)),*])
            }
        }
    };
}

mod blocks;
mod datatype;
mod memory;
mod numbers;
mod op;
mod status;
mod text;

pub use blocks::*;
pub use datatype::*;
pub use memory::*;
pub use numbers::*;
pub use op::*;
pub use status::*;
pub use text::*;

use crate::abi::constants::ERR_INTERN;
use crate::abi::{Constant, Word};
use crate::argument::Arg;
use crate::failure::Result;

/// Stored in a handle, makes it the null handle of its type.
pub struct Null;

fn decode<T: Copy>(arg: Arg, class: Constant, meanings: &[(Constant, T)]) -> Result<T> {
    let found = meanings.iter().find(|(constant, _)| arg.is(*constant));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = meanings.iter().map(|(constant, _)| constant.name).collect();
        arg.invalid(class, format!("must be one of {}", names.join(", ")))
    })
}

fn encode<T: PartialEq>(destination: Arg, value: T, meanings: &[(Constant, T)]) -> Result<Word> {
    let found = meanings.iter().find(|(_, meaning)| *meaning == value);
    let word = found.map(|(constant, _)| destination.abi().value(*constant));
    word.ok_or_else(|| destination.refuse(ERR_INTERN, "has a value for which C has no constant"))
}
