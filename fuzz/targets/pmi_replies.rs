//! What a launcher answers to a rank.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| trunkline_bootstrap::fuzz_replies(bytes));
