//! Finds a wanted message that is queued behind a flood, at a sender without credit.
//!
//! The standard demands that a started send and a posted receive meet, however many messages lie
//! between them. So a receiver that holds a sender back tells it what its receives and probes want,
//! in `Want` frames. The sender answers `Found` once such a message is in its queue, and only then
//! does it get more room. One at the front of the queue needs no room, and is just `Passed`.
//! A grant of credit makes both sides forget.

use super::frame::{self, Kind, pair};
use super::partner::{Control, Partner};
use super::{Core, Envelope, Ob1, Pattern};
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::mem;
use std::time::Duration;
use trunkline_plugin_sdk::Header;

/// How long a sender is held back before it hears what is wanted. Most get credit sooner.
const DELAY: Duration = Duration::from_millis(10);
/// The time between two looks at the receives, for each request, so that looking costs little.
const PAUSE_PER_REQUEST: Duration = Duration::from_nanos(200);
/// How many different probes are remembered. A loop repeats its probes, so losing some is no harm.
const PROBES: usize = 4096;

/// How many wanted messages pass one by one. A sender with more is talking rather than flooding,
/// and gets room, since each pass waits for a `Want`.
const PASSES: u32 = 16;

/// The receiver's side.
pub(super) struct Wants {
    /// Probes that found nothing while some sender was starved.
    probed: FxHashSet<Pattern>,
    look_at: Duration,
}

/// The receiver's side, for one sender whose credit is withheld.
#[derive(Default)]
pub(super) struct Starved {
    /// When the sender was first seen to have spent its credit.
    since: Option<Duration>,
    told: FxHashSet<Pattern>,
    found: Vec<Pattern>,
}

/// The sender's side, for one receiver.
#[derive(Default)]
pub(super) struct Sought {
    patterns: FxHashSet<Pattern>,
    /// Those that have not been looked up in `queued` yet.
    fresh: Vec<Pattern>,
    /// All that accept one of the first `checked` sends of the backlog.
    queued: FxHashSet<Pattern>,
    checked: usize,
    passes: u32,
}

impl Wants {
    pub const fn new() -> Self {
        Self {
            probed: FxHashSet::with_hasher(FxBuildHasher),
            look_at: Duration::ZERO,
        }
    }

    #[cold]
    pub fn note_probe(&mut self, pattern: Pattern) {
        if self.probed.len() == PROBES {
            self.probed.clear();
        }
        self.probed.insert(pattern);
    }

    #[inline]
    pub fn forget_probes(&mut self) {
        if self.probed.capacity() > 0 {
            self.probed = FxHashSet::default();
        }
    }
}

impl Sought {
    /// Notes that the send at `place` has left the backlog.
    pub fn note_removal(&mut self, place: usize) {
        self.checked -= usize::from(place < self.checked);
    }
}

fn pattern_of(header: Header) -> Pattern {
    Pattern {
        context: frame::slot(header),
        key: header.high,
    }
}

fn patterns_accepting(envelope: Envelope) -> impl Iterator<Item = Pattern> {
    Pattern::WILDCARDS
        .into_iter()
        .map(move |wildcards| Pattern {
            context: envelope.context,
            key: pair(envelope.source, envelope.tag as u32) | wildcards,
        })
}

fn frame_of(kind: Kind, pattern: Pattern) -> Control {
    Control::bare(kind.header(pattern.context, pattern.key))
}

impl Ob1 {
    /// What the receives and the recent probes are waiting for.
    pub(super) fn wanted(&mut self) -> FxHashSet<Pattern> {
        let Core {
            wants,
            matcher,
            requests,
            direct,
            ..
        } = &mut self.core;
        wants
            .probed
            .retain(|&it| matcher.peek_message(it).is_none());
        (requests.posted().map(|(_, pattern)| pattern))
            .chain(direct.pattern())
            .chain(wants.probed.iter().copied())
            .collect()
    }

