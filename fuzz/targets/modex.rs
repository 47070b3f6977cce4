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
    if let Some(tag) = bytes.first_chunk().copied().map(u64::from_le_bytes) {
        let (plain, _) = ofi::encode(ofi::decode(tag)).unwrap();
        assert_eq!(ofi::acknowledgement(plain, 0), ofi::acknowledgement(tag, 0));
    }
});
