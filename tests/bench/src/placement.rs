//! Telling results on cores that share a cache from those on distant cores.
//!
//! A host may move virtual cores every few seconds, which changes every library's times by more
//! than the libraries differ. So the driver times a bare cache line before and after each case.

use crate::program::LineTimes;
use crate::results::{Measured, Samples};

/// Line times that differ by less than this factor count as one placement.
const LEAST_GAP: f64 = 1.8;

/// The line time that separates near cores from distant ones, if the run has seen both.
pub fn threshold(results: &[Measured]) -> Option<f64> {
    let samples = results.iter().flat_map(|measured| &measured.samples);
    let mut lines: Vec<f64> = samples.flat_map(Samples::lines).flatten().collect();
    lines.sort_by(f64::total_cmp);
    let margin = lines.len() / 20;
    let (near, far) = (lines.get(margin)?, lines.iter().nth_back(margin)?);
    (far / near >= LEAST_GAP).then(|| (near * far).sqrt())
}

/// A table for each placement that `measured` has seen. Cases during which the cores moved are in
/// neither.
pub fn split(measured: &Measured, threshold: f64) -> Vec<Measured> {
    let part = |(placement, is_far)| {
        let keep = |lines: LineTimes| lines.iter().all(|&line| (line > threshold) == is_far);
        let samples: Vec<_> = measured.samples.iter().map(|it| it.only(keep)).collect();
        let is_seen = samples.iter().any(|it| it.lines().next().is_some());
        is_seen.then(|| Measured {
            set: measured.set.clone(),
            samples,
            placement: Some(placement),
        })
    };
    let placements = [("near cores", false), ("distant cores", true)];
    placements.into_iter().filter_map(part).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::OURS;
    use crate::sets::Set;

    #[test]
    fn only_like_results_meet() {
        let mut samples = Samples::default();
        for (value, lines) in [(1.0, [0.05, 0.06]), (9.0, [0.05, 0.3]), (4.0, [0.3, 0.25])] {
            samples.add(OURS, "case".to_owned(), value, Some(lines));
        }
        let mut measured = Measured::new(Set::new("set", "Set", []));
        measured.samples.push(samples);
        let results = [measured];
        let parts = split(&results[0], threshold(&results).unwrap());
        let medians = parts.iter().map(|it| it.samples[0].median(OURS, "case"));
        assert_eq!(medians.collect::<Vec<_>>(), [Some(1.0), Some(4.0)]);
    }
}
