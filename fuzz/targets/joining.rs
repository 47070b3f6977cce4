//! A caller's records and handshake at a port, and passports.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| trunkline_framework::joining::fuzz_joining(bytes));
