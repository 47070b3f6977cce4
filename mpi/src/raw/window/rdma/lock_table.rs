//! The format and the rules of a reader-writer lock that needs only reads and writes.
//!
//! Each origin has an [`Entry`] that only it writes, so a write whose outcome is unknown can be
//! repeated. The ranks that address the table share a count of holders and one entry. Whoever wants
//! the lock first marks itself as a holder, then reads the table, and steps back if it finds another.
//! Of two that do so at once, at least one sees the other. Only that keeps them apart; the tickets
//! merely say whose turn it is to try.

use std::time::Duration;

use super::super::shared_lock::{LONGEST_PATIENCE, LockKind, SHORTEST_PATIENCE};

/// The places of a table's words. This one counts the origins' entries that are in use.
pub(super) const USED: usize = 0;
/// The host's readers, and its writers times `HOST_WRITER`.
pub(super) const HOST_HOLDERS: usize = 1;
/// How often in a row the host's readers have passed a waiting writer.
pub(super) const HOST_PASSES: usize = 2;
/// The entry that stands for all who wait on the host.
pub(super) const HOST: usize = 3;
pub(super) const FIRST_ORIGIN: usize = 4;

pub(super) const HOST_WRITER: u64 = 1 << 32;

/// Further origins use messages.
pub(super) const MOST_ORIGINS: usize = 1024;

/// The two locks of a segment.
#[derive(Clone, Copy)]
pub(in super::super) enum Table {
    /// That of `MPI_Win_lock`.
    Epoch,
    /// The one that makes updates atomic. The host takes it as a reader, and orders its own.
    Updates,
}

impl Table {
    /// Where it begins, in words. No cache line holds some of both.
    pub(super) fn start(self, capacity: usize) -> usize {
        self as usize * Self::words(capacity)
    }

    pub(super) fn words(capacity: usize) -> usize {
        (FIRST_ORIGIN + capacity).next_multiple_of(16)
    }
}

/// All but the rank and the ticket lie in one byte, which no copy can tear.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Entry {
    /// It has the lock, or is trying whether it has.
    pub holds: Option<LockKind>,
    /// It has queued with its ticket.
    pub wants: Option<LockKind>,
    /// It looks again only after a message.
    pub is_asleep: bool,
    /// It passes those who wait.
    pub is_impatient: bool,
    /// Who gets that message; below 2^24.
    pub rank: u32,
    pub ticket: u32,
}

impl Entry {
    pub fn encode(self) -> u64 {
        let code = |kind: Option<LockKind>| kind.map_or(0, |kind| kind as u64 + 1);
        let flags = u64::from(self.is_asleep) << 4 | u64::from(self.is_impatient) << 5;
        let names = u64::from(self.rank) << 8 | u64::from(self.ticket) << 32;
        code(self.holds) | code(self.wants) << 2 | flags | names
    }

    pub fn decode(word: u64) -> Self {
        let kind = |code: u64| match code & 3 {
            0 => None,
            1 => Some(LockKind::Shared),
            _ => Some(LockKind::Exclusive),
        };
        Self {
            holds: kind(word),
            wants: kind(word >> 2),
            is_asleep: word & 1 << 4 != 0,
            is_impatient: word & 1 << 5 != 0,
            rank: word as u32 >> 8,
            ticket: (word >> 32) as u32,
        }
    }
}

fn conflicts(other: Option<LockKind>, kind: LockKind) -> bool {
    other.is_some_and(|other| [other, kind].contains(&LockKind::Exclusive))
}

/// How long a reader stays behind a waiting writer, if it has made so many `passes` in a row.
///
/// The present readers may be waiting for it, so it must join them in the end. Its patience grows,
/// so that the writer is not passed for ever.
pub(super) fn patience(passes: u64) -> Duration {
    (SHORTEST_PATIENCE * (1 << passes.min(16))).min(LONGEST_PATIENCE)
}

/// A table's words in use: the table itself, or a copy whose words were read in any order.
pub(super) struct View<F> {
    pub len: usize,
    pub word: F,
}

pub(super) fn view_of(words: &[u64]) -> View<impl Fn(usize) -> u64> {
    View {
        len: words.len(),
        word: |place| words[place],
    }
}

impl<F: Fn(usize) -> u64> View<F> {
    pub fn entry(&self, place: usize) -> Entry {
        Entry::decode((self.word)(place))
    }

    fn others(&self, own: usize) -> impl Iterator<Item = (usize, Entry)> {
        let places = (HOST..self.len).filter(move |&place| place != own);
        places.map(|place| (place, self.entry(place)))
    }

    /// Whether somebody holds the lock in a way that keeps out the entry at `own`.
    pub fn is_held_against(&self, own: usize, kind: LockKind) -> bool {
        let host = match (own, (self.word)(HOST_HOLDERS)) {
            (HOST, _) | (_, 0) => None,
            (_, ..HOST_WRITER) => Some(LockKind::Shared),
            _ => Some(LockKind::Exclusive),
        };
        conflicts(host, kind) || self.others(own).any(|(_, it)| conflicts(it.holds, kind))
    }

    /// How many wait ahead of `own` and keep it out. Without a ticket it is the last.
    pub fn ahead_of(&self, own: usize, kind: LockKind, ticket: Option<u32>) -> usize {
        let is_ahead =
            |place, it: Entry| ticket.is_none_or(|mine| (it.ticket, place) < (mine, own));
        let others = self.others(own);
        (others.filter(|&(place, it)| conflicts(it.wants, kind) && is_ahead(place, it))).count()
    }

    /// Whether a waiting `entry` at `own` has to go on waiting.
    pub fn blocks(&self, own: usize, entry: Entry) -> bool {
        entry.wants.is_some_and(|kind| {
            self.is_held_against(own, kind)
                || !entry.is_impatient && self.ahead_of(own, kind, Some(entry.ticket)) > 0
        })
    }

    /// The tickets begin again whenever nobody waits. If they run out, the places decide.
    pub fn next_ticket(&self) -> u32 {
        let waiting = self.others(USED).filter(|(_, it)| it.wants.is_some());
        (waiting.map(|(_, it)| it.ticket.saturating_add(1)).max()).unwrap_or(0)
    }

    /// The ranks that `own` must wake after it has given up a hold or its place in the queue.
    pub fn sleepers(&self, own: usize) -> impl Iterator<Item = u32> {
        let may_go_on = |place, entry| match place {
            // The entry does not say what all who wait there want.
            HOST => !self.is_held_against(HOST, LockKind::Shared),
            _ => !self.blocks(place, entry),
        };
        let due =
            (self.others(own)).filter(move |&(place, it)| it.is_asleep && may_go_on(place, it));
        due.map(|(_, it)| it.rank)
    }
}
