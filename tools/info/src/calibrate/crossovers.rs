//! Finds, from the times of each protocol, the message sizes at which one should take over from
//! another.

use std::collections::BTreeMap;
use std::fmt;

use crate::measure::{LARGEST, SMALLEST};

/// A size changes its protocol only to become this many times as fast: less may be noise.
const WORTHWHILE: f64 = 1.15;

/// An eager message that comes before its receive is held whole, so speed is not all that counts.
const HIGHEST_EAGER_LIMIT: u64 = 1 << 20;
/// Programs rely on small sends not blocking, so no gain lowers a limit to less than this.
const LOWEST_EAGER_LIMIT: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    Eager,
    Rendezvous,
    Direct,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Crossovers {
    pub eager_limit: u64,
    /// `None` on a rail that cannot copy directly.
    pub rdma_threshold: Option<u64>,
}

impl Protocol {
    pub fn offered(rdma: bool) -> impl Iterator<Item = Self> {
        let always = [Self::Eager, Self::Rendezvous].into_iter();
        always.chain(rdma.then_some(Self::Direct))
    }

    /// The crossovers that give every size of a sweep to this protocol.
    pub fn forced(self) -> Crossovers {
        let (below, above) = (SMALLEST as u64 / 2, LARGEST as u64 * 2);
        Crossovers {
            eager_limit: if self == Self::Eager { above } else { below },
            rdma_threshold: Some(if self == Self::Direct { below } else { above }),
        }
    }
}

impl Crossovers {
    /// The figures, by the names that their parameters have.
    pub fn settings(self) -> Vec<(&'static str, u64)> {
        let mut settings = vec![("eager_limit", self.eager_limit)];
        settings.extend(self.rdma_threshold.map(|size| ("rdma_threshold", size)));
        settings
    }

    fn protocol(self, size: u64) -> Protocol {
        match self.rdma_threshold {
            _ if size <= self.eager_limit => Protocol::Eager,
            Some(threshold) if size >= threshold => Protocol::Direct,
            _ => Protocol::Rendezvous,
        }
    }
}

impl fmt::Display for Crossovers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "eager up to {} KiB", self.eager_limit >> 10)?;
        match self.rdma_threshold {
            Some(threshold) => write!(f, ", direct copy from {} KiB", threshold >> 10),
            None => Ok(()),
        }
    }
}

/// Each protocol's best time for each size.
#[derive(Default)]
pub struct Sweeps(BTreeMap<Protocol, Vec<f64>>);

impl Sweeps {
    pub fn add(&mut self, protocol: Protocol, times: Vec<f64>) {
        let best = self.0.entry(protocol).or_default();
        best.resize(best.len().max(times.len()), f64::INFINITY);
        for (best, time) in best.iter_mut().zip(times) {
            *best = best.min(time);
        }
    }

    /// The crossovers with the lowest geometric mean of times, favouring the `present` ones.
    pub fn best(&self, present: Crossovers) -> Crossovers {
        let measured = self.0.values().map(Vec::len).min().unwrap_or(0);
        let size = |step: usize| (SMALLEST as u64) << step;
        let cost = |choice: &Crossovers| -> f64 {
            let time = |step| match choice.protocol(size(step)) {
                same if same == present.protocol(size(step)) => self.0[&same][step],
                other => self.0[&other][step] * WORTHWHILE,
            };
            (0..measured).map(|step| time(step).ln()).sum()
        };
        let limits = (0..measured).map(size);
        let allowed = present.eager_limit.min(LOWEST_EAGER_LIMIT)..=HIGHEST_EAGER_LIMIT;
        let limits = limits.filter(|limit| allowed.contains(limit));
        // Of equals the first wins, so what was not measured stays as it is.
        let choices = [present.eager_limit].into_iter().chain(limits);
        let choices = choices.flat_map(|eager_limit| {
            let thresholds =
                (0..=measured).map(|step| present.rdma_threshold.and(Some(size(step))));
            let thresholds = [present.rdma_threshold].into_iter().chain(thresholds);
            thresholds.map(move |rdma_threshold| Crossovers {
                eager_limit,
                rdma_threshold,
            })
        });
        (choices.min_by(|a, b| cost(a).total_cmp(&cost(b)))).unwrap_or(present)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRESENT: Crossovers = Crossovers {
        eager_limit: 256 << 10,
        rdma_threshold: Some(256 << 10),
    };

    /// Times of 1, but of `best` for the protocol that `winners` gives each size.
    fn sweeps(winners: &str, best: f64) -> Sweeps {
        let mut sweeps = Sweeps::default();
        for (protocol, letter) in Protocol::offered(true).zip("erd".chars()) {
            let time = |winner| if winner == letter { best } else { 1.0 };
            sweeps.add(protocol, winners.chars().map(time).collect());
            sweeps.add(protocol, vec![5.0; 3]);
        }
        sweeps
    }

    #[test]
    fn clear_gains_move_the_crossovers() {
        let best = sweeps("eerrrdddddd", 0.5).best(PRESENT);
        assert_eq!(best.eager_limit, LOWEST_EAGER_LIMIT);
        assert!(best.protocol(128 << 10) == Protocol::Direct);
        let best = sweeps("eeeeeerrrdd", 0.5).best(PRESENT);
        assert_eq!(
            (best.eager_limit, best.rdma_threshold),
            (128 << 10, Some(2 << 20))
        );
        let best = sweeps("eeeeeeeeeee", 0.5).best(PRESENT);
        assert_eq!(best.eager_limit, HIGHEST_EAGER_LIMIT);
    }

    #[test]
    fn noise_and_unmeasured_sizes_move_nothing() {
        assert_eq!(sweeps("rdrdrdrerer", 0.95).best(PRESENT), PRESENT);
        assert_eq!(sweeps("eee", 0.5).best(PRESENT), PRESENT);
    }
}
