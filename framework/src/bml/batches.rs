//! Counts the one-sided operations that modules have yet to complete, in batches that end together.

use slab::Slab;
use trunkline_plugin_sdk::Token;

/// Marks the token of an operation, whose low half is its batch.
const IN_BATCH: Token = 1 << 63;

struct Batch {
    request: u32,
    /// Its pending operations, and one more until it is closed.
    parts: usize,
    has_failed: bool,
}

#[derive(Default)]
pub(crate) struct Batches(Slab<Batch>);

impl Batches {
    pub fn owns(token: Token) -> bool {
        token & IN_BATCH != 0
    }

    /// Returns the token of all its operations. One [`end_part`](Self::end_part) closes it.
    pub fn open(&mut self, request: u32) -> Token {
        let batch = Batch {
            request,
            parts: 1,
            has_failed: false,
        };
        IN_BATCH | self.0.insert(batch) as Token
    }

    pub fn has_failed(&self, token: Token) -> bool {
        (self.0.get(token as u32 as usize)).is_none_or(|batch| batch.has_failed)
    }

    pub fn add_part(&mut self, token: Token) {
        self.0[token as u32 as usize].parts += 1;
    }

    /// After the last part, returns the batch's request and whether all have succeeded.
    pub fn end_part(&mut self, token: Token, succeeded: bool) -> Option<(u32, bool)> {
        let id = token as u32 as usize;
        let batch = self.0.get_mut(id)?;
        batch.parts -= 1;
        batch.has_failed |= !succeeded;
        let ended = (batch.parts == 0).then(|| self.0.remove(id))?;
        Some((ended.request, !ended.has_failed))
    }
}
