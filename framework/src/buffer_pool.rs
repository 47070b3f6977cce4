//! A pool of byte buffers. It keeps the allocator off the path of messages, and gives the memory
//! back to the system once they stop.

use nix::unistd::{SysconfVar, sysconf};
use std::mem;
use std::time::Duration;

/// How often idle memory is looked for. A buffer goes when it has rested for a whole period.
pub(crate) const TRIM_PERIOD: Duration = Duration::from_millis(500);
/// Fewer bytes are worth neither a timer nor a frame.
pub(crate) const WORTH_TRIMMING: usize = 4 << 10;
/// The smallest buffer, as a power of two.
const LEAST_CLASS: u32 = 6;
const CLASSES: usize = 14;
/// A buffer stands in for those of so many classes below it, or each size would keep its own peak.
const NEAR_CLASSES: usize = 2;

type Classes = [Vec<Vec<u8>>; CLASSES];

#[derive(Default)]
pub(crate) struct BufferPool {
    /// The buffers that have come back since the last trim, and those that came before it.
    fresh: Classes,
    stale: Option<Box<Classes>>,
    /// The capacity of both.
    bytes: usize,
    /// How much has been asked for since the last trim that `fresh` did not have in that size.
    missed: usize,
}

impl BufferPool {
    /// An empty buffer with room for `len` bytes.
    #[inline]
    pub fn take(&mut self, len: usize) -> Vec<u8> {
        match self.fresh.get_mut(class_of(len)).and_then(Vec::pop) {
            Some(buffer) => {
                self.bytes -= buffer.capacity();
                buffer
            }
            None => self.take_other(len),
        }
    }

    #[cold]
    fn take_other(&mut self, len: usize) -> Vec<u8> {
        let class = class_of(len);
        if class >= CLASSES {
            return Vec::with_capacity(len);
        }
        let capacity = 1 << (class as u32 + LEAST_CLASS);
        self.missed += capacity;
        let mut larger = (class..CLASSES).take(1 + NEAR_CLASSES);
        larger.find_map(|class| self.pop(class)).unwrap_or_else(|| {
            let mut smaller = (0..class).rev().take(NEAR_CLASSES);
            if let Some(replaced) = smaller.find_map(|class| self.pop(class)) {
                release(replaced);
            }
            Vec::with_capacity(capacity)
        })
    }

    fn pop(&mut self, class: usize) -> Option<Vec<u8>> {
        let buffer = (self.fresh[class].pop()).or_else(|| self.stale.as_mut()?[class].pop())?;
        self.bytes -= buffer.capacity();
        Some(buffer)
    }

    /// Takes back a buffer from [`Self::take`].
    #[inline]
    pub fn put(&mut self, mut buffer: Vec<u8>) {
        if let Some(class) = self.fresh.get_mut(class_of(buffer.capacity())) {
            buffer.clear();
            self.bytes += buffer.capacity();
            class.push(buffer);
        }
    }

    /// The memory that rests in it.
    #[cfg(test)]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether a later [`Self::trim`] may have something to give back.
    pub fn needs_trim(&self) -> bool {
        self.bytes + self.missed >= WORTH_TRIMMING
    }

    /// Gives back the buffers that have not been used since the last call.
    pub fn trim(&mut self) {
        self.missed = 0;
        let stale = self.stale.get_or_insert_default();
        for (stale, fresh) in stale.iter_mut().zip(&mut self.fresh) {
            for buffer in stale.drain(..) {
                self.bytes -= buffer.capacity();
                release(buffer);
            }
            mem::swap(stale, fresh);
        }
        if self.bytes == 0 {
            *self = Self::default();
        }
    }
}

#[inline]
fn class_of(len: usize) -> usize {
    (len.max(1 << LEAST_CLASS).next_power_of_two().ilog2() - LEAST_CLASS) as usize
}

/// Frees a buffer together with its pages, which the allocator would keep if they lie inside its heap.
fn release(mut buffer: Vec<u8>) {
    let Ok(Some(page)) = sysconf(SysconfVar::PAGE_SIZE) else {
        return;
    };
    let (page, start) = (page as usize, buffer.as_mut_ptr());
    let skipped = start.addr().next_multiple_of(page) - start.addr();
    let len = buffer.capacity().saturating_sub(skipped) / page * page;
    if len > 0 {
        // SAFETY: these pages lie within the buffer, whose content nobody needs.
        unsafe { libc::madvise(start.add(skipped).cast(), len, libc::MADV_DONTNEED) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn use_at_once(pool: &mut BufferPool, count: usize, len: usize) {
        let buffers: Vec<_> = (0..count).map(|_| pool.take(len)).collect();
        assert!(
            buffers
                .iter()
                .all(|it| it.is_empty() && it.capacity() >= len)
        );
        buffers.into_iter().for_each(|buffer| pool.put(buffer));
    }

    #[test]
    fn it_keeps_what_is_in_use_and_gives_back_the_rest() {
        let pool = &mut BufferPool::default();
        use_at_once(pool, 10, 16 << 10);
        for _ in 0..3 {
            pool.trim();
            use_at_once(pool, 2, 16 << 10);
        }
        assert_eq!((pool.bytes(), pool.needs_trim()), (32 << 10, true));
        (0..2).for_each(|_| pool.trim());
        assert_eq!((pool.bytes(), pool.needs_trim()), (0, false));
    }

    #[test]
    fn the_peaks_of_near_sizes_do_not_add_up_and_mixing_them_allocates_nothing() {
        let pool = &mut BufferPool::default();
        for len in [16 << 10, 32 << 10, 64 << 10] {
            use_at_once(pool, 26, len);
            assert_eq!(pool.bytes(), 26 * len);
        }
        for len in [16 << 10, 64 << 10, 32 << 10] {
            use_at_once(pool, 26, len);
            assert_eq!(pool.bytes(), 26 * (64 << 10));
        }
    }
}
