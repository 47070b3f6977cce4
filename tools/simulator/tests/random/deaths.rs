//! Ranks die at every step, and several at once. No survivor may hang, disagree or get a wrong result.

use fastrand::Rng;
use trunkline::{Any, Communicator, Error, FtClass, Result};
use trunkline_simulator::{Death, Job, Machine};

use crate::choices::{collectives, pick, random_job, seeds};

/// The ranks of the world that are in `comm`.
fn members(comm: &Communicator) -> Vec<u32> {
    comm.as_raw()
        .group()
        .peers()
        .iter()
        .map(|it| it.0)
        .collect()
}

fn bit(rank: usize) -> u32 {
    1 << (rank % 32)
}

/// What one rank has been told, which must be the same on all.
#[derive(Debug, PartialEq)]
struct Decisions {
    /// The flags, and whether the call succeeded.
    agreed: [(u32, bool); 3],
    members: Vec<u32>,
}

fn agree_and_shrink(world: &Communicator) -> (usize, Decisions) {
    let agree = |comm: &Communicator| {
        let (mut flags, known) = (!bit(world.rank()), comm.acknowledge_failures());
        let outcome = comm.agree(&mut flags);
        if let Err(error) = &outcome {
            assert_eq!(error.ft_class(), Some(FtClass::ProcFailed));
            assert!(!comm.failed_ranks().is_empty() && comm.failed_ranks().starts_with(&known));
        }
        (flags, outcome.is_ok())
    };
    let first = agree(world);
    let (known, mut shrunk, mut flags) = (world.failed_ranks(), world.clone(), !bit(world.rank()));
    let second = trunkline::scope(|scope| {
        let agreement = world.start_agree(scope, &mut flags);
        world.start_shrink(scope, &mut shrunk).wait()?;
        Ok(agreement.wait().is_ok())
    });
    let members = members(&shrunk);
    assert!(known.iter().all(|&dead| !members.contains(&(dead as u32))));
    assert_eq!(members[shrunk.rank()], world.rank() as u32);
    let agreed = [first, (flags, second.unwrap()), agree(&shrunk)];
    (world.rank(), Decisions { agreed, members })
}

/// Returns how many ranks have died.
fn check_agreements(job: &Job) -> usize {
    let results = job.run(agree_and_shrink);
    let survivors = results.iter().fold(0, |bits, (rank, _)| bits | bit(*rank));
    let everybody = (0..job.ranks).fold(0, |bits, rank| bits | bit(rank));
    for (rank, decisions) in &results {
        assert_eq!(*decisions, results[0].1, "{job:?}");
        assert!(decisions.members.contains(&(*rank as u32)), "{job:?}");
        for (flags, _) in decisions.agreed {
            assert!(flags & survivors == 0 && flags | everybody == !0, "{job:?}");
        }
        // Nobody has acknowledged a death that comes later.
        let (flags, has_succeeded) = decisions.agreed[0];
        let is_early = |death: &Death| death.steps == 0;
        assert!(
            !has_succeeded || flags == !everybody || job.deaths.iter().any(is_early),
            "{job:?}"
        );
    }
    job.ranks - results.len()
}

fn mortal(job: &Job, seed: u64, deaths: &[(usize, u32)]) -> Job {
    let random = &mut Rng::with_seed(seed);
    Job {
        deaths: deaths
            .iter()
            .map(|&(rank, steps)| Death { rank, steps })
            .collect(),
        verdict_delay: pick(random, &[0.0, 3e3, 1e5, 2e6]),
        jitter: pick(random, &[0.0, 3e3, 1e6]),
        sleeps: random.u8(..4) > 0,
        seed,
        ..job.clone()
    }
}

#[test]
fn survivors_agree_whichever_rank_dies_at_whichever_step() {
    // Rank 8 has children and a parent.
    let job = Job::new(Machine::CLUSTER, 2, 6);
    for seed in seeds(0..1) {
        for rank in 0..job.ranks {
            let dies = |&steps: &u32| {
                check_agreements(&mortal(
                    &job,
                    seed << 16 | u64::from(steps),
                    &[(rank, steps)],
                )) == 1
            };
            assert!((0..).take_while(dies).count() > 8);
        }
    }
}

