//! What looks wrong in a report. Each sentence says what is off, for which ranks, and the remedy.

mod load;
mod transports;

use std::collections::{BTreeMap, BTreeSet};

use trunkline_bootstrap::ranges;

use crate::Report;

/// A set of ranks that needs more ranges than this is cut short.
const MOST_RANGES: usize = 12;

/// For each kind of event: what the ranks did, and the remedy.
const EVENTS: [(&str, &str, &str); 3] = [
    (
        "failover",
        "lost a link",
        "Unless the peer died, check that network's cables, switches and firewall, or leave it \
         out with btl_tcp_if_exclude or btl_openib_if_exclude.",
    ),
    (
        "damage",
        "received damaged data",
        "Check the hardware of that rail, and keep --mca pml csum until it is mended, so that such \
         data is sent again.",
    ),
    (
        "budget",
        "outgrew the budget for unexpected messages",
        "Post receives earlier, or raise pml_ob1_unexpected_budget.",
    ),
];

impl Report {
    /// Replaces `advice` with what follows from the other fields, in time linear in the pairs.
    pub fn advise(&mut self) {
        self.advice = (self.without_figures().into_iter())
            .chain(self.warnings())
            .chain(self.slow_transports())
            .chain(self.oversubscription())
            .chain(self.imbalance())
            .chain(self.tiny_messages())
            .collect();
    }

    fn without_figures(&self) -> Option<String> {
        let unmeasured = (0..self.ranks.len()).filter(|&index| !self.ranks[index].measured);
        Some(format!(
            "There are no figures for {}. A rank has none if it never calls Trunkline's MPI_Init, \
             or if its host is lost: check that the program uses this library, and how it ended.",
            self.name(unmeasured)?
        ))
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        EVENTS.iter().filter_map(|(kind, what, remedy)| {
            let events = self.events.iter().filter(|event| event.kind == *kind);
            let first = events.clone().next()?.text.trim_end_matches('.');
            let who = self.subject(events.map(|event| event.rank as usize))?;
            Some(format!(
                "{who} {what}. The first warning was \"{first}\". {remedy}"
            ))
        })
    }

    /// Names the ranks at `indices`, as in `ranks 0-3,8 and rank 0 of spawned world 1`, if any.
    fn name(&self, indices: impl IntoIterator<Item = usize>) -> Option<String> {
        let mut worlds = BTreeMap::<u32, BTreeSet<u32>>::new();
        for rank in indices.into_iter().filter_map(|at| self.ranks.get(at)) {
            worlds.entry(rank.world).or_default().insert(rank.rank);
        }
        let mut names: Vec<String> = (worlds.iter().take(MOST_RANGES))
            .map(|(world, ranks)| match world {
                0 => name_in_world(ranks),
                _ => format!("{} of spawned world {world}", name_in_world(ranks)),
            })
            .collect();
        if worlds.len() > names.len() {
            names.push("ranks of further worlds".to_owned());
        }
        (!names.is_empty()).then(|| names.join(" and "))
    }

    /// The same, to start a sentence.
    fn subject(&self, indices: impl IntoIterator<Item = usize>) -> Option<String> {
        Some(self.name(indices)?.replacen('r', "R", 1))
    }
}

fn name_in_world(ranks: &BTreeSet<u32>) -> String {
    let all = ranges::format(ranks.iter().map(|&rank| rank..rank.saturating_add(1)));
    let all = ranges::label(&all);
    match all.match_indices(',').nth(MOST_RANGES - 1) {
        Some((cut, _)) => format!("{},... ({} in all)", &all[..cut], ranks.len()),
        None => all,
    }
}
