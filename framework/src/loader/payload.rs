//! The body of a frame on its way to a module.

use std::ptr;
use trunkline_datatype::Buffer;
use trunkline_plugin_sdk::abi::Bytes;

/// The body of a frame.
#[derive(Clone, Copy)]
pub(crate) enum Payload<'a> {
    Bytes(&'a [u8]),
    /// Part of the packed form of scattered data.
    Packed {
        buffer: &'a Buffer,
        offset: usize,
        len: usize,
    },
}

impl<'a> Payload<'a> {
    /// `len` bytes of `buffer` from `offset`.
    ///
    /// # Safety
    /// That range of the buffer must be readable for `'a`.
    #[inline]
    pub unsafe fn of(buffer: &'a Buffer, offset: usize, len: usize) -> Self {
        match buffer.as_contiguous() {
            // SAFETY: the caller vouches for the range.
            Some(base) => Self::Bytes(unsafe {
                Bytes {
                    data: base.wrapping_add(offset),
                    len,
                }
                .as_slice()
            }),
            None => Self::Packed {
                buffer,
                offset,
                len,
            },
        }
    }

    pub fn len(&self) -> usize {
        match *self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Packed { len, .. } => len,
        }
    }

    pub fn append_to(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Bytes(bytes) => out.extend_from_slice(bytes),
            Self::Packed { len, .. } => {
                out.reserve(len);
                // SAFETY: `len` bytes are reserved, and `fill` writes them all.
                unsafe {
                    fill(
                        ptr::from_ref(self).cast_mut().cast(),
                        out.as_mut_ptr().add(out.len()),
                    );
                    out.set_len(out.len() + len);
                }
            }
        }
    }
}

/// Writes the [`Payload::Packed`] at `context` to `out`, which has room for it.
pub(super) unsafe extern "C" fn fill(context: *mut (), out: *mut u8) {
    // SAFETY: `Payload::of` vouched for the source, and the caller does for the room.
    unsafe {
        if let Payload::Packed {
            buffer,
            offset,
            len,
        } = *context.cast::<Payload<'_>>()
        {
            buffer.pack(offset, std::slice::from_raw_parts_mut(out, len));
        }
    }
}
