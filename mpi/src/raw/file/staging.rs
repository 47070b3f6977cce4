//! Staging memory that outlives one call. Fresh pages would cost more than the access itself.

use std::ops::{Deref, DerefMut};
use std::sync::Mutex;

use crate::raw::mutex::lock;

/// The most that is kept between calls.
const KEPT_BYTES: usize = 8 << 20;
/// The allocator reuses shorter buffers by itself.
const LEAST_KEPT: usize = 32 << 10;

static KEPT: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// Bytes with whatever an earlier use left in them.
#[derive(Debug, Default)]
pub(super) struct StagingBuffer {
    memory: Vec<u8>,
    len: usize,
}

impl StagingBuffer {
    pub fn new(len: usize) -> Self {
        let mut kept = lock(&KEPT);
        let fitting =
            (0..kept.len()).filter(|&index| (LEAST_KEPT..=kept[index].len()).contains(&len));
        let memory = match fitting.min_by_key(|&index| kept[index].len()) {
            Some(index) => kept.swap_remove(index),
            None => vec![0; len],
        };
        Self { memory, len }
    }
}

impl Drop for StagingBuffer {
    fn drop(&mut self) {
        if (LEAST_KEPT..=KEPT_BYTES).contains(&self.memory.len()) {
            let mut kept = lock(&KEPT);
            kept.push(std::mem::take(&mut self.memory));
            while kept.iter().map(Vec::len).sum::<usize>() > KEPT_BYTES {
                kept.remove(0);
            }
        }
    }
}

impl Deref for StagingBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[..self.len]
    }
}

impl DerefMut for StagingBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[..self.len]
    }
}
