//! Datatypes against a naive type map, and at their limits.

mod model;

use fastrand::Rng;
use model::Model;
use trunkline_datatype::{Buffer, Datatype, Error, MAX_NESTING, Run};

fn for_random_types(check: impl Fn(&mut Rng, &Datatype, &Model)) {
    for seed in 0..2000 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let (datatype, model) = model::random(&mut rng, 3);
        check(&mut rng, &datatype, &model);
    }
}

fn random_range(rng: &mut Rng, len: usize) -> std::ops::Range<usize> {
    let start = rng.usize(..=len);
    if rng.bool() {
        0..len
    } else {
        start..rng.usize(start..=len)
    }
}

#[test]
fn bounds_match_the_type_map() {
    for_random_types(|_, datatype, model| {
        let stream = model.stream(1);
        assert_eq!(datatype.size(), stream.len());
        assert_eq!(datatype.lower_bound(), model.bounds().0);
        assert_eq!(datatype.extent(), model.extent());
        assert_eq!(datatype.is_ascending(), stream.is_sorted_by(|a, b| a < b));
        if let (Some(&low), Some(&high)) = (stream.iter().min(), stream.iter().max()) {
            assert_eq!(datatype.true_lower_bound(), low);
            assert_eq!(datatype.true_extent(), high + 1 - low);
        }
    });
}

#[test]
fn any_range_packs_and_unpacks() {
    for_random_types(|rng, datatype, model| {
        let count = rng.usize(..4);
        let stream = model.stream(count);
        let (low, len) = datatype.span(count);
        let mut memory = vec![0; len];
        rng.fill(&mut memory);
        let mut expected = memory.clone();
        let buffer = Buffer::typed(memory.as_mut_ptr().wrapping_offset(-low), count, datatype);
        assert_eq!(buffer.len(), stream.len());

        let range = random_range(rng, stream.len());
        let places = || stream[range.clone()].iter().map(|at| (at - low) as usize);
        let mut packed = vec![0; range.len()];
        // SAFETY: `memory` is the buffer's span.
        unsafe { buffer.pack(range.start, &mut packed) };
        assert!(places().map(|at| expected[at]).eq(packed.iter().copied()));

        rng.fill(&mut packed);
        places()
            .zip(&packed)
            .for_each(|(at, byte)| expected[at] = *byte);
        // SAFETY: as above.
        unsafe { buffer.unpack(range.start, &packed) };
        assert!(memory == expected);
    });
}

#[test]
fn runs_cover_any_range_even_after_serialising() {
    for_random_types(|rng, datatype, model| {
        let (copy, _) = Datatype::deserialize(&datatype.serialize()).unwrap();
        let stream = model.stream(3);
        let range = random_range(rng, stream.len());
        let expected = stream[range.clone()].chunk_by(|a, b| a + 1 == *b);
        let expected = expected.map(|bytes| Run {
            offset: bytes[0],
            len: bytes.len(),
        });
        assert!(copy.layout().runs(range.start, range.len()).eq(expected));
    });
}

#[test]
fn elements_are_counted_in_partial_messages() {
    for_random_types(|rng, datatype, model| {
        let elements = rng.usize(..=3 * model.entries.len());
        let mut sizes = model.entries.iter().map(|entry| entry.1).cycle();
        let bytes = sizes.by_ref().take(elements).sum();
        assert_eq!(datatype.elements_in(bytes), Some(elements));
        assert_eq!(datatype.bytes_of_elements(elements), bytes);
        if sizes.next() > Some(1) {
            assert_eq!(datatype.elements_in(bytes + 1), None);
        }
    });
}

#[test]
fn external32_reverses_each_number() {
    for_random_types(|rng, datatype, model| {
        let mut packed = vec![0; 2 * datatype.size()];
        rng.fill(&mut packed);
        let (mut external, mut back) = (vec![0; packed.len()], vec![0; packed.len()]);
        datatype.encode_external32(&packed, &mut external);
        datatype.decode_external32(&external, &mut back);
        assert!(back == packed);
        let mut rest = &mut packed[..];
        for (_, size) in model.entries.iter().chain(&model.entries) {
            rest.split_off_mut(..*size).unwrap().reverse();
        }
        assert!(external == packed);
    });
}

#[test]
fn external32_narrows_long_and_keeps_its_sign() {
    let (mut external, mut back) = ([0; 4], [0; 8]);
    Datatype::LONG.encode_external32(&(-2i64).to_ne_bytes(), &mut external);
    assert_eq!(external, [0xff, 0xff, 0xff, 0xfe]);
    Datatype::LONG.decode_external32(&external, &mut back);
    assert_eq!(i64::from_ne_bytes(back), -2);
}

#[test]
fn huge_counts_are_not_flattened() {
    let huge = Datatype::vector(1 << 40, 1, 3, &Datatype::INT).unwrap();
    let run = huge.layout().runs(4 << 39, 1).next().unwrap();
    assert_eq!(run.offset, 12 << 39);
    assert_eq!(Datatype::contiguous(1 << 30, &huge), Err(Error::Overflow));
}

#[test]
fn shared_parts_stay_shared() {
    let mut datatype = Datatype::SHORT_INT;
    for _ in 0..40 {
        let second = datatype.extent() + 8;
        datatype = Datatype::structure([(1, 0, datatype.clone()), (1, second, datatype)]).unwrap();
    }
    let bytes = datatype.serialize();
    assert!(bytes.len() < 1000);
    assert_eq!(Datatype::deserialize(&bytes).unwrap().0.size(), 6 << 40);
    assert_eq!(Datatype::deserialize(&bytes[..100]), Err(Error::Malformed));
}

#[test]
fn nesting_is_limited() {
    let nest = |depth| (0..depth).try_fold(Datatype::INT, |of, _| Datatype::contiguous(1, &of));
    assert!(nest(MAX_NESTING).is_ok());
    assert_eq!(nest(MAX_NESTING + 1), Err(Error::TooDeep));
}

#[test]
fn the_span_of_too_many_elements_does_not_wrap() {
    for count in [1 << 63, usize::MAX] {
        assert_eq!(Datatype::BYTE.span(count), (0, 1 << 63));
    }
}
