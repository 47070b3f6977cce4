//! Programs with planted causes get the right first advice.

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Job, lock};

use crate::report_of;

fn planted(case: &str) -> Job {
    let job = Job::compiled("report/planted.c").args([case]);
    job.options(["--bind-to", "none"])
}

/// The job's advice, and whether the kernel says that the machine was too busy for a rank.
fn advice_of(job: Job) -> (Vec<String>, bool) {
    let _alone = lock("planted");
    let (outcome, report) = report_of(job);
    let delays = outcome.quiet_success().stdout;
    let was_busy = delays.lines().any(|it| it.parse::<f64>().unwrap() > 0.1);
    (report.advice, was_busy)
}

/// A busy machine is a true cause too, but not the planted one.
fn planted_advice(job: Job) -> Vec<String> {
    let (mut advice, was_busy) = advice_of(job);
    advice.retain(|it| !(was_busy && it.contains("to other work")));
    advice
}

#[track_caller]
fn assert_first(job: Job, phrases: &[&str]) -> String {
    let mut advice = planted_advice(job);
    let has = |phrase: &&str| advice.first().is_some_and(|it| it.contains(phrase));
    assert!(phrases.iter().all(has), "{advice:#?}");
    advice.remove(0)
}

#[test]
fn a_healthy_job_gets_none() {
    assert_eq!(planted_advice(planted("healthy")), [""; 0]);
}

#[test]
fn the_rank_that_others_wait_for_is_named_with_the_saving() {
    let phrases = ["load is uneven: rank 2 worked", "MPI_Allreduce in "];
    let advice = assert_first(planted("imbalance").ranks(4), &phrases);
    // It works for 1.2 s, and the mean is 0.39 s.
    let saving = advice.split_once("would save about ").unwrap().1;
    let milliseconds: f64 = match saving.split(' ').collect::<Vec<_>>()[..] {
        [number, "ms", ..] => number.parse().unwrap(),
        _ => panic!("{advice}"),
    };
    assert!((500.0..1000.0).contains(&milliseconds), "{advice}");
}

#[test]
fn threads_on_one_processor() {
    let phrases = ["Threads are crowded", "threads on 1 processor", "PE="];
    assert_first(planted("threads"), &phrases);
}

#[test]
fn a_rank_that_loses_its_processor() {
    let (advice, _) = advice_of(planted("other_work"));
    assert!(
        advice[0].contains("to other work: rank 1 was ready to run"),
        "{advice:#?}"
    );
}

#[test]
fn neighbours_on_different_hosts() {
    let Some(hosts) = Hosts::new(2) else { return };
    let job = |mapping| {
        let job = planted("pairs").ranks(4).on(&hosts[0]);
        job.options(["-H", "host0:2,host1:2", "--map-by", mapping])
    };
    let phrases = ["Neighbours are placed", "where 0% would", "--map-by slot"];
    assert_first(job("node"), &phrases);
    let advice = planted_advice(job("slot"));
    assert!(!advice.concat().contains("Neighbours"), "{advice:#?}");
}

#[test]
fn sockets_where_memory_is_shared() {
    let phrases = ["same host over tcp", "leave btl unset"];
    assert_first(planted("pairs").mca("btl", "self,tcp"), &phrases);
}

#[test]
fn a_flood_of_tiny_messages() {
    let phrases = ["flood of tiny messages", "Most come from MPI_Send in "];
    assert_first(planted("flood"), &phrases);
}
