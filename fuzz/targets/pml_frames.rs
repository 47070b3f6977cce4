//! Frames that reach the PML while it has transfers under way.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| trunkline_framework::fuzz_frames(bytes));
