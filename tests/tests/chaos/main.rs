//! Random traffic under random faults. Every seed must end with the right data, or with a clear
//! error if a fault was fatal, and leave nothing. `cargo xtask chaos` runs any range of seeds.

mod adapters;
mod scenario;
mod trial;

use std::sync::Mutex;
use std::thread;

use trunkline_tests::{compile, setting};

use crate::scenario::Scenario;
use crate::trial::Cluster;

#[derive(Debug, Default)]
struct Tally {
    completed: usize,
    ended_with_a_clear_error: usize,
    faults: usize,
    failed_seeds: Vec<u64>,
}

trunkline_tests::tests! {
    over_tcp: run_seeds("--transport tcp", 16, Scenario::new);
    over_openib: run_seeds("--transport openib", 8, Scenario::over_openib);
    with_ulfm: run_seeds("--ulfm", 16, Scenario::with_ulfm);
}

fn run_seeds(option: &str, usual_count: u64, scenario_of: fn(u64) -> Scenario) {
    let first = setting("TRUNKLINE_CHAOS_FIRST", 0);
    let count = setting("TRUNKLINE_CHAOS_SEEDS", usual_count);
    let seeds = Mutex::new(first..first + count);
    let next_seed = || seeds.lock().unwrap().next();
    let source = match scenario_of(first).survives {
        true => "chaos/survivor.c",
        false => "chaos/chaos.c",
    };
    let (program, tally) = (compile(source), Mutex::new(Tally::default()));

    let work = || {
        let mut cluster = None;
        while let Some(seed) = next_seed() {
            let Some(hosts) = cluster.take().or_else(Cluster::new) else {
                return;
            };
            let scenario = scenario_of(seed);
            let result = hosts.run(&program, &scenario);
            let mut tally = tally.lock().unwrap();
            match result {
                Ok(pass) => {
                    println!("seed {seed} passed");
                    tally.completed += usize::from(pass.completed);
                    tally.ended_with_a_clear_error += usize::from(!pass.completed);
                    tally.faults += pass.faults;
                    cluster = Some(hosts);
                }
                Err(cause) => {
                    println!("seed {seed} FAILED: {cause}\n{scenario:?}");
                    let replay = format!("{option} --first {seed} --seeds 1");
                    println!("replay it: cargo xtask chaos {replay}");
                    tally.failed_seeds.push(seed);
                }
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..setting("TRUNKLINE_CHAOS_JOBS", 4) {
            scope.spawn(work);
        }
    });

    let tally = tally.into_inner().unwrap();
    println!("{tally:?}");
    assert_eq!(tally.failed_seeds, [0; 0]);
}
