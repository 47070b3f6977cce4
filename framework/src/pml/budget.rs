//! Flow control: senders get credit only while unexpected messages fit the budget.

use super::frame::{Kind, pair};
use super::partner::{Control, Partner};
use super::{Core, Ob1};
use std::time::Duration;

/// What each ordered frame costs beyond its payload.
pub(super) const FRAME_COST: usize = 128;

/// How long a receiver may match nothing while it wants a message from a sender that it holds back.
const DIRECT_STALL: Duration = Duration::from_millis(100);
/// The same while it waits for others, who may in turn be waiting for that sender.
const INDIRECT_STALL: Duration = Duration::from_secs(3);
/// Time outside MPI is no stall, so longer gaps between ticks count as this much.
const TICK: Duration = Duration::from_millis(20);

pub(super) struct Budget {
    limit: usize,
    step: usize,
    /// Each sender's whole credit.
    window: usize,
    /// Credit is returned once a sender has used this much.
    pub batch: usize,
    /// Senders whose credit is withheld.
    starved: Vec<u32>,
    /// A message was matched since the last tick.
    pub moved: bool,
    /// A probe found nothing since the last tick.
    pub probed: bool,
    stalled: Duration,
    last_tick: Duration,
}

impl Budget {
    pub const fn new(limit: usize, window: u32) -> Self {
        Self {
            limit,
            step: limit,
            window: window as usize,
            batch: window as usize / 4,
            starved: Vec::new(),
            moved: false,
            probed: false,
            stalled: Duration::ZERO,
            last_tick: Duration::ZERO,
        }
    }

    pub fn forget(&mut self, peer: u32) {
        self.starved.retain(|&starved| starved != peer);
    }
}

impl Core {
    /// Books an ordered frame against its sender's credit.
    #[inline(always)]
    pub(super) fn charge(&mut self, partner: &mut Partner, payload: usize) {
        partner.used += payload + FRAME_COST;
        if partner.used >= self.budget.batch {
            self.grant(partner);
        }
    }

    #[cold]
    fn grant(&mut self, partner: &mut Partner) {
        if self.arrivals.bytes > self.budget.limit {
            if !std::mem::replace(&mut partner.starved, true) {
                self.budget.starved.push(partner.index);
            }
            return;
        }
        let granted = partner.used.min(u32::MAX as usize);
        partner.used -= granted;
        partner.granted -= granted as i64;
        let header = Kind::Credit.header(0, pair(granted as u32, partner.inbound.expected));
        self.queue_control(partner, Control::bare(header));
    }
}

impl Ob1 {
    /// Feeds starved senders once there is room, and makes room if the receiver is stuck behind
    /// them. Returns when to look again.
    pub(super) fn tick_budget(&mut self, now: Duration) -> Option<Duration> {
        if self.core.budget.starved.is_empty() {
            return None;
        }
        let budget = &mut self.core.budget;
        let elapsed = (now - std::mem::replace(&mut budget.last_tick, now)).min(TICK);
        budget.stalled = if std::mem::take(&mut budget.moved) {
            Duration::ZERO
        } else {
            budget.stalled + elapsed
        };
        if self.is_stuck() {
            self.grow_budget();
        }
        if self.core.arrivals.bytes <= self.core.budget.limit {
            for peer in std::mem::take(&mut self.core.budget.starved) {
                let partner = self.partners.get(peer);
                partner.starved = false;
                self.core.grant(partner);
            }
        }
        Some(now + TICK / 2)
    }

    fn is_stuck(&mut self) -> bool {
        let Core {
            budget,
            requests,
            matcher,
            direct,
            ..
        } = &mut self.core;
        if budget.stalled < DIRECT_STALL {
            budget.probed = false;
            return false;
        }
        let mut held_back = budget.starved.clone();
        held_back.retain(|&peer| self.partners.get(peer).used >= budget.window);
        let mut patterns = requests
            .posted()
            .map(|(_, pattern)| pattern)
            .chain(direct.pattern());
        let wanted = budget.probed
            || patterns.any(|pattern| {
                matcher
                    .senders(pattern)
                    .iter()
                    .any(|peer| held_back.contains(&peer.0))
            });
        !held_back.is_empty() && (wanted || budget.stalled >= INDIRECT_STALL)
    }

    fn grow_budget(&mut self) {
        let Core {
            budget,
            arrivals,
            wire,
            rank,
            ..
        } = &mut self.core;
        budget.stalled = Duration::ZERO;
        // Doubling ends a stall in few steps, however small the budget was set.
        budget.limit =
            arrivals.bytes.max(budget.limit) + budget.step.max(budget.limit.min(64 << 20));
        let text = format!(
            "rank {rank} holds over {} bytes of messages that it has not asked for, and waits for \
             something behind them, so it buffers more. Post receives earlier, or raise \
             pml_ob1_unexpected_budget",
            budget.step
        );
        wire.surroundings.notice("budget", &text);
    }
}
