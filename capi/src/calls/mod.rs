//! The functions that the table's rows name after `=>`. They adapt arguments and results to
//! `trunkline::raw`, where the behaviour lives.
//!
//! An unsafe function here has the contract of the call in `raw` that it makes, which is what the
//! standard asks of the program. So has a row that makes such a call itself.

pub mod attributes;
pub mod buffers;
pub mod collectives;
pub mod communicators;
pub mod contents;
pub mod datarep;
pub mod datatypes;
pub mod dpm;
pub mod environment;
pub mod errors;
pub mod files;
pub mod foreign;
pub mod generalized;
pub mod info;
pub mod interop;
pub mod ops;
pub mod p2p;
pub mod packing;
pub mod pvars;
pub mod recovery;
pub mod requests;
pub mod statuses;
pub mod tools;
pub mod topologies;
pub mod windows;

use trunkline::raw;

/// Refuses a negative value of the parameter `name`, whose kind allows one elsewhere.
fn not_negative(name: &str, value: isize, class: raw::Class) -> raw::Result<usize> {
    usize::try_from(value).map_err(|_| {
        let complaint = format!("argument '{name}' is {value}, but must not be negative");
        raw::Error::new(class, complaint)
    })
}
