//! Telling results on cores that share a cache from those on distant cores.
//!
//! A host may move virtual cores every few seconds, which changes every library's times by more
//! than the libraries differ. So the driver times a bare cache line before and after each case.

use crate::results::{Measured, Samples};

/// Line times that differ by less than this factor count as one placement.
const LEAST_GAP: f64 = 1.8;

/// The line time that separates near cores from distant ones, if the run has seen both.
fn threshold(results: &[Measured]) -> Option<f64> {
    let samples = results.iter().flat_map(|measured| &measured.samples);
    let mut lines: Vec<f64> = samples.flat_map(Samples::lines).flatten().collect();
    lines.sort_by(f64::total_cmp);
    let margin = lines.len() / 20;
    let (near, far) = (lines.get(margin)?, lines.iter().nth_back(margin)?);
    (far / near >= LEAST_GAP).then(|| (near * far).sqrt())
}

/// Leaves each case the results of one placement, if the run has seen two.
pub fn keep_alike(results: &mut [Measured]) {
    if let Some(threshold) = threshold(results) {
        let samples = results.iter_mut().flat_map(|it| &mut it.samples);
        samples.for_each(|samples| samples.keep_alike(threshold));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::library::Vendor;
    use crate::results::{OURS, Setup};
    use crate::sets::Set;

    #[test]
    fn only_like_results_meet() {
        let (mut samples, peer) = (Samples::default(), Setup::Library(Vendor::Mpich));
        for (setup, value, lines) in [
            (OURS, 1.0, [0.05, 0.06]),
            (OURS, 9.0, [0.05, 0.3]),
            (OURS, 4.0, [0.3, 0.25]),
            (peer, 8.0, [0.3, 0.3]),
        ] {
            samples.add(setup, "case".to_owned(), value, Some(lines));
        }
        let mut results = [Measured::new(Set::new("set", "Set", []))];
        results[0].samples.push(samples);
        keep_alike(&mut results);
        assert_eq!(results[0].samples[0].ratio("case"), Some(0.5));
    }
}
