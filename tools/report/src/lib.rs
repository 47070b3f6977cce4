//! The traffic report of a job: its data, the advice that follows from it, and its page.

#![forbid(unsafe_code)]

mod advice;
mod data;
mod page;

pub use data::{
    Event, Pair, Parameter, Rail, Rank, Rejection, Report, Route, SizeClass, VERSION, Volume,
};
