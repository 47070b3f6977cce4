//! Random collectives and constructors on random jobs. Every result is checked.
//!
//! `TRUNKLINE_SIMULATOR_SEEDS=FIRST..END` runs other seeds.

mod choices;
mod deaths;

use fastrand::Rng;
use trunkline::{Communicator, Operator};
use trunkline_simulator::{Job, Machine, measure};

use choices::{collectives, random_job, seeds};

/// A rank that sleeps must be woken, and not need the passing of time to notice what it waits for.
fn run(seed: u64, body: fn(&Communicator, &mut Rng)) {
    let job = random_job(seed);
    println!("{job:?}");
    let costs = job.run(move |world| measure(|| body(world, &mut Rng::with_seed(seed))));
    assert!(!job.sleeps || costs[0].standstills == 0, "{job:?}");
}

#[test]
fn collectives_are_right_on_any_placement() {
    seeds(0..40).for_each(|seed| {
        run(seed, |world, random| {
            collectives(world, random, 25).unwrap()
        })
    });
}

#[test]
fn splits_order_their_ranks_whatever_ids_are_free() {
    let body = |world: &Communicator, random: &mut Rng| {
        let (rank, size, mut kept) = (world.rank(), world.size(), Vec::new());
        for _ in 0..6 {
            let (colors, width, style) = (random.u32(1..5), random.usize(1..9), random.u8(..4));
            let choice = |rank: usize| match style {
                0 => (Some(rank as u32 % colors), 0),
                1 => (Some((rank / width) as u32), -(rank as i32)),
                2 => (Some(0), random.i32(0..3)),
                _ => (random.u32(..=colors).checked_sub(1), random.i32(..)),
            };
            let choices: Vec<_> = (0..size).map(choice).collect();
            let ((color, key), seed) = (choices[rank], random.u64(..));
            let Some(part) = world.split(color, key).unwrap() else {
                assert_eq!(color, None);
                continue;
            };
            let mut expected: Vec<_> = (0..size).filter(|&it| choices[it].0 == color).collect();
            expected.sort_by_key(|&it| choices[it].1);
            let mut members = vec![0; part.size()];
            part.all_gather(&[rank], &mut members).unwrap();
            assert_eq!(members, expected);
            collectives(&part, &mut Rng::with_seed(seed), 2).unwrap();
            // Parts then differ in the ids that they use and have freed.
            for copy in 0..color.unwrap_or(0) % 3 * 40 {
                kept.extend(Some(part.duplicate().unwrap()).filter(|_| copy % 7 == 0));
            }
            kept.push(part);
        }
        let copy = world.duplicate().unwrap();
        assert_eq!(copy.all_reduce_value(1, &Operator::SUM).unwrap(), size);
    };
    seeds(100..112).for_each(|seed| run(seed, body));
}

#[test]
fn sums_have_the_same_bits_whatever_their_size_and_form() {
    let body = |world: &Communicator, random: &mut Rng| {
        let term = Rng::with_seed(world.rank() as u64).f64() * f64::from(1 << (world.rank() % 20));
        let first = world.all_reduce_value(term, &Operator::SUM).unwrap();
        for count in [1, 3, 40, 600, 5000, 1] {
            let [mut blocking, mut started, mut rooted] = [(); 3].map(|()| vec![term; count]);
            let root = random.usize(..world.size());
            world.all_reduce(&mut blocking, &Operator::SUM).unwrap();
            trunkline::scope(|it| {
                world
                    .start_all_reduce(it, &mut started, &Operator::SUM)
                    .map(drop)
            })
            .unwrap();
            world.reduce(&mut rooted, &Operator::SUM, root).unwrap();
            world.broadcast(&mut rooted, root).unwrap();
            assert!(
                [blocking, started, rooted]
                    .concat()
                    .iter()
                    .all(|&sum| sum == first)
            );
        }
    };
    seeds(200..216).for_each(|seed| run(seed, body));
}

#[test]
fn a_seed_repeats_its_run() {
    let cost = |seed| {
        let job = Job {
            seed,
            jitter: 500.0,
            ..Job::new(Machine::CLUSTER, 3, 20)
        };
        job.run(|world| measure(|| collectives(world, &mut Rng::with_seed(0), 10).unwrap()))[0]
    };
    assert_eq!(cost(1), cost(1));
    assert_ne!(cost(1), cost(2));
}
