//! The report's traffic between pairs of ranks, of which only the heaviest are kept in a large job.

use std::cmp::Reverse;

use trunkline_report::{Pair, Rank, Volume};

/// Enough for all pairs of 1,024 ranks.
const MOST: usize = 1 << 20;
/// The ranks of a larger job take so much room themselves that it keeps a quarter of that.
const LARGE_JOB: usize = 16_384;

#[derive(Default)]
pub struct Pairs {
    /// A pair may be here several times, until they are merged.
    pairs: Vec<Pair>,
    /// The weight of the heaviest pair that has been left out.
    floor: Option<(u64, u64)>,
}

impl Pairs {
    pub fn add(&mut self, pair: Pair, ranks: &mut [Rank]) {
        if Some(weight(&pair)) <= self.floor {
            return leave_out(&pair, ranks);
        }
        self.pairs.push(pair);
        if self.pairs.len() >= most(ranks) + most(ranks) / 4 {
            self.prune(ranks);
        }
    }

    /// The pairs, sorted by sender and then by receiver.
    pub fn finish(mut self, ranks: &mut [Rank]) -> Vec<Pair> {
        self.prune(ranks);
        self.pairs.sort_unstable_by_key(|it| (it.from, it.to));
        self.pairs
    }

    fn prune(&mut self, ranks: &mut [Rank]) {
        self.pairs.sort_unstable_by_key(|it| (it.from, it.to));
        self.pairs.dedup_by(|next, kept| {
            let is_same = (next.from, next.to) == (kept.from, kept.to);
            if is_same {
                kept.messages = kept.messages.saturating_add(next.messages);
                kept.bytes = kept.bytes.saturating_add(next.bytes);
                // Routes are numbered as they appear, so this is the later one.
                kept.route = kept.route.max(next.route);
            }
            is_same
        });
        let most = most(ranks);
        if self.pairs.len() > most {
            let (_, first_out, _) =
                (self.pairs).select_nth_unstable_by_key(most, |it| Reverse(weight(it)));
            self.floor = self.floor.max(Some(weight(first_out)));
            (self.pairs.drain(most..)).for_each(|pair| leave_out(&pair, ranks));
        }
    }
}

fn most(ranks: &[Rank]) -> usize {
    if ranks.len() > LARGE_JOB {
        MOST / 4
    } else {
        MOST
    }
}

fn weight(pair: &Pair) -> (u64, u64) {
    (pair.bytes, pair.messages)
}

fn leave_out(
    &Pair {
        from,
        messages,
        bytes,
        ..
    }: &Pair,
    ranks: &mut [Rank],
) {
    ranks[from as usize].unlisted += Volume { messages, bytes };
}
