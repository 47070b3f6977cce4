//! Flow control: who gets credit once the unexpected messages exceed the budget.
//!
//! Under the budget every sender does. Over it, only a sender whose own unexpected messages fit its
//! allowance, so a flood never holds back a sender whose messages are being received. An allowance
//! grows when a wanted message is queued behind the flood (see [`super::wants`]), or when nothing
//! else can move.

use super::frame::{Kind, pair};
use super::partner::{Control, Partner};
use super::wants::Starved;
use super::{Core, Ob1, Pattern};
use crate::watchdog::Topic;
use std::mem;
use std::time::Duration;

/// What each ordered frame costs beyond its payload.
pub(super) const FRAME_COST: usize = 128;

/// How long a receiver matches nothing before it counts as stalled.
const STALL: Duration = Duration::from_millis(100);
/// How long a stall lasts before the receiver guesses that the flood is the cause.
const LONG_STALL: Duration = Duration::from_secs(3);
/// The part of the budget that such a guess adds.
const GUESS_DIVISOR: usize = 16;
/// Time outside MPI is no stall, so longer gaps between ticks count as this much.
const TICK: Duration = Duration::from_millis(20);

pub(super) struct Budget {
    limit: usize,
    /// What guesses have added to the limit, until the next match.
    loan: usize,
    /// Each sender's whole credit.
    window: usize,
    /// Credit is returned once a sender has used this much. It is also the least allowance.
    pub batch: usize,
    /// Senders whose credit is withheld.
    pub starved: Vec<u32>,
    /// A message was matched since the last tick.
    pub moved: bool,
    stalled: Duration,
    last_tick: Duration,
}

/// What the program is doing while its process holds senders back.
#[derive(Clone, Copy)]
pub(crate) enum Activity {
    /// Its only thread waits for this.
    Blocked(Topic),
    /// It polls, or has other threads, and so may yet receive the flood.
    Unknown,
}

impl Budget {
    pub const fn new(limit: usize, window: u32) -> Self {
        Self {
            limit,
            loan: 0,
            window: window as usize,
            batch: window as usize / 4,
            starved: Vec::new(),
            moved: false,
            stalled: Duration::ZERO,
            last_tick: Duration::ZERO,
        }
    }

    pub fn forget(&mut self, peer: u32) {
        self.starved.retain(|&starved| starved != peer);
    }

    /// Whether a sender has spent its credit, and gets none.
    pub fn holds_back(&self, partner: &Partner) -> bool {
        partner.starved.is_some() && partner.used >= self.window && !partner.failed
    }
}

impl Core {
    /// Books an ordered frame against its sender's credit.
    #[inline(always)]
    pub(super) fn charge(&mut self, partner: &mut Partner, payload: usize) {
        partner.used += payload + FRAME_COST;
        if partner.used >= self.budget.batch {
            self.grant_or_starve(partner);
        }
    }

    #[cold]
    fn grant_or_starve(&mut self, partner: &mut Partner) {
        if partner.starved.is_none() && !self.try_grant(partner) {
            partner.starved = Some(Box::<Starved>::default());
            self.budget.starved.push(partner.index);
        }
    }

    fn try_grant(&mut self, partner: &mut Partner) -> bool {
        let Self {
            budget, arrivals, ..
        } = self;
        let has_room = arrivals.bytes <= budget.limit + budget.loan
            || arrivals.bytes_from(partner.index) <= budget.batch.max(partner.allowance);
        if has_room {
            let granted = partner.used.min(u32::MAX as usize);
            partner.used -= granted;
            partner.granted -= granted as i64;
            partner.starved = None;
            let header = Kind::Credit.header(0, pair(granted as u32, partner.inbound.expected));
            self.queue_control(partner, Control::bare(header));
        }
        has_room
    }

    /// Lets a sender go on towards a message that is known to be wanted.
    pub(super) fn allow_for_wanted(&mut self, partner: &mut Partner) {
        self.allow(partner, self.arrivals.bytes_from(partner.index) / 4);
        // The windows alone can exceed the budget by less than this, which is not worth a word.
        if self.arrivals.bytes > self.budget.limit + self.budget.limit / 2 {
            self.warn_of_growth();
        }
    }

    fn allow(&mut self, partner: &mut Partner, more: usize) {
        partner.allowance = self.arrivals.bytes_from(partner.index) + more.max(self.budget.window);
    }

    fn warn_of_growth(&self) {
        let text = format!(
            "rank {} holds over {} bytes of messages that it has not asked for, and waits for \
             something behind them, so it buffers more. Post receives earlier, or raise \
             pml_ob1_unexpected_budget",
            self.rank, self.budget.limit
        );
        self.wire.surroundings.notice("budget", &text);
    }
}

