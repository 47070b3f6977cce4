//! Options, environment and output on one host.

use std::fs;
use std::process::Command;

use trunkline_tests::{Job, Signal, have, prefix, run, scratch, tool, wait_until};

use crate::{RANK, SOON, shell};

/// Runs a script in which `$0` is `mpirun` and `$1` is the test rank.
fn script(text: &str) -> trunkline_tests::Outcome {
    run(Command::new("bash")
        .args(["-c", text])
        .arg(prefix().join("bin/mpirun"))
        .arg(RANK))
}

#[test]
fn ranks_share_one_identity_and_jobs_do_not() {
    let identity = || {
        let outcome = Job::new(RANK)
            .ranks(3)
            .args(["identity"])
            .run()
            .quiet_success();
        let lines = outcome.sorted_lines();
        assert_eq!(lines, [lines[0]; 3]);
        lines[0].to_owned()
    };
    assert_ne!(identity(), identity());
}

#[test]
fn several_programs_make_one_world() {
    Job::new(RANK)
        .args(["appnum", ":", "-np", "1", RANK, "appnum"])
        .assert_prints_lines(&["0 0", "1 0", "2 1"]);
}

#[test]
fn variables_and_directories() {
    let folder = scratch();
    fs::write(folder.path().join("tune"), "-x C=3\n").unwrap();
    let outcome =
        shell("echo $OMPI_COMM_WORLD_RANK/$OMPI_COMM_WORLD_SIZE $A $B $C $PWD $LD_LIBRARY_PATH")
            .options([
                "--allow-run-as-root",
                "--oversubscribe",
                "-x",
                "A=1=1",
                "-genv",
                "B",
                "-2",
            ])
            .options(["--tune", "tune", "-wdir", "/"])
            .current_dir(&folder)
            .env("LD_LIBRARY_PATH", "/mine")
            .run()
            .quiet_success();
    let lib = prefix().join("lib").canonicalize().unwrap();
    let line = |rank| format!("{rank}/2 1=1 -2 3 / {}:/mine", lib.display());
    assert_eq!(outcome.sorted_lines(), [line(0), line(1)]);
}

#[test]
fn lines_stay_whole_and_are_tagged() {
    let pieces = "for i in $(seq 300); do printf $PMI_RANK; printf %0500d 0; echo $PMI_RANK; done";
    let outcome = shell(pieces)
        .ranks(4)
        .options(["--tag-output"])
        .run()
        .quiet_success();
    let line = |rank| format!("[1,{rank}]<stdout>:{rank}{:0500}{rank}", 0);
    let expected: Vec<_> = (0..1200).map(|index| line(index / 300)).collect();
    assert_eq!(outcome.sorted_lines(), expected);
    shell("printf x$PMI_RANK")
        .options(["-l"])
        .assert_prints_lines(&["[0] x0", "[1] x1"]);
}

#[test]
fn input_goes_to_one_rank() {
    let job = || shell("echo $PMI_RANK $(cat)").input("hello");
    let read = |options: &[&str]| job().options(options).run();
    read(&[]).assert_lines(&["0 hello", "1"]);
    read(&["--stdin", "1"]).assert_lines(&["0", "1 hello"]);
    read(&["--stdin", "none"]).assert_lines(&["0", "1"]);
}

#[test]
fn a_terminal_reaches_ranks_both_ways() {
    if have("script") {
        let line = r#"export M=$0; echo typed | script -qec '"$M" -n 1 sh -c "test -t 1 && sed s/ty/re/\;q"' /dev/null"#;
        assert!(script(line).success().stdout.contains("reped\r\n"));
    }
}

