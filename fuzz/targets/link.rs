//! What `mpirun` and its daemons say to each other, and a daemon's contact line.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| trunkline_mpirun::fuzz_link(bytes));
