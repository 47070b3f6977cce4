//! What a report advises, and when it keeps quiet.

mod common;

use common::{BETWEEN_HOSTS, WITHIN_HOST, chain, event, job, profiled, rail, rejection};
use trunkline_report::profile::RankProfile;
use trunkline_report::{Report, Route};

#[track_caller]
fn assert_quiet(report: &mut Report) {
    report.advise();
    assert_eq!(report.advice, [""; 0]);
}

/// Asserts that there is one piece of advice, which holds each of `phrases`.
#[track_caller]
fn assert_advice(report: &mut Report, phrases: &[&str]) {
    report.advise();
    let [advice] = &report.advice[..] else {
        panic!("expected one piece of advice: {:#?}", report.advice);
    };
    for phrase in phrases {
        assert!(advice.contains(phrase), "no {phrase:?} in: {advice}");
    }
}

fn instead_of(better: &str, used: &str, reason: &str) -> Route {
    Route {
        chosen: vec![rail(used, "eth0")],
        standby: vec![],
        rejected: vec![rejection(better, reason)],
    }
}

#[test]
fn ordinary_jobs_get_none() {
    assert_quiet(&mut Report::default());
    assert_quiet(&mut chain(1, 1));
    assert_quiet(&mut chain(64, 8));
    assert_quiet(&mut profiled(chain(1, 1), |_, _| {}));
    assert_quiet(&mut profiled(chain(64, 8), |_, _| {}));
}

fn wait(rank: &mut RankProfile, seconds: f64) {
    rank.mpi.seconds += seconds;
    rank.mpi.late_seconds += seconds;
}

#[test]
fn an_even_load_saves_the_distance_from_the_most_work_to_the_mean() {
    let waiting = |who: fn(u32) -> bool, seconds| {
        profiled(chain(8, 4), |rank, it| {
            wait(it, if who(rank) { seconds } else { 0.0 })
        })
    };
    let phrases = [
        "rank 5 worked for 54 s",
        "ranks 0-4,6-7 for 14 s",
        "save about 35 s",
    ];
    assert_advice(&mut waiting(|rank| rank != 5, 40.0), &phrases);
    assert_quiet(&mut waiting(|rank| rank != 5, 4.0));
    // One rank hands out the work.
    assert_quiet(&mut waiting(|rank| rank == 0, 53.0));
    assert_advice(&mut waiting(|_| true, 25.0), &["at different times"]);
}

#[test]
fn a_hang_is_no_imbalance() {
    assert_quiet(&mut profiled(chain(8, 4), |rank, it| {
        if rank != 5 {
            wait(it, 40.0);
            it.unfinished_seconds = 40.0;
        }
    }));
}

#[test]
fn a_rank_without_its_processor_is_not_blamed_for_its_load() {
    let mut report = profiled(chain(8, 4), |rank, it| match rank {
        5 => it.delayed_seconds = 27.0,
        _ => wait(it, 27.0),
    });
    assert_advice(
        &mut report,
        &["Rank 5 lost its processor", "CPU 5 of node01"],
    );
}

#[test]
fn a_busy_machine_does_not_hide_an_uneven_load() {
    let mut report = profiled(chain(2, 2), |rank, it| match rank {
        0 => it.delayed_seconds = 45.0,
        _ => wait(it, 53.0),
    });
    report.advise();
    let [first, second] = &report.advice[..] else {
        panic!("{:#?}", report.advice);
    };
    assert!(first.contains("other work") && second.contains("rank 0 worked"));
}

#[test]
fn threads_are_crowded_only_without_enough_processors() {
    let threads = |processors: &str, delayed_seconds| {
        profiled(chain(2, 1), |_, it| {
            (it.parallel_seconds, it.parallel_threads) = (50.0, 4.0);
            (it.processors, it.delayed_seconds) = (processors.into(), delayed_seconds);
        })
    };
    assert_advice(
        &mut threads("0-1", 25.0),
        &["4 busy threads on 2 processors", "25 s"],
    );
    assert_quiet(&mut threads("0-3", 0.1));
    let mut stacked = profiled(chain(2, 2), |_, it| {
        (it.processors, it.delayed_seconds) = ("0".into(), 30.0);
    });
    assert_advice(&mut stacked, &["2 ranks to CPU 0"]);
}

#[test]
fn sockets_between_hosts_with_infiniband_are_explained() {
    let mut report = profiled(chain(8, 4), |_, _| {});
    report.routes[BETWEEN_HOSTS] = instead_of("openib", "tcp", "the parameter btl leaves it out");
    assert_quiet(&mut report);
    report.profile.as_mut().unwrap().infiniband_hosts = vec!["node00".into(), "node01".into()];
    assert_advice(&mut report, &["instead of InfiniBand", "allow openib"]);
}

