//! Flow control: who gets credit once the unexpected messages exceed the budget.
//!
//! Under the budget every sender does. Over it, only a sender whose own unexpected messages fit its
//! allowance, so a flood never holds back a sender whose messages are being received. An allowance
//! grows when a wanted message is queued behind the flood (see [`super::wants`]), or when nothing
//! else can move.

use super::receiver::Receiver;
use super::unexpected::UnexpectedStore;
use super::wants::WantsTold;
use crate::bml::Pipe;
use crate::frame::Kind;
use crate::lock::is_progress_thread;
use crate::pml::base::{Awaited, Base, Pattern};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

/// How long a receiver matches nothing before it counts as stalled.
const STALL: Duration = Duration::from_millis(100);
/// How long a stall lasts before the receiver guesses that the flood is the cause.
const LONG_STALL: Duration = Duration::from_secs(3);
/// The part of the budget that such a guess adds.
const GUESS_DIVISOR: usize = 16;
/// Time outside MPI is no stall, so longer gaps between ticks count as this much.
const TICK: Duration = Duration::from_millis(20);
/// How long a sender is held back before it hears what is wanted. Most get credit sooner.
const WANT_DELAY: Duration = Duration::from_millis(10);
/// The time between two looks at the receives, for each request, so that looking costs little.
const PAUSE_PER_REQUEST: Duration = Duration::from_nanos(200);
/// How many different probes are remembered. A loop repeats its probes, so losing some is no harm.
const PROBES: usize = 4096;
/// A sender keeps a copy of its frames until their credit returns. Each peer returns it often enough
/// that those copies add up to about this, but for no less than the second figure.
const UNACKNOWLEDGED: usize = 1 << 20;
const LEAST_BATCH: usize = 16 << 10;

/// A sender whose credit is withheld.
#[derive(Default)]
struct Starved {
    /// When it was first seen to have spent its credit.
    since: Option<Duration>,
    wants: WantsTold,
}

#[derive(Default)]
pub(crate) struct Credits {
    /// The bytes of unexpected messages above which senders wait.
    budget: usize,
    /// What guesses have added to the budget, until the next match.
    loan: usize,
    /// Each sender's whole credit.
    window: usize,
    /// Credit is returned once a sender has used this much.
    batch: usize,
    /// How many bytes of a peer's unexpected messages are kept even over the budget.
    allowances: FxHashMap<u32, usize>,
    starved: BTreeMap<u32, Starved>,
    /// Probes that found nothing while some sender was starved.
    probed: FxHashSet<Pattern>,
    /// When starved senders are next told what is wanted.
    tell_at: Duration,
    /// For how long nothing has been matched.
    stalled: Duration,
    last_tick: Duration,
}

impl Credits {
    pub fn new(budget: usize, window: usize, ranks: u32) -> Self {
        let share = UNACKNOWLEDGED / ranks.saturating_sub(1).max(1) as usize;
        Self {
            budget,
            window,
            batch: share.max(LEAST_BATCH).min(window / 4),
            ..Self::default()
        }
    }

    /// Whether a sender that has `used` this much is due for [`Self::grant_or_starve`].
    #[inline(always)]
    pub fn is_renewal_due(&self, used: usize) -> bool {
        used >= self.batch
    }

    #[cold]
    pub(super) fn grant_or_starve(&mut self, pipe: &mut Pipe<'_>, unexpected: &UnexpectedStore) {
        if self.starved.contains_key(&pipe.peer) {
            return;
        }
        if self.has_room(pipe.peer, unexpected) {
            pipe.grant_credit();
        } else {
            self.starved.insert(pipe.peer, Starved::default());
        }
    }

    fn has_room(&self, peer: u32, unexpected: &UnexpectedStore) -> bool {
        let allowance = || (self.window / 4).max(*self.allowances.get(&peer).unwrap_or(&0));
        unexpected.bytes() <= self.budget + self.loan || unexpected.bytes_from(peer) <= allowance()
    }

    /// Takes a starved sender's `Found` or `Passed`.
    pub fn take_answer(&mut self, peer: u32, kind: Kind, pattern: Pattern) {
        if let Some(starved) = self.starved.get_mut(&peer) {
            starved.wants.take_answer(kind, pattern);
        }
    }

