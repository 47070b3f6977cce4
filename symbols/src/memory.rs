//! Reads a process's memory in a way that fails, rather than crashes, at a bad address.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// A process's `/proc/PID/mem`.
pub struct Memory(pub File);

impl Memory {
    /// For another process, this takes the right to debug it.
    pub fn of_process(pid: u32) -> io::Result<Self> {
        File::open(format!("/proc/{pid}/mem")).map(Self)
    }

    /// The `length` bytes at an address.
    pub fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    /// The `N` bytes at `offset` from an address.
    pub fn array<const N: usize>(&self, address: u64, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (self
            .0
            .read_exact_at(&mut bytes, address.checked_add(offset)?))
        .ok()?;
        Some(bytes)
    }

    /// The word at `offset` from an address.
    pub fn word(&self, address: u64, offset: u64) -> Option<u64> {
        self.array(address, offset).map(u64::from_ne_bytes)
    }

    /// The C `int` at `offset` from an address.
    pub fn int(&self, address: u64, offset: u64) -> Option<i32> {
        self.array(address, offset).map(i32::from_ne_bytes)
    }
}
