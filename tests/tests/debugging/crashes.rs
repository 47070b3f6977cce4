//! The stacks of ranks that a signal or an error ends.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Job, Outcome, compile_with, have, prefix, program_source, run, scratch};

use crate::programs::{crash, frame, line, python, with_lines};

const SEGV: &str = "crashed with signal 11 (SIGSEGV)";

fn in_c(function: &str, mark: &str) -> String {
    frame(function, "crash.c", mark) + "\n"
}

/// The first function is inlined into the second.
fn stack_of_fill() -> String {
    ["store", "fill", "main"].map(|it| in_c(it, it)).concat()
}

#[track_caller]
fn assert_ends(job: Job, status: i32, phrases: &[&str]) -> Outcome {
    let outcome = job.assert_fails(phrases);
    assert_eq!(outcome.status.code(), Some(status), "{outcome}");
    outcome
}

#[test]
fn ranks_that_agree_are_printed_once() {
    let heading = format!("mpirun: ranks 0-15: {SEGV} at address 0x");
    let outcome = assert_ends(crash("all").ranks(16), 139, &[&heading, &stack_of_fill()]);
    assert_eq!(outcome.stderr.lines().count(), 5, "{outcome}");

    let one = format!("mpirun: rank 1: {SEGV} at address 0x4\n{}", stack_of_fill());
    assert_ends(crash("one"), 139, &[&one]);
    let phrases = [
        "ranks 0-2: crashed with signal 11",
        "rank 3: crashed with signal 6",
    ];
    crash("two-ways").ranks(4).assert_fails(&phrases);
}

#[test]
fn across_hosts_and_under_srun() {
    let Some(hosts) = Hosts::new(2).filter(Hosts::start_slurm) else {
        return;
    };
    let job = crash("all").across(&hosts).options(["-N", "2"]).ranks(4);
    let outcome = assert_ends(job, 139, &["ranks 0-3: crashed", &stack_of_fill()]);
    assert_eq!(outcome.stderr.matches("in main").count(), 1, "{outcome}");

    let mut srun = hosts.slurm("srun");
    srun.args(["--mpi=pmi2", "-N2", "-n4"]);
    run(srun.arg(with_lines("mpicc", "crash.c")).arg("all")).failure(&[
        "trunkline: ranks 0-1: crashed",
        "trunkline: ranks 2-3: crashed",
        &stack_of_fill(),
    ]);
}

#[test]
fn a_process_without_a_launcher_dies_of_its_signal() {
    let outcome = run(Command::new(with_lines("mpicc", "crash.c")).arg("all"));
    assert_eq!(
        outcome.status.signal(),
        Some(nix::libc::SIGSEGV),
        "{outcome}"
    );
    outcome.assert_stderr_has(&["trunkline: rank 0: crashed", &stack_of_fill()]);
}

#[test]
fn a_damaged_rank_is_read_all_the_same() {
    let recursion = frame("descend", "crash.c", "descend") + ", recursively\n";
    assert_ends(
        crash("overflow"),
        139,
        &["ranks 0-1", "stack overflowed", &recursion],
    );
    assert_ends(
        crash("heap"),
        134,
        &["in free (libc", &in_c("free_twice", "free")],
    );
    assert_ends(crash("null-call"), 139, &[&in_c("main", "null call")]);
    let outcome = assert_ends(crash("threads"), 139, &[&in_c("fill", "fill")]);
    assert_eq!(outcome.stderr.matches("in fill").count(), 1, "{outcome}");
    let in_mpi = format!("    in MPI_Sendrecv\n{}", in_c("main", "buffer"));
    assert_ends(crash("bad-buffer"), 139, &[&in_mpi]);
}

#[test]
fn errors_and_aborts_name_their_lines() {
    let stack = format!("ranks 0-2: failed in MPI_Send\n{}", in_c("main", "error"));
    assert_ends(crash("error").ranks(3), 6, &[&stack, "no rank 999"]);
    crash("early").assert_fails(&[&in_c("main", "early"), "call MPI_Init first"]);
    let place = format!("rank 1: aborted at main ({}\n", line("crash.c", "abort"));
    assert_ends(crash("abort"), 7, &[&place]);
    assert_ends(crash("abort-in-handler"), 59, &[&line("crash.c", "store")]);
}

