//! Reductions against plain arithmetic.

use fastrand::Rng;
use trunkline_datatype::{Buffer, Datatype, Error, Op};

/// Checks `op` at lengths around the vector width, with the result apart and over each operand.
fn check<T: Copy + PartialEq + std::fmt::Debug>(
    op: &Op,
    datatype: &Datatype,
    random: fn(&mut Rng) -> T,
    expected: impl Fn(T, T) -> T,
) {
    let reducer = op.reducer(datatype).unwrap();
    let mut rng = Rng::with_seed(1);
    for count in [0, 1, 7, 64, 131, 1500] {
        for out in 0..3 {
            let mut data =
                [(); 3].map(|()| (0..count).map(|_| random(&mut rng)).collect::<Vec<_>>());
            let want: Vec<_> = (0..count)
                .map(|at| expected(data[0][at], data[1][at]))
                .collect();
            let bases = data
                .each_mut()
                .map(|values| values.as_mut_ptr().cast::<u8>());
            // SAFETY: each vector holds `count` elements of the datatype.
            unsafe { reducer.combine(bases[0], bases[1], bases[out], count) };
            assert_eq!(data[out], want, "{op:?} on {datatype:?}");
        }
    }
}

#[test]
fn integers() {
    macro_rules! each {
        ($($integer:ident $constant:ident),*) => {$({
            let datatype = &Datatype::$constant;
            let random = |rng: &mut Rng| if rng.bool() { rng.$integer(..) } else { 0 };
            check(&Op::SUM, datatype, random, $integer::wrapping_add);
            check(&Op::PROD, datatype, random, $integer::wrapping_mul);
            check(&Op::MIN, datatype, random, Ord::min);
            check(&Op::MAX, datatype, random, Ord::max);
            check(&Op::BAND, datatype, random, |a, b| a & b);
            check(&Op::BOR, datatype, random, |a, b| a | b);
            check(&Op::BXOR, datatype, random, |a, b| a ^ b);
            check(&Op::LAND, datatype, random, |a, b| (a != 0 && b != 0).into());
            check(&Op::LOR, datatype, random, |a, b| (a != 0 || b != 0).into());
            check(&Op::LXOR, datatype, random, |a, b| ((a != 0) != (b != 0)).into());
            check(&Op::REPLACE, datatype, random, |a, _| a);
            check(&Op::NO_OP, datatype, random, |_, b| b);
        })*};
    }
    each!(i8 INT8, u8 UINT8, i16 SHORT, u16 UINT16, i32 INT, u32 UNSIGNED);
    each!(i64 LONG, u64 UINT64, i128 INTEGER16);
}

#[test]
fn reals_and_complex_numbers() {
    check(&Op::SUM, &Datatype::FLOAT, Rng::f32, |a, b| a + b);
    check(&Op::MIN, &Datatype::FLOAT, Rng::f32, f32::min);
    check(&Op::PROD, &Datatype::DOUBLE, Rng::f64, |a, b| a * b);
    check(&Op::MAX, &Datatype::DOUBLE, Rng::f64, f64::max);
    let (complex, random) = (&Datatype::C_DOUBLE_COMPLEX, |rng: &mut Rng| {
        [rng.f64(), rng.f64()]
    });
    check(&Op::SUM, complex, random, |[a, b], [c, d]| [a + c, b + d]);
    check(&Op::PROD, complex, random, |[a, b], [c, d]| {
        [a * c - b * d, a * d + b * c]
    });
    // Doubling a quadruple-precision one raises its exponent.
    check(
        &Op::SUM,
        &Datatype::REAL16,
        |_| 0x3fff_u128 << 112,
        |_, _| 0x4000 << 112,
    );
}

#[test]
fn ties_go_to_the_lower_index() {
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    #[repr(C)]
    struct ShortInt(i16, i32);
    let random = |rng: &mut Rng| ShortInt(rng.i16(-2..2), rng.i32(0..9));
    check(&Op::MINLOC, &Datatype::SHORT_INT, random, Ord::min);
    check(&Op::MAXLOC, &Datatype::SHORT_INT, random, |a, b| {
        std::cmp::max_by_key(a, b, |pair| (pair.0, -pair.1))
    });
}

#[test]
fn user_operations_keep_their_order() {
    let subtract = Op::user(false, |input, inout, count, _| {
        for at in 0..count {
            // SAFETY: the reducer passes `count` integers.
            unsafe {
                let inout = inout.cast::<i32>().add(at);
                *inout = *input.cast::<i32>().add(at) - *inout;
            }
        }
    });
    check(
        &subtract,
        &Datatype::INT,
        |rng| rng.i32(0..99),
        |a, b| a - b,
    );
}

#[test]
fn derived_types_leave_their_gaps_alone() {
    let ends = Datatype::vector(2, 1, 2, &Datatype::INT).unwrap();
    let reducer = Op::SUM.reducer(&ends).unwrap();
    let mut values = [10, 20, 30];
    let base = values.as_mut_ptr().cast();
    // SAFETY: both arrays hold one element, and four bytes from offset 4 are its second integer.
    unsafe {
        reducer.apply([1, 2, 3].as_ptr().cast(), base, 1);
        reducer.apply_packed(&100i32.to_ne_bytes(), &Buffer::typed(base, 1, &ends), 4);
    }
    assert_eq!(values, [11, 20, 133]);
}

#[test]
fn undefined_combinations_are_refused() {
    let mixed = Datatype::structure([(1, 0, Datatype::INT), (1, 4, Datatype::FLOAT)]).unwrap();
    for (op, datatype) in [
        (Op::BAND, Datatype::DOUBLE),
        (Op::MAX, Datatype::COMPLEX),
        (Op::SUM, Datatype::C_BOOL),
        (Op::MINLOC, Datatype::INT),
        (Op::SUM, mixed),
    ] {
        assert!(matches!(
            op.reducer(&datatype),
            Err(Error::Undefined { .. })
        ));
    }
}

#[test]
fn a_users_function_may_assign_whole_padded_structures() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    #[repr(align(64))]
    struct Padded(u8);

    let subtract = Op::user(false, |input, inout, count, _| {
        let (input, inout) = (input.cast::<Padded>(), inout.cast::<Padded>());
        assert!(input.is_aligned() && inout.is_aligned());
        for index in 0..count {
            // SAFETY: both hold `count` structures.
            unsafe { *inout.add(index) = Padded((*input.add(index)).0 - (*inout.add(index)).0) };
        }
    });
    let datatype = Datatype::UINT8.resized(0, 64).unwrap();
    let reducer = subtract.reducer(&datatype).unwrap();
    for count in 1..20 {
        let (mut left, right) = (vec![Padded(9); count], vec![Padded(2); count]);
        let out = left.as_mut_ptr().cast();
        // SAFETY: both hold `count` structures, and the output is exactly the left operand.
        unsafe { reducer.combine(out, right.as_ptr().cast(), out, count) };
        assert_eq!(left, vec![Padded(7); count]);
    }
}