#[test]
fn output_that_cannot_be_written_ends_the_job() {
    let closed = script(r#""$0" -n 2 yes | head -1; echo ${PIPESTATUS[0]}"#);
    assert_eq!(closed.quiet_success().stdout, "y\n141\n");
    script(r#""$0" -n 1 echo x >/dev/full"#).failure(&["No space left"]);
}

#[test]
fn a_stalled_reader_does_not_defeat_the_time_limit() {
    let outcome = script(r#""$0" --timeout 0.2 -n 2 yes > >(exec sleep 100); echo $?; kill $!"#);
    assert_eq!(outcome.stdout, "110\n");
}

#[test]
fn suspending_the_launcher_suspends_the_ranks() {
    let mut job = shell("echo $$ is up; exec sleep 100").ranks(1).start();
    let status = format!(
        "/proc/{}/status",
        job.wait_for_line("is up").replace(" is up", "")
    );
    let is_stopped = |file: &str| fs::read_to_string(file).unwrap().contains("(stopped)");
    job.signal(Signal::SIGTSTP);
    assert!(wait_until(SOON, || is_stopped(&status)
        && is_stopped(&format!("/proc/{}/status", job.id()))));
    job.signal(Signal::SIGCONT);
    assert!(wait_until(SOON, || !is_stopped(&status)));
}

#[test]
fn a_slow_reader_loses_nothing() {
    let outcome = script(r#""$0" -n 2 seq 300000 | (sleep 0.3; wc -l)"#);
    assert_eq!(outcome.quiet_success().stdout.trim(), "600000");
}

#[test]
fn output_is_copied_to_files() {
    let folder = scratch();
    shell("echo $PMI_RANK")
        .options(["--output-filename", "out"])
        .current_dir(&folder)
        .run()
        .quiet_success();
    assert_eq!(
        fs::read_to_string(folder.path().join("out/1/rank.1/stdout")).unwrap(),
        "1\n"
    );
}

#[test]
fn ranks_get_separate_cpus_while_there_are_enough() {
    let cpus = run(&mut Command::new("nproc"))
        .stdout
        .trim()
        .parse::<usize>()
        .unwrap();
    let masks = |ranks, options: &[&str]| {
        let job = shell("echo $TRUNKLINE_LOCAL_CPUS $(grep Cpus_allowed_list /proc/self/status)");
        let outcome = job
            .ranks(ranks)
            .options(["--use-hwthread-cpus"])
            .options(options)
            .run()
            .quiet_success();
        let mut lines = outcome.sorted_lines();
        assert!(
            lines
                .iter()
                .all(|line| line.starts_with(&format!("{cpus} "))),
            "{outcome}"
        );
        lines.dedup();
        lines.len()
    };
    assert_eq!(masks(cpus, &[]), cpus);
    assert_eq!(masks(cpus, &["--bind-to", "none"]), 1);
    assert_eq!(masks(cpus + 1, &[]), 1);
    assert_eq!(masks(cpus + 1, &["--bind-to", "hwthread"]), cpus);
}

#[test]
fn many_ranks_start_under_a_low_soft_limit() {
    let outcome =
        script(r#"ulimit -Sn 100; "$0" -n 256 "$1" place : -n 1 sh -c "ulimit -n; exec $1""#);
    assert_eq!(
        outcome
            .stdout
            .lines()
            .filter(|line| line.contains("/257"))
            .count(),
        256,
        "{outcome}"
    );
    assert!(outcome.quiet_success().sorted_lines().contains(&"100"));
    script(r#"ulimit -n 100; "$0" -n 64 true"#).failure(&["276 open files", "limit is 100"]);
}

#[test]
fn notices_and_explanations_are_printed_once() {
    let stderr = |what| Job::new(RANK).ranks(5).args([what]).run().success().stderr;
    assert_eq!(stderr("notice"), "trunkline: mind the gap\n");
    assert_eq!(
        stderr("explain"),
        "ranks 0-4 to every other rank:\n  by post\n  slowly\n"
    );
}

#[test]
fn signals_are_passed_on() {
    let mut job = shell(
        "trap 'echo usr1' USR1; trap 'echo term; exit' TERM; echo up; while :; do sleep 0.05; done",
    )
    .ranks(1)
    .start();
    job.wait_for_line("up");
    job.signal(Signal::SIGUSR1);
    job.wait_for_line("usr1");
    job.signal(Signal::SIGTERM);
    let outcome = job.wait().failure(&["SIGTERM"]);
    assert_eq!(
        (outcome.status.code(), &*outcome.stdout),
        (Some(143), "up\nusr1\nterm\n")
    );
}

#[test]
fn a_ranks_children_are_jobs_of_their_own() {
    Job::new(RANK)
        .args(["run", RANK, "appnum"])
        .assert_prints_lines(&["0 0", "0 0"]);
    let nested = Job::new(RANK)
        .args(["run"])
        .args([prefix().join("bin/mpirun")])
        .args(["-n", "2", RANK, "appnum"]);
    nested.assert_prints_lines(&["0 0", "0 0", "1 0", "1 0"]);
}

#[test]
fn a_wrapper_may_run_programs_in_turn_but_not_hide_the_launcher() {
    shell(&format!(
        "exec 3>&1 4>&1 5>&1 6>&1 7>&1 8>&1 9>&1; {RANK} appnum; {RANK} appnum"
    ))
    .assert_prints_lines(&["0 0", "0 0", "1 0", "1 0"]);
    let closing = Job::new("bash").args([
        "-c",
        &format!("exec {{PMI_FD}}>&-; unset TRUNKLINE_PMI_ADDRESS; {RANK}"),
    ]);
    closing.assert_fails(&["cannot join the job", "PMI_FD"]);
}

#[test]
fn every_rank_can_fetch_every_modex_entry() {
    Job::new(RANK)
        .ranks(70)
        .args(["all-modex-entries"])
        .run()
        .quiet_success();
}

#[test]
fn a_process_without_a_launcher_can_spawn() {
    // The pipe stays open until the spawned ranks have ended too.
    let alone = |words| {
        script(&format!(
            r#"set -o pipefail; PATH=${{0%/*}}:$PATH "$1" {words} | cat"#
        ))
    };
    let outcome = alone(r#"spawn "$1""#).quiet_success();
    assert_eq!(
        outcome.stdout.matches("port 1, a b, x=y").count(),
        2,
        "{outcome}"
    );
    alone("spawn-and-watch false").failure(&["spawned world 1 on ", "a spawned world has failed"]);
}

#[test]
fn a_failed_spawn_is_the_callers_to_handle() {
    let outcome = Job::new(RANK)
        .args(["spawn", "no-such-program"])
        .run()
        .quiet_success();
    outcome.assert_stdout_has(&["cannot run \"no-such-program\""]);
}

#[test]
fn bad_requests_are_refused_by_name() {
    let status = |job: Job, phrase| job.assert_fails(&[phrase]).status.code();
    assert_eq!(
        status(Job::new("no-such-program"), "no-such-program"),
        Some(127)
    );
    assert_eq!(status(Job::new("/etc/passwd"), "not executable"), Some(126));
    status(shell("").options(["--wdir", "/no/such"]), "/no/such");
    status(shell("").options(["-f", "/no/hosts"]), "/no/hosts");
    status(shell("").options(["--stdin", "2"]), "only 2 ranks");
    status(shell("").mca("btl", "a").mca("btl", "b"), "btl");
    let help = run(tool("mpiexec").arg("-help")).quiet_success();
    help.assert_stdout_has(&["--hostfile"]);
}
