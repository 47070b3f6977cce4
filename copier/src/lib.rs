//! Copies that `memcpy` does badly: very short ones, those between certain addresses, and long ones
//! to memory that another core reads.
//!
//! Between cores that share a cache, ordinary stores get there sooner than ones that go straight to
//! memory. Between distant cores it is the other way round, since each line must first be taken
//! from the reader. Ranks move, and virtual cores do too, so both ways are timed now and then.

use std::ptr;
use std::time::Instant;

#[cfg(target_arch = "x86_64")]
const LINE: usize = 64;
#[cfg(target_arch = "x86_64")]
const PAGE: usize = 4096;
/// The C library uses the processor's string instruction for no shorter copy.
const LEAST_STRING_COPY: usize = 2048;
/// Shorter payloads are not worth a [`Copier`].
pub const LEAST_TIMED: usize = 4096;
/// One copy in this many is timed, the two ways in turn.
const TIMING_PERIOD: u32 = 64;
/// Streaming leaves the reader to fetch from memory, so it must save the writer about what that
/// takes, in nanoseconds per KiB.
const STREAMING_MARGIN: u32 = 90;

/// Copies `from` to `to`, which is as long. From 8 to 16 bytes are two overlapping words, which
/// saves the call to `memcpy`.
#[inline(always)]
pub fn copy_short(to: &mut [u8], from: &[u8]) {
    match (from.first_chunk::<8>(), from.last_chunk::<8>()) {
        (Some(first), Some(last)) if from.len() <= 16 => {
            to[..8].copy_from_slice(first);
            to[from.len() - 8..].copy_from_slice(last);
        }
        _ => to.copy_from_slice(from),
    }
}

/// Copies `len` bytes, as `memcpy` would.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn copy_raw(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            ..LEAST_STRING_COPY => ptr::copy_nonoverlapping(from, to, len),
            _ => copy_long(from, to, len),
        }
    }
}

/// Like [`copy_raw`], for slices of one length.
#[inline(always)]
pub fn copy(to: &mut [u8], from: &[u8]) {
    assert_eq!(to.len(), from.len());
    // SAFETY: both have that length, and one is borrowed exclusively.
    unsafe { copy_raw(from.as_ptr(), to.as_mut_ptr(), from.len()) }
}

/// The string instruction is slow to start. On some processors it also falls to a thirtieth of its
/// speed if the target lies just past the source within a page, as a large block from `malloc` does
/// when the source is aligned. A loop of vectors has neither fault.
#[inline(never)]
unsafe fn copy_long(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if (len <= 2 * PAGE || (1..LINE).contains(&(to.addr().wrapping_sub(from.addr()) % PAGE)))
        && is_x86_feature_detected!("avx")
    {
        // SAFETY: the caller's promise, for more than a line, and the processor has the feature.
        return unsafe { copy_vectors(from, to, len) };
    }
    // SAFETY: the caller's promise.
    unsafe { ptr::copy_nonoverlapping(from, to, len) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn copy_vectors(from: *const u8, to: *mut u8, len: usize) {
    type Line = [std::mem::MaybeUninit<std::arch::x86_64::__m256i>; 2];
    let (mut offset, last) = (0, len - LINE);
    // SAFETY: every line lies within `len` bytes, and all but the first and the last are aligned
    // in the target.
    unsafe {
        let copy_line = |offset: usize| {
            let line = from.add(offset).cast::<Line>().read_unaligned();
            to.add(offset).cast::<Line>().write_unaligned(line);
        };
        copy_line(0);
        offset += LINE - to.addr() % LINE;
        while offset < last {
            copy_line(offset);
            offset += LINE;
            // It keeps the compiler from turning the loop back into a call of `memcpy`.
            std::arch::asm!("/* {} */", inout(reg) offset, options(pure, nomem, nostack));
        }
        copy_line(last);
    }
}

/// Starts to take a cache line from other cores. It is only a hint, which other processors go without.
#[inline(always)]
pub fn prefetch_to_write<T>(_line: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing that a program can see, and old processors skip it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
    }
}

/// Like [`prefetch_to_write`], for a line that is to be read.
#[inline(always)]
pub fn prefetch<T>(_line: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing that a program can see.
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
    }
}

