//! Jobs that go on after a death. The simulator and the chaos test kill ranks at random moments.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::kill;
use nix::unistd::Pid;
use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Fabric, Job, Outcome, Signal, TRANSPORTS};
use trunkline_tests::{compile, compile_with, have, program_source, run, scratch, suites};

const RANKS: usize = 5;
const CASES: [&str; 12] = [
    "messages",
    "wildcards",
    "collectives",
    "intercommunicators",
    "windows",
    "fences",
    "polling",
    "ports",
    "files",
    "before_init",
    "in_finalize",
    "abort_alone",
];

fn tolerant(job: Job) -> Job {
    (job.ranks(RANKS)).options(["--with-ft", "ulfm", "--bind-to", "none", "--oversubscribe"])
}

fn case(name: &str, victim: usize) -> Job {
    tolerant(Job::compiled("ulfm/survive.c")).args([name, &victim.to_string()])
}

/// The job must succeed, with one line for each death and nothing else.
#[track_caller]
fn assert_survived(outcome: Outcome, survivors: usize, deaths: &[&str]) {
    let outcome = outcome.success();
    assert_eq!(outcome.stdout, "ok\n".repeat(survivors), "{outcome}");
    assert_eq!(outcome.stderr.lines().count(), deaths.len(), "{outcome}");
    for (line, death) in outcome.stderr.lines().zip(deaths) {
        assert!(
            line.contains("going on after a death") && line.contains(death),
            "{outcome}"
        );
    }
}

fn all_cases(victim: usize, set_up: impl Fn(Job) -> Job) {
    for name in CASES {
        println!("{name}");
        let folder = scratch();
        let outcome = set_up(case(name, victim)).current_dir(&folder).run();
        assert_survived(outcome, RANKS - 1, &[&format!("rank {victim} ")]);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }
}

trunkline_tests::tests! {
    calls_fail_over_sm: all_cases(3, |job| job.mca("btl", "self,sm"));
    calls_fail_over_tcp_when_rank_0_dies: all_cases(0, |job| job.mca("btl", "self,tcp"));
    calls_fail_with_threads: all_cases(1, |job| job.env("THREADS", "1"));
    calls_fail_without_the_progress_thread: all_cases(0, |job| job.mca("mpi_async_progress", "0"));
}

#[test]
fn calls_fail_across_hosts() {
    if let Some(hosts) = Hosts::new(2) {
        all_cases(4, |job| job.across(&hosts));
    }
}

#[test]
fn calls_fail_over_openib() {
    let fabric = Fabric::new(Fabric::INFINIBAND);
    all_cases(2, |job| fabric.spread(job, 1).mca("btl", "self,openib"));
}

#[test]
fn a_host_that_is_missed_only_at_the_end_does_not_fail_the_job() {
    let Some(hosts) = Hosts::new(2) else { return };
    let (folder, job) = (scratch(), case("outlast", RANKS - 1).on(&hosts[0]));
    let slots = format!("{}:{},{}:1", hosts[0].name(), RANKS - 1, hosts[1].name());
    let job = job.options(["-H", &slots]).mca("plm_link_timeout", "1");
    let mut job = job.current_dir(&folder).start();
    job.wait_for_line("waiting");
    hosts.cut(1, "eth0");
    fs::write(folder.path().join("go"), "").unwrap();
    let outcome = job.wait().success();
    assert_eq!(outcome.stdout.matches("ok\n").count(), RANKS - 1);
    outcome.assert_stderr_has(&["a death: rank 4 ", "host1"]);
}

#[test]
fn a_handler_gets_the_class_and_may_jump_even_with_a_report() {
    let folder = scratch();
    let job = case("long_jump", 1).options(["--report", "report.json"]);
    assert_survived(job.current_dir(&folder).run(), RANKS - 1, &["rank 1 "]);
    let report = fs::read_to_string(folder.path().join("report.json")).unwrap();
    assert!(report.contains("MPI_Exscan"), "{report}");
}

#[test]
fn the_report_says_who_died() {
    let folder = scratch();
    let job = case("messages", 3).options(["--report", "report.json"]);
    assert_survived(job.current_dir(&folder).run(), RANKS - 1, &["rank 3 "]);
    let text = fs::read_to_string(folder.path().join("report.json")).unwrap();
    let report: serde_json::Value = serde_json::from_str(&text).unwrap();
    let [death] = report["events"].as_array().unwrap().as_slice() else {
        panic!("{text}");
    };
    assert!(death["kind"] == "death" && death["rank"] == 3, "{death}");
    assert_eq!(death["seconds"], report["ranks"][3]["seconds"]);
    let advice = report["advice"][0].as_str().unwrap();
    assert!(advice.starts_with("Rank 3 died") && advice.contains("signal 9"));
}

#[test]
fn a_revocation_ends_the_requests_of_a_freed_communicator() {
    for btl in TRANSPORTS {
        assert_survived(case("freed", 2).mca("btl", btl).run(), RANKS, &[]);
    }
}

#[test]
fn a_revocation_ends_every_operation_with_or_without_the_option() {
    for btl in TRANSPORTS {
        assert_survived(case("revocation", 2).mca("btl", btl).run(), RANKS, &[]);
    }
    let job = Job::compiled("ulfm/survive.c").ranks(4).env("MORTAL", "1");
    assert_survived(job.args(["revocation", "0"]).run(), 4, &[]);
}

