//! Finds a wanted message that is queued behind a flood, at a sender without credit.
//!
//! The standard demands that a started send and a posted receive meet, however many messages lie
//! between them. So a receiver that holds a sender back tells it what its receives and probes want,
//! in `Want` frames. The sender answers `Found` once such a message is in its queue, and only then
//! does it get more room. One at the front of the queue needs no room, and is just `Passed`.
//! A grant of credit makes both sides forget.

use crate::bml::Pipe;
use crate::frame::Kind;
use crate::pml::base::{Envelope, Pattern};
use rustc_hash::FxHashSet;
use std::mem;

/// How many wanted messages pass one by one. A sender with more is talking rather than flooding,
/// and gets room, since each pass waits for a `Want`.
const PASSES: u32 = 16;

fn post(pipe: &mut Pipe<'_>, kind: Kind, pattern: Pattern) {
    pipe.post(kind.header(pattern.context, pattern.key));
}

/// The receiver's side, for one sender whose credit is withheld.
#[derive(Default)]
pub(super) struct WantsTold {
    told: FxHashSet<Pattern>,
    found: Vec<Pattern>,
}

impl WantsTold {
    pub fn tell(&mut self, pipe: &mut Pipe<'_>, pattern: Pattern) {
        if self.told.insert(pattern) {
            post(pipe, Kind::Want, pattern);
        }
    }

    /// Takes a `Found` or a `Passed`. After the latter the same may be wanted, and told, again.
    pub fn take_answer(&mut self, kind: Kind, pattern: Pattern) {
        if kind == Kind::Passed {
            self.told.remove(&pattern);
        } else if self.told.contains(&pattern) {
            self.found.push(pattern);
        }
    }

    /// What the sender has found since the last call.
    pub fn take_found(&mut self) -> Vec<Pattern> {
        self.found.iter().for_each(|it| _ = self.told.remove(it));
        mem::take(&mut self.found)
    }
}

/// The sender's side, for one receiver.
#[derive(Default)]
pub(super) struct WantsHeard {
    patterns: FxHashSet<Pattern>,
    /// Those that have not been looked up in `queued` yet.
    fresh: Vec<Pattern>,
    /// All that accept one of the first `checked` sends of the backlog.
    queued: FxHashSet<Pattern>,
    checked: usize,
    passes: u32,
}

impl WantsHeard {
    pub fn add(&mut self, pattern: Pattern) {
        if self.patterns.insert(pattern) {
            self.fresh.push(pattern);
        }
    }

    /// Notes that the send at `place` has left the backlog.
    pub fn note_removal(&mut self, place: usize) {
        self.checked -= usize::from(place < self.checked);
    }

    /// Tells the receiver which of its wants the backlog, which has `len` sends, can serve. Returns
    /// whether the first send may go without credit. It looks at each send and each want once.
    #[cold]
    pub fn answer(
        &mut self,
        pipe: &mut Pipe<'_>,
        len: usize,
        backlog: impl Fn(usize) -> Envelope,
    ) -> bool {
        let mut passes = false;
        for pattern in backlog(0).patterns() {
            if self.passes < PASSES && self.patterns.remove(&pattern) {
                post(pipe, Kind::Passed, pattern);
                passes = true;
            }
        }
        if passes {
            (self.passes, self.checked) = (self.passes + 1, 0);
            self.queued.clear();
            return true;
        }
        for pattern in (self.checked..len).flat_map(|place| backlog(place).patterns()) {
            if self.queued.insert(pattern) && self.patterns.contains(&pattern) {
                self.fresh.push(pattern);
            }
        }
        self.checked = len;
        for pattern in self.fresh.drain(..) {
            if self.queued.contains(&pattern) && self.patterns.remove(&pattern) {
                post(pipe, Kind::Found, pattern);
            }
        }
        false
    }
}
