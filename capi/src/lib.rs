//! The C interface of Trunkline: one archive that holds the entry points of every ABI.
//!
//! `capi/README.md` explains how a row of the table becomes a function.

mod abi;
mod addresses;
mod argument;
mod bindings;
mod calls;
mod cells;
mod codes;
mod extra_state;
mod handles;
mod kinds;
mod profile;
mod raise;
mod sections;
mod slots;