#[test]
fn a_replacement_is_spawned_and_merged_and_may_die_too() {
    for btl in TRANSPORTS {
        let outcome = case("replacement", 0).mca("btl", btl).run().success();
        assert_eq!(outcome.stdout, "ok\n".repeat(RANKS - 1), "{outcome}");
        outcome.assert_stderr_has(&["rank 0 of spawned world 1", "rank 0 of spawned world 2"]);
    }
}

#[test]
fn a_rank_that_crashes_still_shows_its_stack() {
    let outcome = case("crash", 1).run().success();
    assert_eq!(outcome.stdout, "ok\n".repeat(RANKS - 1));
    outcome.assert_stderr_has(&["a death: rank 1 ", "rank 1: crashed with", "in crash ("]);
}

#[test]
fn a_stopped_rank_is_not_dead() {
    let job = case("stopped", 1).mca("btl", "self,tcp");
    let mut job = (job
        .mca("btl_tcp_path_timeout", "1")
        .mca("bml_base_reconnect_timeout", "1"))
    .start();
    let line = job.wait_for_line("stopping");
    assert!(job.runs_after(Duration::from_secs(3)));
    let pid = line.trim().rsplit(' ').next().unwrap().parse().unwrap();
    kill(Pid::from_raw(pid), Signal::SIGCONT).unwrap();
    let outcome = job.wait().success();
    assert_eq!(outcome.stdout.matches("ok\n").count(), RANKS);
}

#[test]
fn the_job_still_ends_when_it_must() {
    case("all_die", 0).assert_fails(&["no rank has survived"]);
    case("fatal_handler", 2).assert_fails(&["MPI_Barrier", "rank 2", "MPIX_ERR_PROC_FAILED"]);
    case("deadlock", 2).assert_fails(&["deadlock"]);
    let job = Job::compiled("ulfm/survive.c").ranks(4).env("MORTAL", "1");
    let outcome = job
        .args(["in_finalize", "1"])
        .assert_fails(&["rank 1", "signal 9"]);
    assert!(!outcome.stderr.contains("going on"), "{outcome}");
}

#[test]
fn each_launchers_option_turns_it_on() {
    for options in [
        &["-disable-auto-cleanup"][..],
        &["--mca", "mpi_ft_enable", "true"],
    ] {
        let job = Job::compiled("ulfm/survive.c").ranks(4).options(options);
        assert_survived(job.args(["wildcards", "0"]).run(), 3, &["rank 0 "]);
    }
    case("wildcards", 0)
        .mca("pml", "cm")
        .assert_fails(&["cm cannot outlive"]);
}

/// Builds a program against Open MPI's own headers and libraries.
fn for_open_mpi(
    compiler: &str,
    source: &str,
    libraries: &[&str],
    folder: &Path,
) -> Option<PathBuf> {
    let (open_mpi, program) = (suites::open_mpi()?, folder.join(compiler));
    let (mut command, lib) = (Command::new(compiler), open_mpi.join("lib"));
    command.arg(program_source(source)).arg("-o").arg(&program);
    command
        .arg("-I")
        .arg(open_mpi.join("include"))
        .arg("-L")
        .arg(&lib);
    run(command
        .args(libraries)
        .args(["-Xlinker", "-rpath-link", "-Xlinker"])
        .arg(lib))
    .success();
    Some(program)
}

#[test]
fn open_mpis_binaries_survive() {
    let folder = scratch();
    let Some(program) = for_open_mpi("cc", "ulfm/survive.c", &["-lmpi"], folder.path()) else {
        return;
    };
    for name in ["messages", "wildcards", "collectives"] {
        let job = tolerant(Job::foreign(&program)).args([name, "2"]);
        assert_survived(job.run(), RANKS - 1, &["rank 2 "]);
    }
}

#[test]
fn fortran_programs_survive_in_both_abis() {
    if !have("gfortran") {
        return;
    }
    let (folder, source) = (scratch(), "ulfm/shrink.f90");
    let ours = Job::new(compile_with("mpifort", source, &[]));
    let libraries = ["-lmpi_usempif08", "-lmpi_mpifh", "-lmpi"];
    let theirs = for_open_mpi("gfortran", source, &libraries, folder.path());
    for job in [ours].into_iter().chain(theirs.map(Job::foreign)) {
        assert_survived(tolerant(job).run(), RANKS - 1, &["rank 4 "]);
    }
}

#[test]
fn the_example_reaches_the_same_answer_whoever_dies() {
    let program = compile("../../examples/c/resilient.c");
    let solve = |deaths: &[&str]| {
        let outcome = tolerant(Job::new(&program)).args(deaths).run().success();
        let (answer, left) = outcome.stdout.split_once('\n').unwrap();
        assert_eq!(left, format!("ranks left: {}\n", RANKS - deaths.len()));
        answer.to_owned()
    };
    let answer = solve(&[]);
    assert!(answer.starts_with("peak"));
    for deaths in [
        &["2:950"][..],
        &["0:0", "2:0"],
        &["0:150", "1:400", "4:777", "3:1999"],
    ] {
        assert_eq!(solve(deaths), answer);
    }
}
