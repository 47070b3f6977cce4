//! A datatype as it travels to the target of a window, and its elements in external32.

#![no_main]

use trunkline_datatype::Datatype;

const LONGEST_WALK: usize = 4096;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok((datatype, external)) = Datatype::deserialize(bytes) else {
        return;
    };
    let written = datatype.serialize();
    assert_eq!(
        Datatype::deserialize(&written).unwrap().0.serialize(),
        written
    );

    let mut packed = vec![0; datatype.size().min(external.len())];
    datatype.decode_external32(external, &mut packed);

    // A window checks only the span, so no run may leave it.
    let (start, len) = datatype.span(1);
    let span = start as i128..=start as i128 + len as i128;
    for run in datatype.layout().runs(0, datatype.size().min(LONGEST_WALK)) {
        let first = run.offset as i128;
        assert!(span.contains(&first) && span.contains(&(first + run.len as i128)));
    }
});
