//! What a process publishes about itself.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| trunkline_framework::fuzz_card(bytes));
