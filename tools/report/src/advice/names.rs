//! Names sets of ranks in sentences.

use std::collections::{BTreeMap, BTreeSet};

use trunkline_bootstrap::ranges;

use crate::Report;

/// A set of ranks that needs more ranges than this is cut short.
const MOST_RANGES: usize = 12;

impl Report {
    /// Names the ranks at `indices`, as in `ranks 0-3,8 and rank 0 of spawned world 1`, if any.
    pub(super) fn name(&self, indices: impl IntoIterator<Item = usize>) -> Option<String> {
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
    pub(super) fn subject(&self, indices: impl IntoIterator<Item = usize>) -> Option<String> {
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