/// One writer's measurements.
#[derive(Clone, Copy, Default)]
pub struct Copier {
    copies: u32,
    /// Nanoseconds per KiB with ordinary and with streaming stores; 0 until it is measured.
    costs: [u32; 2],
}

impl Copier {
    /// Copies `from` to `to`, which is as long.
    pub fn copy(&mut self, to: &mut [u8], from: &[u8]) {
        self.copies = self.copies.wrapping_add(1);
        let mut write = |streaming| {
            if streaming {
                stream(to, from)
            } else {
                copy(to, from)
            }
        };
        if !self.copies.is_multiple_of(TIMING_PERIOD) {
            let [ordinary, streaming] = self.costs;
            return write(streaming > 0 && ordinary > streaming + STREAMING_MARGIN);
        }
        let way = (self.copies / TIMING_PERIOD % 2) as usize;
        let started = Instant::now();
        write(way == 1);
        let cost = (started.elapsed().as_nanos() * 1024 / from.len().max(1) as u128)
            .clamp(1, 1 << 20) as u32;
        // An interrupt or a page fault can only make a copy slower, so a rise counts for less.
        let known = &mut self.costs[way];
        *known = if *known == 0 {
            cost
        } else {
            cost.min(*known + *known / 2 + 1)
        };
    }
}

/// Copies past the caches.
#[cfg(target_arch = "x86_64")]
fn stream(to: &mut [u8], from: &[u8]) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
    // SAFETY: any bytes are a valid vector.
    let (head, vectors, tail) = unsafe { to.align_to_mut::<__m128i>() };
    let (from_head, rest) = from.split_at(head.len());
    let (from_vectors, from_tail) = rest.split_at(size_of_val(vectors));
    for (to, from) in vectors.iter_mut().zip(from_vectors.as_chunks::<16>().0) {
        // SAFETY: `to` is an aligned vector, and `from` has as many bytes.
        unsafe { _mm_stream_si128(to, _mm_loadu_si128(from.as_ptr().cast())) };
    }
    // SAFETY: every x86-64 has it. A release store alone would not order the stores above.
    unsafe { _mm_sfence() };
    head.copy_from_slice(from_head);
    tail.copy_from_slice(from_tail);
}

#[cfg(not(target_arch = "x86_64"))]
fn stream(to: &mut [u8], from: &[u8]) {
    to.copy_from_slice(from);
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_copy_moves_exactly_the_bytes_at_any_distance_within_a_page() {
        let from: Vec<u8> = (0..20_000).map(|index: u32| (index % 251) as u8).collect();
        let mut to = vec![0; 30_000];
        let aligned = from.as_ptr().addr().wrapping_sub(to.as_ptr().addr()) % 4096;
        for (distance, len) in
            (0..130).flat_map(|it| [2048, 2049, 8255, 19_999].map(|len| (it, len)))
        {
            let start = aligned + distance;
            to.fill(255);
            super::copy(&mut to[start..][..len], &from[..len]);
            assert!(to[start..][..len] == from[..len]);
            assert!(
                to[..start]
                    .iter()
                    .chain(&to[start + len..])
                    .all(|&byte| byte == 255)
            );
        }
    }

    #[test]
    fn streaming_copies_exactly_the_bytes_at_any_alignment() {
        let from: Vec<u8> = (1..=200).collect();
        for (start, len) in (0..17).flat_map(|start| (0..180).map(move |len| (start, len))) {
            let (mut to, mut expected) = ([0; 200], [0; 200]);
            super::stream(&mut to[start..][..len], &from[3..][..len]);
            expected[start..][..len].copy_from_slice(&from[3..][..len]);
            assert_eq!(to, expected);
        }
    }
}
