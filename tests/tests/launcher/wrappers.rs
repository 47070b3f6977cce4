//! Ranks that a script or another program starts.

use std::fs;

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Job, compile, compile_with, have, scratch};

use crate::{RANK, across, shell};

/// Runs its arguments as `subprocess` does by default, with only the standard descriptors.
const PYTHON: &str = "import subprocess, sys; sys.exit(subprocess.run(sys.argv[1:]).returncode)";

fn through_python(command: &[&str]) -> Job {
    Job::new("python3").args(["-c", PYTHON]).args(command)
}

/// For a script: runs the test rank without the launcher's socket.
fn closed(words: &str) -> String {
    format!("(exec {{PMI_FD}}>&-; exec {RANK} {words})")
}

fn bash(script: &str) -> Job {
    Job::new("bash").args(["-c", script])
}

#[test]
fn python_may_start_ranks_on_any_host() {
    let Some(hosts) = Hosts::new(2).filter(|_| have("python3")) else {
        return;
    };
    across(&hosts, through_python(&[RANK, "place"]))
        .assert_prints_lines(&["0/2 on host0 with 1", "1/2 on host1 with 1"]);
    through_python(&[RANK, "run", RANK, "appnum"]).assert_prints_lines(&["0 0", "0 0"]);
    let aborted = through_python(&[RANK, "abort", "42"]).run();
    assert_eq!(aborted.failure(&["out of luck"]).status.code(), Some(42));
}

#[test]
fn programs_with_and_without_the_socket_run_in_turn() {
    let (with, without) = (format!("{RANK} appnum"), closed("appnum"));
    let outcome = bash(&format!("set -e; {with}; {without}; {with}; {without}")).run();
    let lines = [["0 0"; 4], ["1 0"; 4]].concat();
    assert_eq!(outcome.quiet_success().sorted_lines(), lines);
}

#[test]
fn a_program_that_dies_without_the_socket_ends_the_job() {
    let job = bash(&format!("{}; sleep 100", closed("exit 0")));
    job.assert_fails(&["rank 1", "ended inside its wrapper"]);
}

#[test]
fn no_second_process_takes_a_rank() {
    let folder = scratch();
    let script = format!(
        "{RANK} wait >up$PMI_RANK & until [ -s up$PMI_RANK ]; do sleep 0.02; done; {}",
        closed("place")
    );
    let outcome = bash(&script).current_dir(&folder).run();
    assert_eq!(
        outcome.failure(&["cannot join the job", "PMI_FD"]).stdout,
        ""
    );
}

#[test]
fn yama_is_told_of_the_launcher_and_not_of_a_wrapper() {
    let spy = compile_with("mpicc", "ptracer.c", &["-shared", "-fPIC"]);
    let folder = scratch();
    let command = format!("LD_PRELOAD={spy:?} {:?} >/dev/null", compile("hello.c"));
    fs::write(folder.path().join("inner"), format!("{command}; true")).unwrap();
    for script in [command, "timeout 60 sh inner; true".to_owned()] {
        let job = shell(&script).mca("btl", "self,sm");
        let job = job.current_dir(&folder).start();
        let expected = format!("ptracer {}\n", job.id()).repeat(2);
        assert_eq!(job.wait().success().stderr, expected);
    }
}
