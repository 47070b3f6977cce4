//! What a rank sends to the launcher.

#![no_main]

use trunkline_bootstrap::wire::{Decoder, Message};
use trunkline_bootstrap::{Spawn, ranges};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut decoder = Decoder::default();
    for piece in bytes.chunks(7) {
        decoder.feed(piece);
        while let Ok(Some(request)) = decoder.next_message() {
            // A daemon passes requests on as text.
            let request = Message::from(request.to_string());
            Spawn::decode(&request);
            for (key, value) in request.fields() {
                let text = request.text(key);
                assert_eq!(Message::new("x").with_text("t", &text).text("t"), text);
                let set = ranges::format(ranges::parse(value).unwrap_or_default());
                assert_eq!(ranges::format(ranges::parse(&set).unwrap()), set);
            }
        }
    }
});
