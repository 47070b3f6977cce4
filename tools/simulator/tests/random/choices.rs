//! Random jobs, and random calls to make in them.

use std::ops::Range;

use clap::ValueEnum;
use fastrand::Rng;
use trunkline::{Communicator, Result};
use trunkline_simulator::{Binding, Case, Form, Job, Kind, Machine, Mapping, Operation};

pub fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("TRUNKLINE_SIMULATOR_SEEDS") else {
        return default;
    };
    let (first, end) = text.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

pub fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    random.choice(choices).unwrap().clone()
}

pub fn random_job(seed: u64) -> Job {
    let random = &mut Rng::with_seed(seed);
    let machine = Machine {
        cores: pick(random, &[[2, 4, 12, 24], [3, 3, 12, 24], [24; 4]]),
        eager_limit: pick(random, &[256, 12 << 10]),
        ..Machine::CLUSTER
    };
    let hosts = pick(random, &[1, 2, 3, 4, 5, 6, 9, 17]);
    let full = Job::new(machine, hosts, random.usize(1..=24.min(60 / hosts)));
    let mut job = Job {
        ranks: (full.ranks - random.usize(..=full.ranks / 4)).max(full.ranks.min(2)),
        mapping: pick(
            random,
            &[
                Mapping::Block,
                Mapping::Block,
                Mapping::Cyclic,
                Mapping::Random,
            ],
        ),
        binding: pick(random, &[Binding::ByCore, Binding::BySocket]),
        tells_mapping: random.u8(..5) > 0,
        sleeps: random.bool(),
        jitter: pick(random, &[0.0, 300.0, 20_000.0]),
        seed,
        ..full
    };
    for (name, values) in [
        ("coll", &["^sm", "^xhc", "^han"][..]),
        ("coll_sm_setup_after", &["0"]),
        ("coll_sm_setup_factor", &["1"]),
        ("coll_sm_buffer_size", &["256", "2k"]),
        ("coll_xhc_fan_in", &["2", "3", "4", "8"]),
        ("coll_han_radix", &["2", "4", "8", "32"]),
        ("coll_han_leaders", &["1", "2", "3", "24"]),
        ("coll_reduce_whole_limit", &["16", "200"]),
        ("coll_bcast_tree_limit", &["64"]),
        ("coll_relay_limit", &["16", "100k"]),
        ("coll_segment_size", &["256"]),
        ("coll_max_requests", &["2"]),
    ] {
        let chance = if name == "coll" { 1 } else { 4 };
        if random.u8(..8) < chance {
            job = job.with(name, pick(random, values));
        }
    }
    job
}

pub fn random_case(random: &mut Rng, size: usize) -> Case {
    let kind = pick(random, Kind::value_variants());
    let most = match kind {
        Kind::Bcast if random.bool() => 50_000,
        _ if kind.has_blocks() => 40,
        _ => 700,
    };
    let count = random.usize(..=most);
    Case {
        kind,
        count: pick(random, &[1, 2, count / 8, count]),
        root: random.usize(..size),
        form: pick(
            random,
            &[
                Form::Blocking,
                Form::Blocking,
                Form::Nonblocking,
                Form::Persistent,
            ],
        ),
        operation: pick(
            random,
            &[Operation::Sum, Operation::Xor, Operation::Compose],
        ),
        is_in_place: random.u8(..3) == 0,
        is_irregular: random.bool(),
    }
}

/// Stops at the first call that fails.
pub fn collectives(comm: &Communicator, random: &mut Rng, calls: usize) -> Result<()> {
    for _ in 0..calls {
        let case = random_case(random, comm.size());
        let short = Case {
            count: 1,
            form: Form::Blocking,
            ..case
        };
        match random.u8(..12) {
            0 => Case::overlap(&[(); 6].map(|()| random_case(random, comm.size())), comm),
            // Writers run far ahead of readers.
            1 => (0..30).try_for_each(|_| short.try_drive(comm, |call| call())),
            _ => case.try_drive(comm, |call| call()),
        }?;
    }
    Ok(())
}
