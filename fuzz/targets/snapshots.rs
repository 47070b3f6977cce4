//! What ranks answer when `mpirun` asks what they wait for, and what it makes of that.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(trunkline_mpirun::fuzz_snapshots(bytes)));
