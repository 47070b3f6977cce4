//! What collectives and communicators cost in simulated jobs that are quick to run.

use trunkline_simulator::{Binding, Case, Cost, Form, Job, Kind, Kind::*, Machine, Mapping};
use trunkline_simulator::{halo_job, lower_bound, measure};

const ETHERNET: Machine = Machine {
    latency: 15_000.0,
    overhead: 4000.0,
    per_byte: 0.8,
    ..Machine::CLUSTER
};

fn cluster(hosts: usize, ranks_per_host: usize) -> Job {
    Job::new(Machine::CLUSTER, hosts, ranks_per_host).with("coll_sm_setup_after", 0)
}

/// The cost of the second call of each case.
fn costs(job: &Job, cases: &[Case]) -> Vec<Cost> {
    let cases = cases.to_vec();
    let second = |call: &mut dyn FnMut()| {
        call();
        measure(call)
    };
    let mut costs =
        job.run(move |world| Vec::from_iter(cases.iter().map(|it| it.drive(world, second))));
    costs.swap_remove(0)
}

fn small(kinds: &[Kind]) -> Vec<Case> {
    kinds.iter().map(|&kind| Case::new(kind, 1)).collect()
}

#[test]
fn a_barrier_of_256_ranks_moves_few_lines() {
    for binding in [Binding::ByCore, Binding::BySocket] {
        let cost = costs(
            &Job {
                binding,
                ..cluster(1, 256)
            },
            &small(&[Barrier]),
        )[0];
        assert!((255..1500).contains(&cost.lines), "{cost:?}");
    }
    let flat = costs(&cluster(1, 256).with("coll", "^xhc"), &small(&[Barrier]))[0];
    assert!(flat.lines >= 256 * 255, "{flat:?}");
}

#[test]
fn every_form_of_every_collective_sends_few_messages_between_hosts() {
    let kinds: &[Kind] = clap::ValueEnum::value_variants();
    for mapping in [Mapping::Block, Mapping::Cyclic, Mapping::Random] {
        for form in [Form::Blocking, Form::Nonblocking, Form::Persistent] {
            let cases = Vec::from_iter(small(kinds).into_iter().map(|it| Case {
                form,
                root: 5,
                ..it
            }));
            let job = Job {
                mapping,
                machine: ETHERNET,
                ..cluster(2, 16)
            };
            for (case, cost) in cases.iter().zip(costs(&job, &cases)) {
                assert!(
                    (1..=2 * 4).contains(&cost.messages),
                    "{mapping:?} {case:?} {cost:?}"
                );
            }
        }
    }
}

fn assert_within_twice_the_bound(job: &Job, cases: &[Case]) {
    for (case, cost) in cases.iter().zip(costs(job, cases)) {
        let ratio = cost.time / lower_bound(job, case);
        assert!((1.0..2.0).contains(&ratio), "{ratio:.2}: {case:?} {job:?}");
    }
}

#[test]
fn small_collectives_come_within_twice_their_bounds() {
    let cases = small(&[
        Barrier, Bcast, Reduce, Allreduce, Scan, Exscan, Gather, Scatter, Allgather,
    ]);
    for job in [cluster(2, 8), cluster(8, 32), cluster(64, 4)] {
        assert_within_twice_the_bound(&job, &cases);
    }
}

#[test]
fn large_collectives_come_within_twice_their_bounds() {
    let whole = [Bcast, Allreduce].map(|kind| Case::new(kind, 1 << 17));
    let blocks = [ReduceScatter, Allgather, Alltoall].map(|kind| Case::new(kind, 1 << 11));
    let rooted = [Gather, Scatter].map(|kind| Case::new(kind, 1 << 13));
    assert_within_twice_the_bound(&cluster(4, 16), &[&whole[..], &blocks, &rooted].concat());
}

#[test]
fn the_cost_model_chooses_about_as_well_as_any_setting() {
    let cases = [
        (Allreduce, 1),
        (Allreduce, 512),
        (Allreduce, 16_384),
        (Bcast, 1),
        (Bcast, 4096),
        (Allgather, 4),
        (Alltoall, 1),
    ];
    let (job, cases) = (
        cluster(16, 8),
        cases.map(|(kind, count)| Case::new(kind, count)),
    );
    let chosen = costs(&job, &cases);
    for (name, value) in [
        ("coll_han_radix", 2),
        ("coll_han_radix", 4),
        ("coll_han_radix", 16),
        ("coll_han_leaders", 1),
        ("coll_han_leaders", 8),
        ("coll_bcast_tree_limit", 0),
        ("coll_bcast_tree_limit", 1 << 30),
        ("coll_relay_limit", 0),
        ("coll_han_priority", 0),
    ] {
        let forced = costs(&job.clone().with(name, value), &cases);
        for ((case, chosen), forced) in cases.iter().zip(&chosen).zip(forced) {
            assert!(
                chosen.time < 1.25 * forced.time,
                "{name}={value}: {case:?} {chosen:?} {forced:?}"
            );
        }
    }
}

#[test]
fn nonblocking_collectives_overlap_between_hosts() {
    let slow = Machine {
        latency: 50_000.0,
        ..Machine::CLUSTER
    };
    let times = Job {
        machine: slow,
        ..cluster(4, 20)
    }
    .run(|world| {
        let time = |calls| {
            measure(|| Case::overlap(&vec![Case::new(Allreduce, 1); calls], world).unwrap()).time
        };
        [1, 1, 8].map(time)
    });
    let [_, one, eight] = times[0];
    assert!(eight < 1.5 * one, "{one} {eight}");
}

#[test]
fn a_ranks_state_does_not_grow_with_the_job() {
    let [small, large] = [16, 64].map(|hosts| halo_job(&Job::new(Machine::CLUSTER, hosts, 2)));
    // Only the partners in a tree, and their names, are more.
    assert!(
        large.memory.heap < small.memory.heap + (32 << 10),
        "{:?} {:?}",
        small.memory,
        large.memory
    );
    assert!(large.memory.peak + large.memory.shared < 1 << 20);
    let cost = |name| large.costs.iter().find(|(it, _)| *it == name).unwrap().1;
    assert_eq!(cost("Win_lock_all, unlock_all").messages, 0);
    assert!(cost("Comm_dup").rounds <= 4 && cost("Comm_split").rounds <= 12);
}
