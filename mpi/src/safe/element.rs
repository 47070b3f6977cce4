//! The types that messages are made of.

use crate::raw::{Buffer, Datatype};

/// A type whose slices can be sent and received: a number, an array, or a structure of those.
///
/// ```
/// #[derive(Clone, Copy, Debug, Default, PartialEq, trunkline::Element)]
/// struct Particle {
///     kind: u8,
///     position: [f64; 3],
/// }
///
/// let sent = [Particle { kind: 2, position: [0.5, 1.0, 1.5] }];
/// let mut received = [Particle::default()];
/// trunkline::run(|world| world.send_receive(&sent, 0, &mut received, 0, 0))?;
/// assert_eq!(received, sent);
/// # Ok::<(), trunkline::Error>(())
/// ```
///
/// A peer can send any bytes, so types with invalid values, such as `bool`, are refused:
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, trunkline::Element)]
/// struct Flagged(u32, bool);
/// ```
///
/// # Safety
/// The datatype's extent must be the type's size. It must cover only initialised bytes inside a
/// value, any contents of which must be valid, and leave out nothing but padding.
pub unsafe trait Element: Copy + Send + Sync + 'static {
    /// The description of one value.
    fn datatype() -> Datatype;
}

macro_rules! numbers {
    ($($number:ty: $datatype:ident),*) => {$(
        // SAFETY: the datatype is a number of the same size, and all bit patterns are numbers.
        unsafe impl Element for $number {
            #[inline]
            fn datatype() -> Datatype {
                Datatype::$datatype
            }
        }
    )*};
}

numbers!(i8: INT8, i16: INT16, i32: INT32, i64: INT64, i128: INTEGER16, f32: FLOAT, f64: DOUBLE);
numbers!(u8: UINT8, u16: UINT16, u32: UINT32, u64: UINT64);
#[cfg(target_pointer_width = "64")]
numbers!(isize: INT64, usize: UINT64);

// SAFETY: an array is its elements, end to end.
unsafe impl<T: Element, const N: usize> Element for [T; N] {
    fn datatype() -> Datatype {
        committed(Datatype::contiguous(N, &T::datatype()))
    }
}

/// The datatype of a `T` with fields at these offsets, for the derive macro.
#[doc(hidden)]
pub fn describe_struct<T>(fields: impl IntoIterator<Item = (usize, Datatype)>) -> Datatype {
    let fields = fields
        .into_iter()
        .map(|(offset, datatype)| (1, offset as isize, datatype));
    committed(Datatype::structure(fields).and_then(|all| all.resized(0, size_of::<T>() as isize)))
}

fn committed(datatype: trunkline_datatype::Result<Datatype>) -> Datatype {
    let datatype = datatype.expect("a Rust type is within the limits of a datatype");
    datatype.commit();
    datatype
}

/// A buffer that may only be read.
#[inline]
pub(crate) fn readable<T: Element>(data: &[T]) -> Buffer {
    Buffer::typed(data.as_ptr().cast_mut().cast(), data.len(), &T::datatype())
}

/// A buffer that may be read and written.
#[inline]
pub(crate) fn writable<T: Element>(data: &mut [T]) -> Buffer {
    Buffer::typed(data.as_mut_ptr().cast(), data.len(), &T::datatype())
}