#[test]
fn sockets_within_a_host_are_explained() {
    let mut report = chain(5, 4);
    report.routes[WITHIN_HOST] = instead_of("sm", "tcp", "the parameter btl leaves it out");
    assert_advice(&mut report, &["Ranks 0-3 sent", "over tcp", "btl unset"]);
    report.routes[WITHIN_HOST] = instead_of("sm", "sctp", "the peer belongs to another user");
    assert_advice(&mut report, &["over sctp", "belongs to another user"]);
    report.routes[WITHIN_HOST].rejected.clear();
    assert_advice(&mut report, &["No sm plugin"]);
    report.routes[WITHIN_HOST].standby.push(rail("sm", ""));
    assert_advice(&mut report, &["btl_sm_exclusivity"]);
}

#[test]
fn a_rank_that_sends_to_itself_needs_no_sm() {
    let mut report = job(2, 2, |from, to| (from == to).then_some((1, 8)));
    report.routes[WITHIN_HOST] = instead_of("sm", "tcp", "it does not reach the process itself");
    assert_quiet(&mut report);
}

#[test]
fn many_reasons_make_few_sentences() {
    let mut report = chain(50, 50);
    let route = |rank| instead_of("sm", "tcp", &format!("cannot open /proc/{rank}"));
    report.routes = (0..50).map(route).collect();
    for pair in &mut report.pairs {
        pair.route = Some(pair.from);
    }
    report.advise();
    assert_eq!(report.advice.len(), 4, "{:#?}", report.advice);
    assert!(report.advice[3].contains("without sm for other reasons"));
}

#[test]
fn openib_is_missed_only_where_it_can_be_mended() {
    let mut report = chain(8, 4);
    for reason in [
        "the parameter btl leaves it out",
        "libibverbs cannot be loaded (no such file); install rdma-core",
    ] {
        report.routes[BETWEEN_HOSTS] = instead_of("openib", "tcp", reason);
        assert_quiet(&mut report);
    }
    for (name, reason) in [
        ("openib", "the limit on locked memory is 64 KiB"),
        ("openib:mlx5_0:1", "the peer does not offer it"),
    ] {
        report.routes[BETWEEN_HOSTS] = instead_of(name, "tcp", reason);
        assert_advice(&mut report, &["Ranks 3-4 sent to other hosts", reason]);
    }
}

#[test]
fn events_are_summed_up_by_kind() {
    let mut report = chain(8, 4);
    for (kind, remedy) in [
        ("failover", "cables"),
        ("damage", "pml csum"),
        ("budget", "pml_ob1_unexpected_budget"),
    ] {
        report.events = vec![event(6, kind, "early"), event(2, kind, "late")];
        assert_advice(&mut report, &["Ranks 2,6 ", "\"early\"", remedy]);
    }
    report.events = vec![event(0, "a later kind", ""), event(99, "damage", "")];
    assert_quiet(&mut report);
}

#[test]
fn the_ranks_that_others_wait_for_are_named() {
    let uneven = |seconds: f64, busy: &[u32]| {
        let mut report = chain(8, 4);
        for rank in &mut report.ranks {
            let share = if busy.contains(&rank.rank) { 0.02 } else { 0.7 };
            (rank.seconds, rank.waiting_seconds) = (seconds, seconds * share);
        }
        report
    };
    let phrases = ["ranks 2-3 hardly waited", "ranks 0-1,4-7 waited 70%"];
    assert_advice(&mut uneven(60.0, &[2, 3]), &phrases);
    assert_quiet(&mut uneven(0.5, &[2, 3]));
    assert_quiet(&mut uneven(60.0, &[]));
    assert_quiet(&mut uneven(60.0, &[1, 2, 3, 4, 5, 6, 7]));
    assert_quiet(&mut Report {
        stuck: Some("a deadlock".into()),
        ..uneven(60.0, &[2, 3])
    });
}

#[test]
fn only_many_tiny_messages_are_a_flood() {
    let stream = |messages, size| job(3, 3, |from, to| (from > to).then_some((messages, size)));
    assert_advice(
        &mut stream(5_000_000, 8),
        &["Rank 2 sent", "100%", "larger"],
    );
    assert_quiet(&mut stream(5_000_000, 1024));
    assert_quiet(&mut stream(100_000, 8));
}

#[test]
fn ranks_are_named_by_world_and_briefly() {
    let mut report = chain(100, 100);
    (report.ranks[99].world, report.ranks[99].rank) = (1, 0);
    for index in [0, 1, 2, 8, 99] {
        report.ranks[index].measured = false;
    }
    let names = "no figures for ranks 0-2,8 and rank 0 of spawned world 1.";
    assert_advice(&mut report, &[names]);

    let mut report = chain(100, 100);
    for rank in report.ranks.iter_mut().step_by(2) {
        rank.oversubscribed = true;
    }
    assert_advice(&mut report, &["20,22,... (50 in all)", "than processors"]);
}

#[test]
fn a_million_pairs_make_one_sentence() {
    let mut report = job(1000, 50, |_, _| Some((10, 1024)));
    report.routes[WITHIN_HOST] = instead_of("sm", "tcp", "the parameter btl leaves it out");
    assert_advice(&mut report, &["Ranks 0-999 sent"]);
}
