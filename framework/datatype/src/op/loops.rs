//! The loops that apply a rule to packed operands.

use super::number::Rule;

/// Sets `out = a op b` over `len` bytes of packed elements, at any alignment. `out` may be
/// exactly `a` or `b`, but may not otherwise overlap them.
pub(super) type Kernel = unsafe fn(a: *const u8, b: *const u8, out: *mut u8, len: usize);

#[inline(always)]
pub(super) unsafe fn scalar<T, R: Rule<T>>(a: *const u8, b: *const u8, out: *mut u8, len: usize) {
    let (a, b, out) = (a.cast::<T>(), b.cast::<T>(), out.cast::<T>());
    for index in 0..len / size_of::<T>() {
        // SAFETY: the element lies within the `len` bytes of a `Kernel`'s operands.
        unsafe {
            let result = R::apply(a.add(index).read_unaligned(), b.add(index).read_unaligned());
            out.add(index).write_unaligned(result);
        }
    }
}

/// Reads a whole group before writing it, so that it vectorises even when `out` is an operand.
#[inline(always)]
pub(super) unsafe fn grouped<T: Copy, R: Rule<T>, const N: usize>(
    a: *const u8,
    b: *const u8,
    out: *mut u8,
    len: usize,
) {
    let mut done = 0;
    // SAFETY: the groups and the remainder divide the `len` bytes of a `Kernel`'s operands.
    unsafe {
        while len - done >= size_of::<[T; N]>() {
            let left = a.add(done).cast::<[T; N]>().read_unaligned();
            let mut right = b.add(done).cast::<[T; N]>().read_unaligned();
            for lane in 0..N {
                right[lane] = R::apply(left[lane], right[lane]);
            }
            out.add(done).cast::<[T; N]>().write_unaligned(right);
            done += size_of::<[T; N]>();
        }
        scalar::<T, R>(a.add(done), b.add(done), out.add(done), len - done);
    }
}
