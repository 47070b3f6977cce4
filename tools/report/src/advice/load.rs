//! Gives advice on how the program uses its processors and its messages.

use crate::{Rank, Report};

/// In a shorter life, waiting is mostly for other ranks to start.
const SHORTEST_SECONDS: f64 = 2.0;
/// The share of its time from which a rank waits much.
const MUCH_WAITING: f64 = 0.4;
/// The share of its time up to which a rank hardly waits.
const LITTLE_WAITING: f64 = 0.1;

/// The largest message that counts as tiny.
const TINY_BYTES: u64 = 64;
/// The share of a job's messages that are tiny in a flood.
const FLOOD_SHARE: f64 = 0.8;
/// How many messages a rank sends in a flood, in all and in each second.
const FLOOD_MESSAGES: f64 = 1e6;
const FLOOD_RATE: f64 = 1e5;

impl Report {
    pub(super) fn oversubscription(&self) -> Option<String> {
        let crowded = (0..self.ranks.len()).filter(|&index| self.ranks[index].oversubscribed);
        Some(format!(
            "{} ran on a host with more ranks than processors, where ranks take turns and each \
             message may wait for one. For speed, start fewer ranks on each host or add hosts.",
            self.subject(crowded)?
        ))
    }

    pub(super) fn imbalance(&self) -> Option<String> {
        // The ranks of a stuck job wait for another reason, and spawned worlds have other roles.
        if self.stuck.is_some() {
            return None;
        }
        let judged = |rank: &Rank| rank.measured && rank.world == 0;
        let shares: Vec<(usize, f64)> = (self.ranks.iter().enumerate())
            .filter(|(_, rank)| judged(rank) && rank.seconds >= SHORTEST_SECONDS)
            .map(|(index, rank)| (index, rank.waiting_seconds / rank.seconds))
            .collect();
        let busy = shares.iter().filter(|(_, share)| *share <= LITTLE_WAITING);
        let idle = shares.iter().filter(|(_, share)| *share >= MUCH_WAITING);
        let idle_count = idle.clone().count();
        if idle_count * 2 < shares.len() {
            return None;
        }
        let mean = idle.clone().map(|(_, share)| share.min(1.0)).sum::<f64>() / idle_count as f64;
        Some(format!(
            "The load is uneven: {} hardly waited, while {} waited {:.0}% of the time. Move work \
             away from the busy ranks, or look for a slow or shared processor under them.",
            self.name(busy.map(|(index, _)| *index))?,
            self.name(idle.map(|(index, _)| *index))?,
            mean * 100.0
        ))
    }

    pub(super) fn tiny_messages(&self) -> Option<String> {
        let messages_up_to = |bytes: u64| -> f64 {
            let classes = self.sizes.iter().filter(|class| class.up_to <= bytes);
            classes.map(|class| class.messages as f64).sum()
        };
        let share = messages_up_to(TINY_BYTES) / messages_up_to(u64::MAX).max(1.0);
        if share < FLOOD_SHARE {
            return None;
        }
        let mut sent: Vec<f64> = (self.ranks.iter())
            .map(|rank| rank.to_other_worlds.messages as f64 + rank.unlisted.messages as f64)
            .collect();
        for pair in &self.pairs {
            if let Some(sent) = sent.get_mut(pair.from as usize) {
                *sent += pair.messages as f64;
            }
        }
        let flooding = (0..sent.len())
            .filter(|&at| sent[at] >= FLOOD_MESSAGES.max(FLOOD_RATE * self.ranks[at].seconds));
        Some(format!(
            "{} sent over {FLOOD_RATE} messages a second, and {:.0}% of the job's messages have at \
             most {TINY_BYTES} bytes, so their number costs more than their data. Gather small \
             values into fewer, larger messages or collectives.",
            self.subject(flooding)?,
            share * 100.0
        ))
    }
}
