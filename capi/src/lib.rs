//! The C interface of Trunkline: one archive that holds the entry points of both ABIs.
//!
//! `capi/README.md` explains how a row of the table becomes a function.

#![allow(dead_code, reason = "the communication calls are not bound yet")]

mod abi;
mod argument;
mod bindings;
mod calls;
mod failure;
mod handles;
mod kinds;
mod raise;
