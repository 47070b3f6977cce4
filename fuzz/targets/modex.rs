//! What a process publishes about itself, sm's address in that, and the tags of ofi.

#![no_main]

// Neither module is public.
#[rustfmt::skip]
#[path = "../../plugins/ofi/src/tag.rs"]
mod ofi;
#[rustfmt::skip]
#[path = "../../plugins/sm/src/address.rs"]
mod sm;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    trunkline_framework::fuzz_modex(bytes);
    if let Some(address) = sm::Address::decode(bytes) {
        assert!(bytes.starts_with(&address.encode()));
    }
    let mut words = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    if let (Some(tag), Some(format), Some(ranks)) = (words.next(), words.next(), words.next())
        && let Ok(layout) = ofi::Layout::fit(ofi::width_of(format), false, ranks as u32 >> 8)
    {
        let (plain, _) = layout.encode(layout.decode(tag, 0)).unwrap();
        assert_eq!(plain & !layout.all(), 0);
        let acknowledgements = [plain, tag].map(|it| layout.acknowledgement(it, 0));
        assert_eq!(acknowledgements[0], acknowledgements[1]);
    }
});
