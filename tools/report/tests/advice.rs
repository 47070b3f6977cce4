//! What a report advises, and when it keeps quiet.

mod common;

use common::{BETWEEN_HOSTS, WITHIN_HOST, chain, event, job, rail, rejection};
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
