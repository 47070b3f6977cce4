//! Gives advice on floods of tiny messages.

use super::times::{Finding, Times};
use crate::Report;
use crate::profile::Site;

/// The largest message that counts as tiny.
const TINY_BYTES: u64 = 64;
/// The share of a job's messages that are tiny in a flood.
const FLOOD_SHARE: f64 = 0.8;
/// How many messages a rank sends in a flood, in all and in each second.
const FLOOD: [f64; 2] = [2e4, 2e4];
/// The share of the run that they must take.
const LEAST_COST: f64 = 0.25;
/// The flood that is certain to matter, for a report without a profile.
const GREAT_FLOOD: [f64; 2] = [1e6, 1e5];

impl Report {
    pub(super) fn tiny_messages(&self, times: Option<&Times>) -> Option<Finding> {
        let messages_up_to = |bytes: u64| -> f64 {
            let classes = self.sizes.iter().filter(|class| class.up_to <= bytes);
            classes.map(|class| class.messages as f64).sum()
        };
        let share = messages_up_to(TINY_BYTES) / messages_up_to(u64::MAX).max(1.0);
        let mut sent = self.messages_sent();
        let mut seconds = Vec::from_iter(self.ranks.iter().map(|rank| rank.seconds));
        let (mut cost, mut details) = (0.0, String::new());
        if let Some(times) = times {
            // One call of a collective counts as a message to each of many ranks.
            for rank in &times.ranks {
                sent[rank.rank as usize] = sent[rank.rank as usize].min(rank.mpi.calls as f64);
                seconds[rank.rank as usize] -= rank.delayed_seconds;
            }
            // Where a rank computes between them, its partners' waits hide the cost.
            let moving = times
                .ranks
                .iter()
                .map(|it| it.mpi.seconds - it.mpi.late_seconds - it.file_seconds);
            let spent = moving.fold(times.communication, f64::max);
            if spent < LEAST_COST * times.run {
                return None;
            }
            let is_tiny = |site: &&Site| {
                let is_receive =
                    site.call.to_lowercase().contains("recv") && !site.call.contains("end");
                !is_receive
                    && (1..=TINY_BYTES.saturating_mul(site.totals.calls))
                        .contains(&site.totals.bytes)
            };
            let site =
                (times.profile.sites.iter().filter(is_tiny)).max_by_key(|it| it.totals.calls);
            details = format!(" Communication took {}.", times.describe(spent));
            details.extend(site.map(|site| format!(" Most come from {}.", site.describe())));
            cost = spent / 2.0;
        }
        let [count, rate] = if times.is_some() { FLOOD } else { GREAT_FLOOD };
        let is_flooding = |&at: &usize| sent[at] >= count.max(rate * seconds[at]);
        let flooding = (0..sent.len()).filter(is_flooding);
        let rates = (flooding.clone()).map(|at| sent[at] / seconds[at].max(1e-3));
        let text = format!(
            "{} sent a flood of tiny messages, up to {:.0} a second: {:.0}% of the job's messages \
             have at most {TINY_BYTES} bytes, so their number costs more than their data.{details} \
             Gather small values into fewer, larger messages or collectives.",
            self.subject(flooding)?,
            rates.fold(0.0, f64::max),
            share * 100.0
        );
        (share >= FLOOD_SHARE).then_some(Finding { cost, text })
    }

    fn messages_sent(&self) -> Vec<f64> {
        let mut sent: Vec<f64> = (self.ranks.iter())
            .map(|rank| rank.to_other_worlds.messages as f64 + rank.unlisted.messages as f64)
            .collect();
        for pair in &self.pairs {
            if let Some(sent) = sent.get_mut(pair.from as usize) {
                *sent += pair.messages as f64;
            }
        }
        sent
    }
}
