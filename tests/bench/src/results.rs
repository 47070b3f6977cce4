//! Samples, and the statistics drawn from them.

use std::collections::{BTreeMap, BTreeSet};

use crate::cases::Case;
use crate::library::Vendor;
use crate::program::LineTimes;
use crate::sets::Set;

/// In a mean, a ratio counts as no less than this, so that one large win cannot hide losses.
pub const SMALLEST_RATIO: f64 = 0.25;

/// A library with its settings, which is one column of a table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setup {
    Library(Vendor),
    /// Trunkline over shared memory, with tcp loaded too.
    OursWithTcp,
    /// Trunkline with `--report`.
    OursReported,
    /// Trunkline with `--mca pml csum`.
    OursChecked,
    /// The solver in Rust, with its transports linked in.
    OursInRust,
    /// The machine, with no MPI.
    Floor,
}

pub const OURS: Setup = Setup::Library(Vendor::Trunkline);

impl Setup {
    pub fn label(self) -> &'static str {
        match self {
            Self::Library(vendor) => vendor.label(),
            Self::OursWithTcp => "With tcp loaded",
            Self::OursReported => "With `--report`",
            Self::OursChecked => "Trunkline with csum",
            Self::OursInRust => "In Rust",
            Self::Floor => "the floor",
        }
    }
}

type Sample = (f64, Option<LineTimes>);

/// Everything that one job of a set has measured.
#[derive(Default)]
pub struct Samples {
    values: BTreeMap<(Setup, String), Vec<Sample>>,
    /// The setups that are not run again, and why.
    pub dropped: BTreeMap<Setup, &'static str>,
    /// The cases that keep only the samples of one placement, and whether that is the distant one.
    pub is_distant: BTreeMap<String, bool>,
}

impl Samples {
    pub fn add(&mut self, setup: Setup, id: String, value: f64, lines: Option<LineTimes>) {
        self.values
            .entry((setup, id))
            .or_default()
            .push((value, lines));
    }

    /// The placement of each sample that has one.
    pub fn lines(&self) -> impl Iterator<Item = LineTimes> {
        self.values
            .values()
            .flatten()
            .filter_map(|&(_, lines)| lines)
    }

    /// Keeps each case's samples of one placement: that of which every setup has the most. A line
    /// time above `threshold` means distant cores.
    pub fn keep_alike(&mut self, threshold: f64) {
        let is_in = |is_distant: bool, (_, lines): &Sample| {
            lines.is_some_and(|it| it.iter().all(|&line| (line > threshold) == is_distant))
        };
        let ids: BTreeSet<String> = self.values.keys().map(|(_, id)| id.clone()).collect();
        for id in ids {
            let fewest = |is_distant| {
                let of_case = self.values.iter().filter(|((setup, it), _)| {
                    *it == id && matches!(setup, Setup::Library(_) | Setup::OursChecked)
                });
                let counts = of_case.map(|(_, all)| all.iter().filter(|it| is_in(is_distant, it)));
                counts.map(Iterator::count).min().unwrap_or(0)
            };
            let is_distant = fewest(true) > fewest(false);
            if fewest(is_distant) > 0 {
                for (_, all) in self.values.iter_mut().filter(|((_, it), _)| *it == id) {
                    all.retain(|sample| is_in(is_distant, sample));
                }
                self.is_distant.insert(id, is_distant);
            }
        }
    }

    pub fn median(&self, setup: Setup, id: &str) -> Option<f64> {
        let samples = self.values.get(&(setup, id.to_owned()))?;
        let mut values: Vec<_> = samples.iter().map(|&(value, _)| value).collect();
        values.sort_by(f64::total_cmp);
        let upper = values.get(values.len() / 2)?;
        Some(values[(values.len() - 1) / 2].midpoint(*upper))
    }

    /// Trunkline's median over the best peer's, or csum's over Trunkline's where csum ran.
    pub fn ratio(&self, id: &str) -> Option<f64> {
        if let Some(checked) = self.median(Setup::OursChecked, id) {
            return Some(checked / self.median(OURS, id)?);
        }
        let peers = Vendor::PEERS.map(Setup::Library);
        let medians = peers.into_iter().filter_map(|peer| self.median(peer, id));
        Some(self.median(OURS, id)? / medians.min_by(f64::total_cmp)?)
    }
}

/// A set, with samples for each of its jobs.
pub struct Measured {
    pub set: Set,
    pub samples: Vec<Samples>,
}

impl Measured {
    pub fn new(set: Set) -> Self {
        Self {
            samples: set.jobs.iter().map(|_| Samples::default()).collect(),
            set,
        }
    }

    /// The set's title without its unit.
    pub fn name(&self) -> &str {
        let title = self.set.title;
        title.rsplit_once(" (").map_or(title, |(name, _)| name)
    }

    pub fn rows(&self) -> impl Iterator<Item = (&Case, &Samples)> {
        let jobs = self.set.jobs.iter().zip(&self.samples);
        jobs.flat_map(|(job, samples)| job.cases.iter().map(move |case| (case, samples)))
    }

    /// The setups that ran, apart from the floor.
    pub fn setups(&self) -> BTreeSet<Setup> {
        let measured = self
            .samples
            .iter()
            .flat_map(|samples| samples.values.keys());
        let dropped = self
            .samples
            .iter()
            .flat_map(|samples| samples.dropped.keys());
        let all = measured.map(|(setup, _)| setup).chain(dropped).copied();
        all.filter(|&setup| setup != Setup::Floor).collect()
    }
}

pub fn geometric_mean(ratios: &[f64]) -> f64 {
    let logarithms = ratios.iter().map(|ratio| ratio.max(SMALLEST_RATIO).ln());
    (logarithms.sum::<f64>() / ratios.len() as f64).exp()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_compares_medians_with_the_best_peer() {
        let mut samples = Samples::default();
        let [mpich, intel] = [Vendor::Mpich, Vendor::Intel].map(Setup::Library);
        let values = [
            (OURS, 1.0),
            (OURS, 90.0),
            (OURS, 2.0),
            (mpich, 3.0),
            (mpich, 5.0),
            (intel, 9.0),
        ];
        for (setup, value) in values {
            samples.add(setup, "case".to_owned(), value, None);
        }
        assert_eq!(samples.ratio("case"), Some(0.5));
    }

    #[test]
    fn a_large_win_counts_as_a_quarter() {
        assert!((geometric_mean(&[0.001, 4.0]) - 1.0).abs() < 1e-12);
    }
}
