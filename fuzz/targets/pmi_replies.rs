//! What a launcher answers to a rank.

#![no_main]

libfuzzer_sys::fuzz_target!(
    // SAFETY: no other thread runs yet.
    init: unsafe {
        std::env::set_var("PMI_RANK", "1");
        std::env::set_var("PMI_SIZE", "4");
    },
    |bytes: &[u8]| trunkline_bootstrap::fuzz_replies(bytes)
);
