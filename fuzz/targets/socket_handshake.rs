//! What either end hears while a tcp connection opens, and a module's address.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    trunkline_net::challenge::fuzz(bytes);
    trunkline_socket::fuzz_address(bytes);
});
