//! An order as the target of a window reads it.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| trunkline::raw::fuzz_operations(bytes));