    /// Hears of a probe that has found nothing.
    #[inline(always)]
    pub fn note_probe(&mut self, pattern: Pattern) {
        if !self.starved.is_empty() {
            self.remember_probe(pattern);
        }
    }

    #[cold]
    fn remember_probe(&mut self, pattern: Pattern) {
        if self.probed.len() == PROBES {
            self.probed.clear();
        }
        self.probed.insert(pattern);
    }

    pub fn forget(&mut self, peer: u32) {
        self.starved.remove(&peer);
        self.allowances.remove(&peer);
    }

    /// Feeds starved senders for whom there is room. Returns when to look again.
    pub fn tick(
        &mut self,
        base: &mut Base,
        receiver: &mut Receiver,
        now: Duration,
    ) -> Option<Duration> {
        if self.starved.is_empty() {
            self.probed = FxHashSet::default();
            return None;
        }
        if !is_progress_thread() {
            self.stalled += (now - mem::replace(&mut self.last_tick, now)).min(TICK);
        }
        if receiver.take_has_matched() {
            (self.stalled, self.loan) = (Duration::ZERO, 0);
        }
        if now >= self.tell_at {
            self.exchange_wants(base, receiver, now);
        }
        self.feed_starved(base, receiver.unexpected());
        Some(now + TICK / 2)
    }

    fn feed_starved(&mut self, base: &mut Base, unexpected: &UnexpectedStore) {
        let mut starved = mem::take(&mut self.starved);
        starved.retain(|&peer, _| {
            let has_room = self.has_room(peer, unexpected);
            if has_room {
                base.bml.pipe(peer).grant_credit();
            }
            !has_room
        });
        self.starved = starved;
    }

    /// The senders that have spent their credit, and get none.
    fn held_back(&self, base: &mut Base) -> Vec<u32> {
        let is_held_back = |&peer: &u32| {
            let pipe = base.bml.pipe(peer);
            pipe.used_credit() >= self.window && !pipe.has_failed()
        };
        self.starved.keys().copied().filter(is_held_back).collect()
    }

    /// What the receives and the recent probes are waiting for.
    fn wanted(&mut self, base: &Base, receiver: &mut Receiver) -> FxHashSet<Pattern> {
        self.probed.retain(|&it| !receiver.has_message_for(it));
        (base.requests.posted().map(|(_, pattern)| pattern))
            .chain(receiver.blocking.pattern())
            .chain(self.probed.iter().copied())
            .collect()
    }

    /// Tells held-back senders what is wanted of them, and makes room for what they have found.
    fn exchange_wants(&mut self, base: &mut Base, receiver: &mut Receiver, now: Duration) {
        let mut overdue = self.held_back(base);
        overdue.retain(|peer| {
            let starved = self.starved.get_mut(peer);
            starved.is_some_and(|it| now >= *it.since.get_or_insert(now) + WANT_DELAY)
        });
        self.tell_at = now + WANT_DELAY / 2;
        if overdue.is_empty() {
            return;
        }
        self.tell_at += PAUSE_PER_REQUEST * base.requests.capacity();
        let wanted = self.wanted(base, receiver);
        for &pattern in &wanted {
            let mut senders: Vec<u32> = base.contexts.senders(pattern).collect();
            match senders.is_empty() {
                // Anybody may send on the well-known context.
                true => senders.clone_from(&overdue),
                false => senders.retain(|peer| overdue.binary_search(peer).is_ok()),
            }
            for peer in senders {
                let wants = &mut self.starved.entry(peer).or_default().wants;
                wants.tell(&mut base.bml.pipe(peer), pattern);
            }
        }
        let unexpected = receiver.unexpected();
        for peer in overdue {
            let found = self.starved.entry(peer).or_default().wants.take_found();
            found.iter().for_each(|it| _ = self.probed.remove(it));
            // Another sender may have served a receive since this one was told.
            if found.iter().any(|pattern| wanted.contains(pattern)) {
                self.allow(peer, unexpected, 4);
                // The windows alone can exceed the budget by less than this, which is not worth a word.
                if unexpected.bytes() > self.budget + self.budget / 2 {
                    self.warn_of_growth(base);
                }
            }
        }
    }

