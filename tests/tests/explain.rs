//! `--explain` says which transport each peer is reached by, and why.

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Job, Outcome};

fn hello() -> Job {
    Job::compiled("hello.c")
}

fn explained(job: Job) -> Outcome {
    job.options(["--explain"]).run().success()
}

/// The lines under `heading`, with single spaces.
#[track_caller]
fn paragraph(outcome: &Outcome, heading: &str) -> String {
    let lines = outcome.stderr.lines().skip_while(|&line| line != heading);
    let lines = lines.skip(1).take_while(|line| line.starts_with(' '));
    let words: Vec<_> = lines.flat_map(str::split_whitespace).collect();
    assert!(!words.is_empty(), "expected {heading:?}\n{outcome}");
    words.join(" ")
}

#[test]
fn sixty_four_ranks_take_two_paragraphs() {
    let outcome = explained(hello().ranks(64));
    let headings = outcome.stderr.lines().filter(|line| !line.starts_with(' '));
    assert_eq!(headings.count(), 2, "{outcome}");
    assert!(paragraph(&outcome, "ranks 0-63 to self:").starts_with("chosen self"));
    let others = paragraph(&outcome, "ranks 0-63 to every other rank:");
    for phrase in [
        "chosen sm (latency",
        "standby tcp:lo",
        "rejected self: it reaches only",
    ] {
        assert!(others.contains(phrase), "{phrase}\n{outcome}");
    }
}

#[test]
fn parameters_override_the_figures_and_so_the_choice() {
    let job = hello()
        .mca("btl_sm_exclusivity", "7")
        .mca("btl_tcp_latency", "33");
    let outcome = explained(job);
    let others = paragraph(&outcome, "ranks 0-1 to every other rank:");
    assert!(
        others.starts_with("chosen tcp:lo (latency 33 us"),
        "{outcome}"
    );
    assert!(
        others.contains("exclusivity 7): lower exclusivity"),
        "{outcome}"
    );
}

#[test]
fn ranks_use_sm_within_a_host_and_never_across() {
    let Some(hosts) = Hosts::new(2) else { return };
    let across = |job: Job| {
        job.on(&hosts[0])
            .ranks(4)
            .options(["-H", "host0:2,host1:2"])
    };
    let traffic = Job::compiled("network/traffic.c").mca("btl", "self,vader,tcp");
    let outcome = explained(across(traffic));
    let near = paragraph(&outcome, "ranks 0-3 to every other rank on the same host:");
    assert!(near.starts_with("chosen sm"), "{outcome}");
    let far = paragraph(&outcome, "ranks 0-3 to every rank on another host:");
    assert!(
        far.starts_with("chosen tcp:eth0") && far.contains("rejected sm"),
        "{outcome}"
    );

    let cut_off = across(hello()).mca("btl", "self,vader").run();
    cut_off.failure(&["no route", "host0", "host1", "another host"]);
}

#[test]
fn a_peer_without_a_route_is_an_error_with_each_reason() {
    let job = Job::compiled("network/traffic.c").ranks(3);
    let job = job
        .mca("btl", "self,openib,tcp")
        .mca("btl_openib_if_include", "absent0");
    let job = job.mca("btl_tcp_if_exclude", "0.0.0.0/0,::/0");
    job.assert_fails(&["no route", "self: it reaches only", "openib: ", "tcp: "]);
}

#[test]
fn plugins_log_only_when_asked() {
    let over_tcp = || hello().mca("btl", "self,tcp");
    over_tcp().run().quiet_success();
    let outcome = over_tcp().mca("btl_base_verbose", "100").run().success();
    outcome.assert_stderr_has(&["btl_tcp debug: connected"]);
}
