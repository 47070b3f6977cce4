//! What the standard, and programs written for other libraries, expect of the C interface.

use std::process::Command;

use trunkline_tests::{Job, Outcome, TRANSPORTS, compile, have, prefix, run, suites};

const RANKS: usize = 3;

fn job(source: &str, case: &str) -> Job {
    let program = compile(format!("c_api/{source}"));
    Job::new(program).ranks(RANKS).args([case])
}

#[track_caller]
fn assert_passed(outcome: Outcome) {
    assert_eq!(outcome.quiet_success().stdout, "passed\n".repeat(RANKS));
}

#[track_caller]
fn check(source: &str, cases: &[&str]) {
    for case in cases {
        assert_passed(job(source, case).run());
    }
}

#[test]
fn freed_objects_last_while_they_are_in_use() {
    let cases = ["keys", "reductions", "messages", "constructors", "handlers"];
    check("lifetimes", &cases);
}

trunkline_tests::tests! {
    a_failed_idup_leaves_no_handle: check("lifetimes", &["failed_idup"]);
    a_communicator_takes_many_attributes: check("lifetimes", &["many_attributes"]);
    empty_data_needs_no_datatype: check("arguments", &["null_datatype"]);
    collectives_refuse_aliased_buffers: check("arguments", &["aliased_buffers"]);
    a_failed_constructor_leaves_the_null_handle: check("arguments", &["failed_constructors"]);
    a_single_status_keeps_its_error_field: check("arguments", &["error_field"]);
    errors_without_an_object_go_to_the_world_unless_self_has_a_handler:
        check("arguments", &["errors_without_an_object"]);
    control_variables_are_read_only_for_a_tool_that_starts_after_mpi:
        check("arguments", &["late_tool"]);
    a_call_returns_the_code_that_its_handler_leaves: check("arguments", &["changed_code"]);
    strings_that_are_not_utf8_come_back_unchanged: check("arguments", &["latin_1"]);
    communicators_split_by_hardware: check("hardware", &["guided", "unguided"]);
    the_environment_is_the_same_before_during_and_after_mpi: check("sessions", &["environment"]);
}

#[test]
fn error_handlers_may_throw() {
    if have("g++") {
        check("exceptions.cpp", &["communicators", "other_objects"]);
    }
}

#[test]
fn sessions_start_after_finalize() {
    for transports in TRANSPORTS {
        for case in ["after_the_world", "around_the_world", "across_finalize"] {
            assert_passed(job("sessions", case).mca("btl", transports).run());
        }
    }
    let alone = run(Command::new(compile("c_api/sessions")).arg("after_the_world"));
    assert_eq!(alone.quiet_success().stdout, "passed\n");
}

#[test]
fn a_session_after_finalize_fails_if_other_ranks_have_exited() {
    job("sessions", "only_one_returns").assert_fails(&["others start MPI again"]);
}

#[test]
fn sessions_start_after_finalize_under_other_launchers() {
    let (Some(mpich), Some(open_mpi)) = (suites::mpich(), suites::open_mpi()) else {
        return;
    };
    let launch = |launcher: &mut Command, case| {
        let program = compile("c_api/sessions");
        run(launcher.args(["-n", "3"]).arg(program).arg(case))
    };
    let hydra = || Command::new(mpich.join("bin/mpiexec"));
    assert_passed(launch(&mut hydra(), "around_the_world"));
    launch(&mut hydra(), "after_the_world").failure(&["open the first session before"]);

    let mut pmix = Command::new(open_mpi.join("bin/mpirun"));
    pmix.args(["--allow-run-as-root", "--oversubscribe"]);
    assert_passed(launch(&mut pmix, "after_the_world"));
}

#[test]
fn the_libraries_reserve_little_memory() {
    for library in ["libmpi.so.12", "libmpi_abi.so.1"] {
        let sizes = run(Command::new("size").arg(prefix().join("lib").join(library))).success();
        let figures = sizes.stdout.lines().last().unwrap().split_whitespace();
        let data_and_bss = figures.skip(1).take(2).map(|it| it.parse::<u64>().unwrap());
        assert!(data_and_bss.sum::<u64>() < 2 << 20, "{sizes}");
    }
}