    /// Tells held-back senders what is wanted of them, and makes room for what they have found.
    pub(super) fn tick_wants(&mut self, now: Duration) {
        let Self { partners, core, .. } = self;
        if now < core.wants.look_at {
            return;
        }
        let is_overdue = |partner: &mut Partner| {
            core.budget.holds_back(partner)
                && (partner.starved.as_mut())
                    .is_some_and(|starved| now >= *starved.since.get_or_insert(now) + DELAY)
        };
        let overdue: FxHashSet<u32> = (core.budget.starved.iter().copied())
            .filter(|&peer| is_overdue(partners.get(peer)))
            .collect();
        core.wants.look_at = now + DELAY / 2;
        if overdue.is_empty() {
            return;
        }
        core.wants.look_at += PAUSE_PER_REQUEST * core.requests.capacity();
        let wanted = self.wanted();
        let Self { partners, core, .. } = self;
        for &pattern in &wanted {
            let senders: Vec<u32> = match core.matcher.senders(pattern) {
                // Anybody may send on the context that well-known teams share.
                [] => overdue.iter().copied().collect(),
                known => (known.iter().map(|peer| peer.0))
                    .filter(|peer| overdue.contains(peer))
                    .collect(),
            };
            for peer in senders {
                core.tell_wanted(partners.get(peer), pattern);
            }
        }
        for peer in overdue {
            core.take_finds(partners.get(peer), &wanted);
        }
    }
}

impl Core {
    fn tell_wanted(&mut self, partner: &mut Partner, pattern: Pattern) {
        if (partner.starved.as_mut()).is_some_and(|starved| starved.told.insert(pattern)) {
            self.queue_control(partner, frame_of(Kind::Want, pattern));
        }
    }

    /// Another sender may have served a receive since it was told, so finds are checked again.
    fn take_finds(&mut self, partner: &mut Partner, wanted: &FxHashSet<Pattern>) {
        let Some(starved) = &mut partner.starved else {
            return;
        };
        let mut is_needed = false;
        for pattern in mem::take(&mut starved.found) {
            starved.told.remove(&pattern);
            self.wants.probed.remove(&pattern);
            is_needed |= wanted.contains(&pattern);
        }
        if is_needed {
            self.allow_for_wanted(partner);
        }
    }

    pub(super) fn take_found(partner: &mut Partner, header: Header) {
        let pattern = pattern_of(header);
        if let Some(starved) = (partner.starved.as_mut()).filter(|it| it.told.contains(&pattern)) {
            starved.found.push(pattern);
        }
    }

    /// The same may be wanted again, and must then be told again.
    pub(super) fn take_passed(partner: &mut Partner, header: Header) {
        if let Some(starved) = &mut partner.starved {
            starved.told.remove(&pattern_of(header));
        }
    }

    pub(super) fn take_want(&mut self, partner: &mut Partner, header: Header) {
        let (sought, pattern) = (partner.sought.get_or_insert_default(), pattern_of(header));
        if sought.patterns.insert(pattern) {
            sought.fresh.push(pattern);
        }
        if !partner.backlog.is_empty() {
            self.list_sending(partner);
        }
    }

    /// Tells the receiver which of its wants the backlog can serve. Returns whether the first send
    /// may go without credit.
    #[cold]
    pub(super) fn answer_wants(&mut self, partner: &mut Partner) -> bool {
        let Some(mut sought) = partner.sought.take() else {
            return false;
        };
        let passes = self.pass_front(partner, &mut sought);
        if !passes {
            self.search_backlog(partner, &mut sought);
        }
        partner.sought = Some(sought);
        passes
    }

    fn pass_front(&mut self, partner: &mut Partner, sought: &mut Sought) -> bool {
        let Some(&front) = partner.backlog.front().filter(|_| sought.passes < PASSES) else {
            return false;
        };
        let mut is_wanted = false;
        for pattern in patterns_accepting(self.sends[front as usize].envelope) {
            if sought.patterns.remove(&pattern) {
                self.queue_control(partner, frame_of(Kind::Passed, pattern));
                is_wanted = true;
            }
        }
        if is_wanted {
            (sought.passes, sought.checked) = (sought.passes + 1, 0);
            sought.queued.clear();
        }
        is_wanted
    }

    /// Looks at each send and each want once.
    fn search_backlog(&mut self, partner: &mut Partner, sought: &mut Sought) {
        for &send in partner.backlog.range(sought.checked..) {
            for pattern in patterns_accepting(self.sends[send as usize].envelope) {
                if sought.queued.insert(pattern) && sought.patterns.contains(&pattern) {
                    sought.fresh.push(pattern);
                }
            }
        }
        sought.checked = partner.backlog.len();
        for pattern in sought.fresh.drain(..) {
            if sought.queued.contains(&pattern) && sought.patterns.remove(&pattern) {
                self.queue_control(partner, frame_of(Kind::Found, pattern));
            }
        }
    }
}