impl Ob1 {
    /// Feeds starved senders for whom there is room. Returns when to look again.
    pub(super) fn tick_budget(&mut self, now: Duration) -> Option<Duration> {
        let budget = &mut self.core.budget;
        if budget.starved.is_empty() {
            self.core.wants.forget_probes();
            return None;
        }
        let elapsed = (now - mem::replace(&mut budget.last_tick, now)).min(TICK);
        budget.stalled += elapsed;
        if mem::take(&mut budget.moved) {
            (budget.stalled, budget.loan) = (Duration::ZERO, 0);
        }
        self.tick_wants(now);
        self.feed_starved();
        Some(now + TICK / 2)
    }

    fn feed_starved(&mut self) {
        let mut starved = mem::take(&mut self.core.budget.starved);
        starved.retain(|&peer| !self.core.try_grant(self.partners.get(peer)));
        self.core.budget.starved = starved;
    }

    /// Whether senders get no credit, and nothing has been matched for a while.
    #[inline]
    pub fn is_stalled_by_budget(&self) -> bool {
        !self.core.budget.starved.is_empty() && self.core.budget.stalled >= STALL
    }

    /// Makes room in such a stall if the program depends on more buffering, or may do so.
    /// `overseen` says that [`Self::end_standstill`] follows if the whole job comes to wait.
    #[cold]
    pub fn relieve_stall(&mut self, activity: Activity, overseen: bool) {
        // Such a sender may still be doing something else, which only the overseer can rule out.
        if !overseen && let Some(senders) = self.awaited_flooders(activity) {
            return self.double_allowances(&senders);
        }
        if self.core.budget.stalled < LONG_STALL || self.held_back().is_empty() {
            return;
        }
        let awaits_flooder = match activity {
            Activity::Blocked(_) => self.awaited_flooders(activity).is_some(),
            Activity::Unknown => {
                (self.wanted().into_iter()).any(|it| self.all_held_back(it).is_some())
            }
        };
        let Core {
            budget, arrivals, ..
        } = &mut self.core;
        // A long wait for a rank that computes looks the same, so it must cost little.
        let pace = if awaits_flooder || !overseen {
            budget.loan
        } else {
            0
        };
        budget.loan = (budget.loan.max(arrivals.bytes.saturating_sub(budget.limit)))
            + pace.max(budget.limit / GUESS_DIVISOR);
        self.resume();
    }

    /// Hears that every rank of the job waits, so that only more buffering can help.
    pub fn end_standstill(&mut self) {
        let held_back = self.held_back();
        if self.is_stalled_by_budget() && !held_back.is_empty() {
            self.double_allowances(&held_back);
        }
    }

    /// Doubling ends a stall in few steps, however small the budget was set.
    fn double_allowances(&mut self, senders: &[u32]) {
        for &peer in senders {
            let more = self.core.arrivals.bytes_from(peer);
            self.core.allow(self.partners.get(peer), more);
        }
        self.resume();
    }

    fn resume(&mut self) {
        self.core.budget.stalled = Duration::ZERO;
        self.core.warn_of_growth();
        self.feed_starved();
        self.work();
    }

    fn held_back(&mut self) -> Vec<u32> {
        let budget = &self.core.budget;
        (budget.starved.iter().copied())
            .filter(|&peer| budget.holds_back(self.partners.get(peer)))
            .collect()
    }

    /// The held-back senders without which the program's only thread cannot go on.
    fn awaited_flooders(&mut self, activity: Activity) -> Option<Vec<u32>> {
        let Activity::Blocked(topic) = activity else {
            return None;
        };
        (self.patterns_of(topic).into_iter()).find_map(|it| self.all_held_back(it))
    }

    /// The other processes that could send what `pattern` accepts, if all of them are held back.
    fn all_held_back(&mut self, pattern: Pattern) -> Option<Vec<u32>> {
        let Self { partners, core, .. } = self;
        let senders = core.matcher.senders(pattern).iter().map(|peer| peer.0);
        let held_back: Option<Vec<u32>> = senders
            .filter(|&peer| peer != core.rank)
            .map(|peer| {
                core.budget
                    .holds_back(partners.existing(peer)?)
                    .then_some(peer)
            })
            .collect();
        held_back.filter(|senders| !senders.is_empty())
    }

    /// The receives without which a wait cannot end.
    fn patterns_of(&self, topic: Topic) -> Vec<Pattern> {
        let Core {
            requests, direct, ..
        } = &self.core;
        match topic {
            Topic::DirectReceive => direct.pattern().into_iter().collect(),
            Topic::Probe(pattern) => vec![pattern],
            Topic::Request(id) => requests.pattern(id).into_iter().collect(),
            Topic::Collective(context, _) => (requests.posted().map(|(_, pattern)| pattern))
                .filter(|pattern| pattern.context == 2 * context + 1)
                .collect(),
            Topic::Anything | Topic::Outside | Topic::Finalize => Vec::new(),
        }
    }
}
