//! Hands out contexts. Each id stands for two: the user's lane and the collectives'.

use super::{Context, Matcher};
use crate::pml::frame::SLOTS;
use crate::pml::{Ob1, Pattern};
use crate::{Error, Peer};
use std::sync::Arc;

/// The world's, the process's own, and the one that well-known teams share.
const RESERVED: u32 = 3;
/// Freed ids rest behind this many others, so that a stray late message finds no new owner.
const RESTING: usize = 64;

impl Matcher {
    pub fn reserve_contexts(&mut self) {
        self.contexts
            .resize_with(2 * RESERVED as usize, Context::default);
    }

    /// The peers that could send what `pattern` accepts.
    pub fn senders(&self, pattern: Pattern) -> &[Peer] {
        let members = self.contexts[pattern.context as usize]
            .members
            .as_deref()
            .unwrap_or(&[]);
        match pattern.source() {
            Some(source) => members
                .get(source as usize..=source as usize)
                .unwrap_or(&[]),
            None => members,
        }
    }

    fn lanes(&mut self, id: u32) -> &mut [Context] {
        &mut self.contexts[2 * id as usize..][..2]
    }

    /// A freed id on which no receive waits any more.
    fn reusable(&mut self) -> Option<u32> {
        if self.freed.len() <= RESTING {
            return None;
        }
        let id = self.freed.pop_front()?;
        if self.lanes(id).iter().all(|lane| lane.receives.is_empty()) {
            return Some(id);
        }
        self.freed.push_back(id);
        None
    }
}

impl Ob1 {
    pub fn allocate_context(&mut self) -> Result<u32, Error> {
        let matcher = &mut self.core.matcher;
        if let Some(id) = matcher.reusable() {
            for lane in [2 * id, 2 * id + 1] {
                while let Some(stray) = self.core.matcher.take_message(Pattern::new(lane, -1, -1)) {
                    self.discard_arrival(stray);
                }
            }
            return Ok(id);
        }
        let lanes = matcher.contexts.len();
        if lanes == SLOTS {
            return Err(Error::new(format!(
                "{} communicators exist; free some",
                SLOTS / 2
            )));
        }
        matcher.contexts.resize_with(lanes + 2, Context::default);
        Ok(lanes as u32 / 2)
    }

    /// Takes over from the protocol of an earlier start, whose contexts and requests may still be
    /// dropped, so that their numbers never stand for new ones.
    pub fn take_over(&mut self, earlier: &mut Self) {
        let lanes = earlier.core.matcher.contexts.len();
        (self.core.matcher.contexts).resize_with(lanes, Context::default);
        std::mem::swap(&mut self.core.requests, &mut earlier.core.requests);
    }

    /// Says who the source ranks of a context are.
    pub fn bind_context(&mut self, id: u32, members: &Arc<[Peer]>) {
        for lane in self.core.matcher.lanes(id) {
            lane.members = Some(members.clone());
        }
    }

    pub fn free_context(&mut self, id: u32) {
        if id >= RESERVED {
            self.core.matcher.freed.push_back(id);
            for lane in self.core.matcher.lanes(id) {
                lane.receives.recent.shrink_to_fit();
                lane.messages.recent.shrink_to_fit();
            }
        }
    }
}
