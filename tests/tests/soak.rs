//! A job that keeps making and freeing things holds no more at its end than early on.
//! `cargo xtask soak` runs it for ten minutes.

use std::collections::BTreeMap;
use std::time::Duration;

use trunkline_tests::{DEADLINE, Job, scratch, setting};

const RANKS: usize = 3;
const LEAST_CYCLES: usize = 40;

/// How far a figure may rise, since buffers keep the size of their busiest moment. The largest hold
/// what a peer has not acknowledged.
fn allowance(figure: &str) -> u64 {
    match figure {
        "launcher resident KiB" => 512,
        _ if figure.ends_with("heap KiB") => 8 << 10,
        _ if figure.ends_with("resident KiB") => 16 << 10,
        _ if figure.ends_with("mappings") => 12,
        _ => 0,
    }
}

fn median(samples: &[u64]) -> u64 {
    *(samples.to_vec()).select_nth_unstable(samples.len() / 2).1
}

/// Such buffers grow in rare steps, whereas a leak shows in every stretch of a run.
fn rises_steadily(samples: &[u64]) -> bool {
    const STRETCHES: usize = 16;
    const NOISE: u64 = 2;
    let at = |stretch: usize| samples[(samples.len() - 1) * stretch / STRETCHES];
    let rises = (0..STRETCHES).filter(|&stretch| at(stretch + 1) > at(stretch) + NOISE);
    rises.count() >= STRETCHES - 1
}

fn assert_flat(transports: &str) {
    let (folder, seconds) = (scratch(), setting("TRUNKLINE_SOAK_SECONDS", 0));
    let outcome = Job::compiled("chaos/soak.c")
        .ranks(RANKS)
        .mca("btl", transports)
        .mca("mpi_spin_time", "50")
        .mca("mpi_yield_when_idle", "1")
        .args([folder.path().join("file")])
        .args([LEAST_CYCLES.to_string(), seconds.to_string()])
        .deadline(2 * DEADLINE + Duration::from_secs(seconds))
        .run()
        .quiet_success();

    let mut figures = BTreeMap::<_, Vec<u64>>::new();
    for (figure, value) in outcome.stdout.lines().filter_map(|it| it.split_once(": ")) {
        let samples = figures.entry(figure).or_default();
        samples.push(value.parse().unwrap());
    }
    assert_eq!(figures.len(), 4 * RANKS + 3);
    for (figure, samples) in figures {
        let (cycles, quarter) = (samples.len(), samples.len() / 4);
        let early = median(&samples[quarter..2 * quarter]);
        let late = median(&samples[3 * quarter..]);
        println!("{transports}, {cycles} cycles: {figure} went from {early} to {late}");
        // Resident memory is left out: it rises until every page of the rings has been touched.
        let leaks = !figure.contains("resident") && rises_steadily(&samples[quarter..]);
        let is_flat = late <= early + allowance(figure) && !leaks;
        assert!(is_flat, "{figure}: {samples:?}");
    }
}

trunkline_tests::tests! {
    over_sm: assert_flat("self,sm");
    over_tcp: assert_flat("self,tcp");
}