    /// Lets a sender's unexpected messages grow by one in `parts`, and at least by a window.
    fn allow(&mut self, peer: u32, unexpected: &UnexpectedStore, parts: usize) {
        let held = unexpected.bytes_from(peer);
        self.allowances
            .insert(peer, held + (held / parts).max(self.window));
    }

    fn warn_of_growth(&self, base: &Base) {
        let text = format!(
            "rank {} holds over {} bytes of messages that it has not asked for, and waits for \
             something behind them, so it buffers more. Post receives earlier, or raise \
             pml_ob1_unexpected_budget",
            base.procs.rank(),
            self.budget
        );
        base.bml.notices().queue("budget", text);
    }

    /// Whether senders get no credit, and nothing has been matched for a while.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        !self.starved.is_empty() && self.stalled >= STALL
    }

    /// Makes room in a stall if the program depends on more buffering, or may do so.
    ///
    /// `awaited` is what its only thread is blocked on; `None` if it polls or has other threads, and
    /// so may yet receive the flood. `is_watched` says that [`Self::end_standstill`] follows if the
    /// whole job comes to wait.
    #[cold]
    pub fn relieve_stall(
        &mut self,
        base: &mut Base,
        receiver: &mut Receiver,
        awaited: Option<Awaited>,
        is_watched: bool,
    ) {
        let (is_long, held_back) = (self.stalled >= LONG_STALL, self.held_back(base));
        if held_back.is_empty() || !is_long && (is_watched || awaited.is_none()) {
            return;
        }
        let patterns = match awaited {
            Some(awaited) => patterns_of(awaited, base, receiver),
            None => self.wanted(base, receiver).into_iter().collect(),
        };
        let flooders = patterns.into_iter().find_map(|pattern| {
            let senders = base.contexts.senders(pattern);
            let others = senders.filter(|&peer| peer != base.procs.rank());
            let flooders = others.map(|peer| held_back.binary_search(&peer).ok().map(|_| peer));
            flooders
                .collect::<Option<Vec<_>>>()
                .filter(|all| !all.is_empty())
        });
        let unexpected = receiver.unexpected();
        match flooders {
            // Such a sender may still be doing something else, which only the launcher can rule out.
            Some(flooders) if !is_watched && awaited.is_some() => {
                self.resume(base, unexpected, &flooders)
            }
            _ if is_long => {
                // A long wait for a rank that computes looks the same, so it must cost little.
                let pace = if flooders.is_some() || !is_watched {
                    self.loan
                } else {
                    0
                };
                self.loan = self
                    .loan
                    .max(unexpected.bytes().saturating_sub(self.budget))
                    + pace.max(self.budget / GUESS_DIVISOR);
                self.resume(base, unexpected, &[]);
            }
            _ => {}
        }
    }

    /// Hears that every rank of the job waits, so that only more buffering can help.
    pub fn end_standstill(&mut self, base: &mut Base, receiver: &Receiver) {
        let held_back = self.held_back(base);
        if self.is_stalled() && !held_back.is_empty() {
            self.resume(base, receiver.unexpected(), &held_back);
        }
    }

    /// Ends a stall. Doubling the allowance of `senders` does so in few steps, whatever the budget.
    fn resume(&mut self, base: &mut Base, unexpected: &UnexpectedStore, senders: &[u32]) {
        senders
            .iter()
            .for_each(|&peer| self.allow(peer, unexpected, 1));
        self.stalled = Duration::ZERO;
        self.warn_of_growth(base);
        self.feed_starved(base, unexpected);
    }
}

/// The receives without which a wait cannot end.
fn patterns_of(awaited: Awaited, base: &Base, receiver: &Receiver) -> Vec<Pattern> {
    match awaited {
        Awaited::BlockingReceive => receiver.blocking.pattern().into_iter().collect(),
        Awaited::Probe(pattern) => vec![pattern],
        Awaited::Request(id) => base.requests.pattern(id).into_iter().collect(),
        Awaited::Collective(context, _) => (base.requests.posted().map(|(_, pattern)| pattern))
            .filter(|pattern| pattern.context == 2 * context + 1)
            .collect(),
        Awaited::Anything | Awaited::Outside | Awaited::Finalize => Vec::new(),
    }
}
