//! The name of a port, with and without the right checksum.

#![no_main]

use trunkline_framework::dpm::PortName;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let body = format!("trunkline/{text}");
    let signed = format!("{body}/{:08x}", crc32c::crc32c(body.as_bytes()));
    for name in [text, &signed].into_iter().flat_map(str::parse::<PortName>) {
        let written = name.to_string();
        assert!(written.len() > 255 || written.parse() == Ok(name));
    }
});
