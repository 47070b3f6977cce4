//! The body of a frame on its way to a module.

use trunkline_copier::copy_raw;
use trunkline_datatype::Buffer;
use trunkline_plugin_host::Pack;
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

    #[inline]
    pub fn append_to(&self, out: &mut Vec<u8>) {
        let len = self.len();
        out.reserve(len);
        // SAFETY: `len` bytes are reserved, and both arms write them all. `Payload::of` has vouched
        // for the range of the buffer.
        unsafe {
            let end = out.as_mut_ptr().add(out.len());
            match *self {
                Self::Bytes(bytes) => copy_raw(bytes.as_ptr(), end, len),
                Self::Packed { buffer, offset, .. } => buffer.pack_raw(offset, end, len),
            }
            out.set_len(out.len() + len);
        }
    }
}

impl Pack for Payload<'_> {
    #[inline]
    fn as_contiguous(&self) -> Option<&[u8]> {
        match *self {
            Self::Bytes(bytes) => Some(bytes),
            Self::Packed { .. } => None,
        }
    }

    #[inline]
    fn packed_len(&self) -> usize {
        self.len()
    }

    #[inline]
    fn pack(&self, out: &mut [u8]) {
        if let Self::Packed { buffer, offset, .. } = *self {
            // SAFETY: `Payload::of` vouched for the range.
            unsafe { buffer.pack(offset, out) };
        }
    }
}