#[test]
fn survivors_agree_when_the_root_and_its_successor_die_at_any_steps() {
    let job = Job::new(Machine::CLUSTER, 2, 2);
    for seed in seeds(0..1) {
        for (first, second) in (0..26).flat_map(|first| (0..26).map(move |second| (first, second)))
        {
            let seed = seed << 16 | u64::from(first << 8 | second);
            check_agreements(&mortal(&job, seed, &[(0, first), (1, second)]));
        }
    }
}

/// Inner nodes of the tree die more often than others.
fn random_deaths(job: &Job, random: &mut Rng, steps: u32) -> Vec<(usize, u32)> {
    let count = pick(random, &[1, 2, 3, 5, job.ranks]);
    let mut death = |_| {
        let ranks = [
            random.usize(..job.ranks),
            random.usize(..job.ranks) / 8 * 8,
            random.usize(..2),
        ];
        let limit = pick(random, &[steps / 10, steps]);
        (pick(random, &ranks), random.u32(..limit))
    };
    (0..count).map(&mut death).collect()
}

#[test]
fn survivors_agree_when_many_die() {
    let deaths = seeds(0..60).map(|seed| {
        let random = &mut Rng::with_seed(seed);
        let job = Job::new(Machine::CLUSTER, random.usize(2..=9), random.usize(1..=9));
        check_agreements(&mortal(&job, seed, &random_deaths(&job, random, 60)))
    });
    assert!(deaths.max() > Some(4));
}

#[test]
fn a_revocation_reaches_all_survivors_if_it_reaches_one() {
    let mut heard = 0;
    for seed in seeds(0..40) {
        let random = &mut Rng::with_seed(seed);
        let job = Job::new(Machine::CLUSTER, random.usize(2..=9), random.usize(2..=9));
        let mut deaths = random_deaths(&job, random, 12);
        // The witness lives, and may be the only one to hear from the revoker.
        let (revoker, witness) = (deaths[0].0, (deaths[0].0 + 1) % job.ranks);
        deaths.retain(|&(rank, _)| rank != witness);
        let job = mortal(&job, seed, &deaths);
        let results = job.run(move |world| {
            if world.rank() == revoker {
                world.revoke().unwrap();
            }
            world.receive(&mut [0u8], revoker, 0).unwrap_err();
            let mut is_unheard = u32::from(world.rank() != witness || !world.is_revoked());
            let _deaths = world.agree(&mut is_unheard);
            // Nothing else can end this receive.
            let class = || {
                world
                    .receive(&mut [0u8], witness, 0)
                    .unwrap_err()
                    .ft_class()
            };
            assert!(is_unheard == 1 || class() == Some(FtClass::Revoked));
            is_unheard == 0
        });
        heard += usize::from(results[0]);
    }
    assert!(heard > 0);
}

fn expect_death(error: &Error) {
    assert!(error.ft_class().is_some(), "{error}");
}

/// Collectives, constructors and wildcard receives, of which any may fail. Returns a new communicator.
fn work(comm: &Communicator, random: &mut Rng) -> Result<Communicator> {
    let (rank, size) = (comm.rank(), comm.size());
    collectives(comm, random, 7)?;
    let mut heard = [0];
    comm.send_receive(&[rank], (rank + 1) % size, &mut heard, Any, 0)?;
    assert_eq!(heard, [(rank + size - 1) % size]);
    match random.bool() {
        true => comm.duplicate(),
        false => comm.split(Some(0), -(rank as i32)).map(Option::unwrap),
    }
}

#[test]
fn calls_fail_or_are_right_and_the_survivors_finish() {
    for seed in seeds(300..324) {
        let (job, random) = (random_job(seed), &mut Rng::with_seed(seed));
        let job = mortal(&job, seed, &random_deaths(&job, random, 400));
        println!("{job:?}");
        let results = job.run(move |world| {
            let (mut comm, mut done, mut attempts) = (world.clone(), 0, 0);
            while done < 3 {
                attempts += 1;
                let outcome = work(&comm, &mut Rng::with_seed(seed << 8 | attempts));
                let mut has_worked = outcome.is_ok().into();
                if let Err(error) = &outcome {
                    expect_death(error);
                    comm.revoke().unwrap();
                }
                match comm.agree(&mut has_worked).inspect_err(expect_death) {
                    Ok(()) if has_worked == 1 => (comm, done) = (outcome.unwrap(), done + 1),
                    _ => comm = comm.shrink().unwrap(),
                }
            }
            (attempts, members(&comm))
        });
        assert!(results.iter().all(|it| *it == results[0]));
    }
}
