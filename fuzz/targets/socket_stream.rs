//! The bytes of an open tcp connection, in pieces of any size.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| trunkline_socket::fuzz_stream(bytes));
