//! gdb finds the ranks through MPIR, as a parallel debugger does.

use std::fs;
use std::path::Path;
use std::process::Command;

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{
    DEADLINE, Job, Signal, have, is_available, isolated, prefix, run, scratch, wait_until,
};

use crate::programs::{line, with_lines};

/// Runs `mpirun` up to the debugger's breakpoint.
const LAUNCH: &str = "starti\nset var MPIR_being_debugged = 1\nbreak MPIR_Breakpoint\ncontinue\n";

/// Prints the table, in the words in which `places.c` names itself.
const LIST: &str = r#"
printf "state %d of %d ranks\n", MPIR_debug_state, MPIR_proctable_size
set $rank = 0
while $rank < MPIR_proctable_size
  set $it = MPIR_proctable[$rank]
  printf "rank %d: pid %d on %s runs %s\n", $rank, $it.pid, $it.host_name, $it.executable_name
  set $rank = $rank + 1
end
"#;

fn may_attach() -> bool {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    let is_allowed = !scope.is_ok_and(|it| it.trim() != "0") || nix::unistd::geteuid().is_root();
    have("gdb") && is_available(is_allowed, "Yama lets only root attach a debugger")
}

fn gdb(folder: &Path, commands: &[&str]) -> Command {
    let script = folder.join("commands");
    fs::write(&script, "set language c\n".to_owned() + &commands.concat()).unwrap();
    let mut gdb = isolated("gdb");
    gdb.args(["-nx", "-batch", "-x"]).arg(script);
    gdb
}

#[test]
fn a_debugger_that_starts_the_job_finds_its_ranks_in_mpi_init() {
    if !may_attach() {
        return;
    }
    let (folder, program) = (scratch(), with_lines("mpicc", "crash.c"));
    let attach = "eval \"shell gdb -nx -batch -p %d -ex bt\", MPIR_proctable[1].pid\n";
    let abort = "continue\nprintf \"state %d: %s\\n\", MPIR_debug_state, MPIR_debug_abort_string\n";
    let mut gdb = gdb(folder.path(), &[LAUNCH, LIST, attach, abort, "continue\n"]);
    gdb.arg("--args").arg(prefix().join("bin/mpirun"));
    // The table must name the MPI process, and not the shell that has started it.
    gdb.args(["-n", "2", "sh", "-c", "\"$0\" abort; exit $?"]);
    run(gdb.arg(&program)).success().assert_stdout_has(&[
        "state 1 of 2 ranks",
        &format!(
            "runs {}\nrank 1: ",
            program.canonicalize().unwrap().display()
        ),
        line("crash.c", "init").trim_end_matches(')'),
        "state 2: rank 1 on ",
        "exited with code 07",
    ]);
}

#[test]
fn the_table_has_the_ranks_of_every_host() {
    let Some(hosts) = Hosts::new(2).filter(|_| have("gdb")) else {
        return;
    };
    let folder = scratch();
    let mut gdb = gdb(folder.path(), &[LAUNCH, LIST, "continue\n"]);
    hosts[0].enter(&mut gdb);
    gdb.arg("--args").arg(prefix().join("bin/mpirun"));
    gdb.args(["-H", &hosts.list(), "-N", "2", "-n", "4"]);
    let outcome = run(gdb.arg(with_lines("mpicc", "crash.c")).arg("child")).success();
    outcome.assert_stdout_has(&["state 1 of 4 ranks", "exited normally"]);
    let rows = outcome.stdout.lines().filter(|it| it.starts_with("rank "));
    let names = Vec::from_iter(rows.filter_map(|row| row.split(' ').nth(5)));
    assert_eq!(names, ["host0", "host0", "host1", "host1"], "{outcome}");
}

#[test]
fn a_debugger_may_attach_to_a_running_job() {
    if !may_attach() {
        return;
    }
    let job = Job::new(with_lines("mpicc", "places.c")).ranks(4).start();
    assert!(wait_until(DEADLINE, || job.stdout().lines().count() == 4));
    let folder = scratch();
    let table = run(gdb(folder.path(), &[LIST]).args(["-p", &job.id().to_string()])).success();
    table.assert_stdout_has(&Vec::from_iter(job.stdout().lines()));
    job.signal(Signal::SIGUSR1);
    job.wait().quiet_success();
}