#[test]
fn an_abort_does_not_wait_for_a_thread_that_reads() {
    let outcome = assert_ends(
        crash("abort-while-reading").ranks(1),
        8,
        &["aborted at main"],
    );
    outcome.assert_stdout_has(&["unfinished"]);
}

#[test]
fn a_programs_handlers_are_left_alone() {
    for case in ["handler-before", "handler-after"] {
        let outcome = assert_ends(crash(case), 42, &["own handler"]);
        assert!(!outcome.stderr.contains("crashed"), "{outcome}");
    }
    crash("recover").run().quiet_success();
    crash("child").run().quiet_success();
    assert_ends(
        crash("chain"),
        139,
        &[&format!("{SEGV}\n{}", stack_of_fill())],
    );

    let flags = ["-g", "-pthread", "-fsanitize=address"];
    let sanitized = Job::new(compile_with("mpicc", "debugging/crash.c", &flags));
    let sanitized = sanitized.env("ASAN_OPTIONS", "exitcode=23").args(["all"]);
    assert_ends(sanitized.ranks(1), 23, &["AddressSanitizer: SEGV"]);
}

#[test]
fn a_parameter_turns_it_off() {
    for case in ["all", "error", "abort", "early"] {
        let outcome = crash(case).mca("mpi_print_stacks", "0").assert_fails(&[]);
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
    }
}

#[test]
fn lines_are_found_in_a_separate_file_or_asked_for() {
    let folder = scratch();
    fs::copy(with_lines("mpicc", "crash.c"), folder.path().join("app")).unwrap();
    let objcopy = |words: &[&str]| run(Command::new("objcopy").current_dir(&folder).args(words));
    objcopy(&[
        "--only-keep-debug",
        "--compress-debug-sections",
        "app",
        "app.debug",
    ])
    .success();
    objcopy(&["--strip-debug", "--add-gnu-debuglink=app.debug", "app"]).success();
    let job = || Job::new(folder.path().join("app")).args(["all"]);
    job().assert_fails(&[&stack_of_fill()]);
    fs::remove_file(folder.path().join("app.debug")).unwrap();
    job().assert_fails(&["    in fill (", "app+0x", "compile with -g"]);
}

#[test]
fn c_plus_plus_and_fortran() {
    if !have("g++") || !have("gfortran") {
        return;
    }
    let method = frame("mesh::Grid::last(int)", "crash.cpp", "last");
    let job = Job::new(with_lines("mpicxx", "crash.cpp"));
    assert_ends(job, 134, &["std::out_of_range", "ranks 0-1", &method]);
    let stack = [("solver::relax", "relax"), ("crash", "main")];
    let stack = stack.map(|(name, mark)| frame(name, "crash.f90", mark) + "\n");
    let phrases = [
        "Program received signal",
        &(stack.concat() + "mpirun: rank"),
    ];
    assert_ends(Job::new(with_lines("mpifort", "crash.f90")), 139, &phrases);
}

#[test]
fn python_with_and_without_its_own_handler() {
    let stack = [("größe", "crash"), ("<module>", "main")];
    let stack = stack
        .map(|(name, mark)| frame(name, "crash.py", mark))
        .join("\n");
    for (options, own) in [
        (&[][..], ""),
        (&["-X", "faulthandler"], "Fatal Python error"),
    ] {
        let Some(job) = python(options, "crash") else {
            return;
        };
        assert_ends(job, 139, &["ranks 0-1: crashed", &stack, own]);
    }
}

#[test]
fn rust_keeps_its_message_for_an_overflow() {
    let folder = scratch();
    let mut rustc = Command::new("rustc");
    rustc
        .args(["-g", "--edition=2024", "--out-dir"])
        .arg(folder.path());
    rustc.arg("-L").arg(prefix().join("lib"));
    run(rustc.arg(program_source("debugging/crash.rs"))).success();
    let job = || Job::foreign(folder.path().join("crash")).ranks(1);
    let stack = frame("crash::main", "crash.rs", "write") + "\nmpirun: rank";
    assert_ends(job(), 139, &[&stack]);
    let recursion = frame("crash::descend", "crash.rs", "descend");
    assert_ends(
        job().args(["deep"]),
        134,
        &["has overflowed its stack", &recursion],
    );
}
