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
            const HANDLE: Option<$crate::abi::HandleType> = Some($crate::abi::HandleType::$kind);
        }

        impl $crate::handles::Object for $object {
            const NULL: $crate::abi::Constant = $null;
            const CLASS: trunkline::raw::Class = $class;
            const NOUN: &str = $noun;
        }

        impl $crate::argument::Output<$crate::kinds::Null> for $kind {
            #[inline(always)]
            fn word(
                destination: $crate::argument::Arg,
                _: $crate::kinds::Null,
            ) -> trunkline::raw::Result<$crate::abi::Word> {
                Ok(destination.abi().value($null))
            }
        }
    };
}

/// Gives a kind of handle that has no predefined objects its table, and its conversions.
macro_rules! table_kind {
    ($kind:ident, $object:ty, $table:ident) => {
        pub static $table: $crate::handles::Table<$object> = $crate::handles::Table::new();

        impl Input for $kind {
            type Value = &'static $object;

            fn read(arg: Arg) -> Result<Self::Value> {
                $table.get(arg)
            }
        }

        impl Output<$object> for $kind {
            fn word(_: Arg, object: $object) -> Result<Word> {
                $table.insert(object)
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

            fn read(arg: $crate::argument::Arg) -> trunkline::raw::Result<$value> {
                $crate::kinds::decode(arg, $class, &[$(($constant, $variant)),*])
            }
        }

        impl $crate::argument::Output<$value> for $kind {
            fn word(
                destination: $crate::argument::Arg,
                value: $value,
            ) -> trunkline::raw::Result<$crate::abi::Word> {
                $crate::kinds::encode(destination, value, &[$(($constant, $variant)),*])
            }
        }
    };
}

mod blocks;
mod comm;
mod datatype;
mod errhandler;
mod file;
mod info;
mod keyval;
mod memory;
mod numbers;
mod op;
mod ranks;
mod request;
mod status;
mod text;
mod tools;
mod type_notes;
mod window;

pub use blocks::*;
pub use comm::*;
pub use datatype::*;
pub use errhandler::*;
pub use file::*;
pub use info::*;
pub use keyval::*;
pub use memory::*;
pub use numbers::*;
pub use op::*;
pub use ranks::*;
pub use request::*;
pub use status::*;
pub use text::*;
pub use tools::*;
pub use type_notes::*;
pub use window::*;

use trunkline::raw::{Class, Result};

use crate::abi::{Constant, Word};
use crate::argument::Arg;
pub use crate::argument::Null;

fn decode<T: Copy>(arg: Arg, class: Class, meanings: &[(Constant, T)]) -> Result<T> {
    let found = meanings.iter().find(|(constant, _)| arg.is(*constant));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = meanings.iter().map(|(constant, _)| constant.name).collect();
        arg.invalid(class, format!("must be one of {}", names.join(", ")))
    })
}

fn encode<T: PartialEq>(destination: Arg, value: T, meanings: &[(Constant, T)]) -> Result<Word> {
    let found = meanings.iter().find(|(_, meaning)| *meaning == value);
    let word = found.map(|(constant, _)| destination.abi().value(*constant));
    word.ok_or_else(|| destination.refuse(Class::Intern, "has a value for which C has no constant"))
}
