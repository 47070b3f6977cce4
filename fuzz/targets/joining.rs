//! A caller's records and handshake at a port, passports, and the groups' introductions.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    trunkline_framework::dpm::fuzz_joining(bytes);
    trunkline::raw::fuzz_card_exchange(bytes);
});
