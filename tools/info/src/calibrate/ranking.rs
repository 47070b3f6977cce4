//! Adjusts the exclusivities and latencies of the measured rails, so that the BML ranks them as the
//! measurements do.

use std::collections::BTreeMap;

use super::crossovers::Crossovers;
use crate::measure::{Pair, Speed};

/// Latencies within this ratio count as equal.
const SAME_LATENCY: f64 = 1.25;

/// The ratio of bandwidth over latency from which one transport displaces another.
const CLEARLY_FASTER: f64 = 1.5;

/// A rail, what it measured, and the figures that follow.
pub struct Calibrated {
    pub pair: Pair,
    pub speed: Speed,
    pub crossovers: Crossovers,
    pub latency_us: u64,
    pub exclusivity: u64,
}

/// Gives nearly equal latencies one value, so that bandwidth decides between them, and not noise.
pub fn level_latencies(rails: &mut [Calibrated]) {
    let mut by_latency: Vec<_> = rails.iter_mut().collect();
    by_latency.sort_by(|a, b| a.speed.latency_us.total_cmp(&b.speed.latency_us));
    let (mut measured, mut written) = (0.0, 0);
    for rail in by_latency {
        if rail.speed.latency_us > measured * SAME_LATENCY {
            (measured, written) = (rail.speed.latency_us, rail.latency_us);
        }
        rail.latency_us = written;
    }
}

/// Lifts each transport above the clearly slower ones that would exclude it, and says so.
/// Its rails move together, so that they still share large messages.
pub fn promote(rails: &mut [Calibrated]) -> Vec<String> {
    let mut speeds = BTreeMap::new();
    for Calibrated { pair, speed, .. } in &*rails {
        let entry = speeds.entry(pair.component().to_owned());
        let (latency, bandwidth) = entry.or_insert((f64::INFINITY, 0.0));
        *latency = speed.latency_us.min(*latency);
        *bandwidth += speed.bandwidth_mbps;
    }
    let merit = |name: &str| speeds[name].1 / speeds[name].0;
    let mut slowest_first: Vec<_> = speeds.keys().collect();
    slowest_first.sort_by(|a, b| merit(a).total_cmp(&merit(b)));

    let mut changes = Vec::new();
    for name in slowest_first {
        let is_own = |rail: &Calibrated| rail.pair.component() == name;
        let own = rails.iter().filter(|rail| is_own(rail));
        let own = own.map(|rail| rail.exclusivity).max().unwrap_or(0);
        let rival = (rails.iter())
            .filter(|rail| merit(rail.pair.component()) * CLEARLY_FASTER < merit(name))
            .max_by_key(|rail| rail.exclusivity);
        let Some(rival) = rival.filter(|rival| rival.exclusivity > own) else {
            continue;
        };
        let (slower, lift) = (rival.pair.component(), rival.exclusivity + 1 - own);
        changes.push(format!(
            "{name} is faster than {slower}, and now ranks above it"
        ));
        for rail in rails.iter_mut().filter(|rail| is_own(rail)) {
            rail.exclusivity += lift;
        }
    }
    changes
}

/// Lower exclusivities for the `failed` rails whose nominal figures would compete with measured ones.
pub fn demote<'a>(failed: &'a [Pair], rails: &[Calibrated]) -> Vec<(&'a Pair, u64)> {
    let demoted = |pair: &'a Pair| {
        let own = pair.ends[0].exclusivity;
        let competes = rails.iter().any(|rail| rail.exclusivity == own);
        competes.then_some((pair, own.saturating_sub(1)))
    };
    failed.iter().filter_map(demoted).collect()
}

#[cfg(test)]
mod tests {
    use super::super::crossovers::Protocol;
    use super::*;
    use crate::measure::End;

    fn rail(component: &str, exclusivity: u64, latency_us: f64, mbps: f64) -> Calibrated {
        let end = End {
            component: component.to_owned(),
            ..End::default()
        };
        Calibrated {
            pair: Pair {
                ends: [end.clone(), end],
            },
            speed: Speed {
                latency_us,
                bandwidth_mbps: mbps,
            },
            crossovers: Protocol::Eager.forced(),
            latency_us: latency_us as u64,
            exclusivity,
        }
    }

    #[test]
    fn a_clearly_faster_transport_rises_with_all_its_rails() {
        for (fabric_latency, tcp) in [(90.0, 1025), (24.0, 100), (2.0, 100)] {
            let mut rails = [
                rail("openib", 1024, fabric_latency, 10e3),
                rail("tcp", 100, 20.0, 9e3),
                rail("tcp", 100, 50.0, 1e3),
                rail("sctp", 50, 60.0, 1e3),
            ];
            promote(&mut rails);
            assert_eq!(rails.map(|rail| rail.exclusivity), [1024, tcp, tcp, 50]);
        }
    }

    #[test]
    fn near_latencies_become_equal() {
        let mut rails = [23.0, 20.0, 26.0].map(|latency| rail("tcp", 100, latency, 1e3));
        level_latencies(&mut rails);
        assert_eq!(rails.map(|rail| rail.latency_us), [20, 20, 26]);
    }
}
