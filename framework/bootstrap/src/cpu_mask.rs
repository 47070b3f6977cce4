//! Affinity masks. The C library's `cpu_set_t` ends at 1,024 processors, and a kernel that has
//! more refuses to fill it.

use std::io;

use libc::c_ulong;

const WORD: usize = c_ulong::BITS as usize;

/// A set of processors. None of its methods allocates, so they may run between fork and exec.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CpuMask([c_ulong; Self::CAPACITY / WORD]);

impl CpuMask {
    /// Twice the most processors that Linux can be built for.
    pub const CAPACITY: usize = 16_384;

    /// The set of `cpus`, without those past [`Self::CAPACITY`].
    pub fn of(cpus: impl IntoIterator<Item = usize>) -> Self {
        let mut words = [0; _];
        for cpu in cpus.into_iter().filter(|&cpu| cpu < Self::CAPACITY) {
            words[cpu / WORD] |= 1 << (cpu % WORD);
        }
        Self(words)
    }

    /// The processors that the calling thread may use.
    pub fn own() -> io::Result<Self> {
        Self::of_thread(0)
    }

    /// The processors that the thread with this id may use.
    pub fn of_thread(id: i32) -> io::Result<Self> {
        let mut mask = Self::of([]);
        // SAFETY: the pointer and the size describe one array, of the words that the kernel uses.
        match unsafe { libc::sched_getaffinity(id, size_of::<Self>(), mask.0.as_mut_ptr().cast()) }
        {
            0 => Ok(mask),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Confines the calling thread to these processors.
    pub fn apply(&self) -> io::Result<()> {
        // SAFETY: as in `of_thread`.
        match unsafe { libc::sched_setaffinity(0, size_of::<Self>(), self.0.as_ptr().cast()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// The processors, in ascending order.
    pub fn cpus(&self) -> impl Iterator<Item = usize> + Clone {
        let words = self.0.iter().enumerate().filter(|(_, word)| **word != 0);
        words.flat_map(|(at, word)| {
            let bits = (0..WORD).filter(move |bit| word >> bit & 1 == 1);
            bits.map(move |bit| at * WORD + bit)
        })
    }
}
