//! The report of a job: its data, the advice that follows from it, its page and its text.

#![forbid(unsafe_code)]

mod advice;
mod data;
mod page;
pub mod profile;
mod text;
mod units;

pub use data::{
    Event, Pair, Parameter, Rail, Rank, Rejection, Report, Route, SizeClass, VERSION, Volume,
};
