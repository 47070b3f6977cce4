//! Hands out context ids, and remembers which processes are behind each context's source ranks.
//!
//! An id stands for two matching spaces: `2 * id` for the program's messages, and `2 * id + 1` for
//! those of collectives. Envelopes and patterns hold these doubled numbers.

use super::envelope::Pattern;
use crate::error::Error;
use crate::frame::SLOTS;
use crate::group::{Members, Run};
use std::collections::VecDeque;

/// The world's, the process's own, and the well-known one.
const RESERVED: u32 = 3;
/// Freed ids rest behind this many others, so that a stray late message finds no new owner.
const RESTING: usize = 64;

pub(crate) struct Contexts {
    members: Vec<Option<Members>>,
    freed: VecDeque<u32>,
    /// What names the communicator behind an id, until that id is handed out again.
    identities: Vec<Option<u64>>,
    /// Ids lie below this.
    limit: u32,
}

impl Contexts {
    /// The id of the context that needs no exchange, and has no members of its own.
    pub const WELL_KNOWN: u32 = 2;

    pub fn new() -> Self {
        Self {
            members: vec![None; RESERVED as usize],
            freed: VecDeque::new(),
            identities: Vec::new(),
            limit: (SLOTS / 2) as u32,
        }
    }

    /// Keeps to the number of matching spaces that a fabric has.
    pub fn limit_to(&mut self, spaces: u32) {
        self.limit = spaces.min(SLOTS as u32) / 2;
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
        // Once every id has been used, none can be left to rest.
        self.allocate_new(0).or_else(|exhausted| {
            let index = self.freed.iter().position(|&id| is_unused(id));
            index.and_then(|it| self.freed.remove(it)).ok_or(exhausted)
        })
    }

    /// Takes the lowest id from `least` up that is new, or that has rested and `is_unused`.
    pub fn allocate_from(
        &mut self,
        least: u32,
        is_unused: impl Fn(u32) -> bool,
    ) -> Result<u32, Error> {
        let rested = self
            .freed
            .iter()
            .take(self.freed.len().saturating_sub(RESTING));
        let fitting = rested
            .enumerate()
            .filter(|&(_, &id)| id >= least && is_unused(id));
        match fitting.min_by_key(|&(_, &id)| id) {
            Some((index, &id)) => {
                self.freed.remove(index);
                Ok(id)
            }
            None => self.allocate_new(least),
        }
    }

    fn allocate_new(&mut self, least: u32) -> Result<u32, Error> {
        let id = least.max(self.count());
        if id >= self.limit {
            let remedy = match (self.limit as usize) < SLOTS / 2 {
                true => ", or use the PML ob1, since the fabric's tags hold no more",
                false => "",
            };
            return Err(Error::new(format!(
                "{} communicators exist; free some{remedy}",
                self.limit
            )));
        }
        // Those that are skipped need no rest.
        (self.count()..id).for_each(|skipped| self.freed.push_front(skipped));
        self.members.resize(id as usize + 1, None);
        Ok(id)
    }

    /// Says who the source ranks of a context are.
    pub fn bind(&mut self, id: u32, members: &Members) {
        self.members[id as usize] = Some(members.clone());
    }

    pub fn set_identity(&mut self, id: u32, identity: Option<u64>) {
        self.identities.resize(self.members.len(), None);
        self.identities[id as usize] = identity;
    }

    pub fn find(&self, identity: u64) -> Option<u32> {
        let position = self.identities.iter().position(|&it| it == Some(identity));
        position.map(|id| id as u32)
    }

    pub fn free(&mut self, id: u32) {
        self.freed.extend((id >= RESERVED).then_some(id));
    }

    /// The peers that could send what `pattern` accepts.
    pub fn senders(&self, pattern: Pattern) -> impl Iterator<Item = u32> {
        let lists = self.members[pattern.context as usize / 2]
            .iter()
            .map(Members::list);
        lists.flat_map(move |list| {
            let ranks = match pattern.source() {
                Some(source) => source as usize..source as usize + 1,
                None => 0..list.len(),
            };
            list.slice(ranks).flat_map(Run::ranks)
        })
    }

    /// Whether `peer` is one of those.
    pub fn may_send(&self, peer: u32, pattern: Pattern) -> bool {
        let rank = self.rank_of(pattern.context / 2, peer);
        rank.is_some_and(|rank| pattern.source().is_none_or(|source| source == rank))
    }

    /// The source rank of `peer` in a context, if it is a member.
    pub fn rank_of(&self, id: u32, peer: u32) -> Option<u32> {
        let members = self.members[id as usize].as_ref()?;
        Some(members.list().position(peer)? as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_that_others_propose_is_taken_only_once_it_has_rested() {
        let mut contexts = Contexts::new();
        let ids = Vec::from_iter((0..=RESTING).map(|_| contexts.allocate(|_| true).unwrap()));
        ids.iter().for_each(|&id| contexts.free(id));
        let new = contexts.count();
        assert_eq!(contexts.allocate_from(ids[1], |_| true).unwrap(), new);
        assert_eq!(contexts.allocate_from(0, |_| true).unwrap(), ids[0]);
        assert_eq!(contexts.allocate_from(500, |_| true).unwrap(), 500);
        assert!(contexts.allocate(|_| true).unwrap() > new);
    }
}
