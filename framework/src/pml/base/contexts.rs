//! Hands out context ids, and remembers which processes are behind each context's source ranks.
//!
//! An id stands for two matching spaces: `2 * id` for the program's messages, and `2 * id + 1` for
//! those of collectives. Envelopes and patterns hold these doubled numbers.

use super::envelope::Pattern;
use crate::error::Error;
use crate::frame::SLOTS;
use crate::proc::Peer;
use std::collections::VecDeque;
use std::sync::Arc;

/// The world's, the process's own, and the well-known one.
const RESERVED: u32 = 3;
/// Freed ids rest behind this many others, so that a stray late message finds no new owner.
const RESTING: usize = 64;

pub(crate) struct Contexts {
    members: Vec<Option<Arc<[Peer]>>>,
    freed: VecDeque<u32>,
}

impl Contexts {
    pub fn new() -> Self {
        Self {
            members: vec![None; RESERVED as usize],
            freed: VecDeque::new(),
        }
    }

    /// One above the highest id so far.
    pub fn count(&self) -> u32 {
        self.members.len() as u32
    }

    /// Takes a new id, or a freed one that `is_unused` by any receive.
    pub fn allocate(&mut self, is_unused: impl Fn(u32) -> bool) -> Result<u32, Error> {
        if self.freed.len() > RESTING
            && let Some(id) = self.freed.pop_front()
        {
            if is_unused(id) {
                return Ok(id);
            }
            self.freed.push_back(id);
        }
        if self.members.len() == SLOTS / 2 {
            return Err(Error::new(format!(
                "{} communicators exist; free some",
                SLOTS / 2
            )));
        }
        self.members.push(None);
        Ok(self.count() - 1)
    }

    /// Says who the source ranks of a context are.
    pub fn bind(&mut self, id: u32, members: &Arc<[Peer]>) {
        self.members[id as usize] = Some(members.clone());
    }

    pub fn free(&mut self, id: u32) {
        self.freed.extend((id >= RESERVED).then_some(id));
    }

    /// The peers that could send what `pattern` accepts.
    pub fn senders(&self, pattern: Pattern) -> &[Peer] {
        let members = self.members[pattern.context as usize / 2].as_deref();
        let members = members.unwrap_or(&[]);
        match pattern.source() {
            Some(source) => members
                .get(source as usize..=source as usize)
                .unwrap_or(&[]),
            None => members,
        }
    }
}
