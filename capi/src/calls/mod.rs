//! The functions that the table's rows name after `=>`. They adapt arguments and results to
//! `trunkline::raw`, where the behaviour lives.

pub use trunkline_datatype::{Datatype, Op};

pub mod contents;
pub mod datatypes;
pub mod interop;
pub mod ops;
pub mod packing;
pub mod statuses;
