//! Unfinished lines, and the ranks' terminals.

use std::fs;
use std::path::Path;
use std::process::Command;

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{DEADLINE, Running, await_text, have, prefix, run, scratch};

use crate::{SOON, across, shell};

/// Defines `await FILE` for ranks.
const AWAIT: &str = "await() { until [ -e $1 ]; do sleep 0.02; done; };";

#[test]
fn prompts_and_progress_bars_show_before_their_lines_end() {
    let Some(hosts) = Hosts::new(2) else { return };
    let script = format!(
        r"{AWAIT} if [ $PMI_RANK = 1 ]; then printf 'name? '; printf '\r1%%' >&2; fi
          await go; if [ $PMI_RANK = 1 ]; then echo x; printf '\r2%%\n' >&2; fi"
    );
    for job in [shell(&script), across(&hosts, shell(&script))] {
        let folder = scratch();
        let job = job.current_dir(&folder).start();
        await_text(SOON, || job.stdout(), "name? ");
        await_text(SOON, || job.stderr(), "\r1%");
        fs::write(folder.path().join("go"), "").unwrap();
        let outcome = job.wait().success();
        assert_eq!(
            [outcome.stdout, outcome.stderr],
            ["name? x\n", "\r1%\r2%\n"]
        );
    }
}

#[test]
fn slowly_written_lines_stay_whole() {
    let script = "for i in 1 2; do printf a$PMI_RANK; sleep 0.3; echo b$PMI_RANK; done";
    let outcome = shell(script).ranks(3).run().quiet_success();
    let lines = ["a0b0", "a0b0", "a1b1", "a1b1", "a2b2", "a2b2"];
    assert_eq!(outcome.sorted_lines(), lines);
}

#[test]
fn a_line_that_a_full_buffer_cuts_is_held_back() {
    let folder = scratch();
    fs::write(folder.path().join("block"), "line\n".repeat(819) + "l").unwrap();
    let script = format!(
        "{AWAIT} if [ $PMI_RANK = 0 ]; then cat block; sleep 0.4; touch cut; await go; echo ine
         else await cut; echo other; fi"
    );
    let mut job = shell(&script).current_dir(&folder).start();
    job.wait_for_line("other");
    fs::write(folder.path().join("go"), "").unwrap();
    let expected = "line\n".repeat(819) + "other\nline\n";
    assert_eq!(job.wait().quiet_success().stdout, expected);
}

#[test]
fn an_open_line_mixes_with_no_other_ranks_line_on_either_stream() {
    let folder = scratch();
    let ranks = format!(
        r"{AWAIT} if [ $PMI_RANK = 0 ]; then printf 'name? ' >&2; else await shown; echo line; fi
          await go"
    );
    let mut merged = Command::new("sh");
    merged.args(["-c", r#"exec "$0" -n 2 sh -c "$1" 2>&1"#]);
    merged.arg(prefix().join("bin/mpirun")).arg(ranks);
    let job = Running::start(merged.current_dir(&folder), b"", DEADLINE);
    await_text(SOON, || job.stdout(), "name? ");
    fs::write(folder.path().join("shown"), "").unwrap();
    await_text(SOON, || job.stdout(), "line\n");
    fs::write(folder.path().join("go"), "").unwrap();
    assert_eq!(job.wait().success().stdout, "name? \nline\n");
}

/// Runs `commands` on a new terminal, with `mpirun` as `$MPIRUN`, and returns the sorted lines.
fn on_terminal(mut script: Command, folder: &Path, commands: &str) -> Vec<String> {
    script.args(["-qec", commands, "/dev/null"]);
    script.env("MPIRUN", prefix().join("bin/mpirun"));
    let outcome = run(script.current_dir(folder)).success();
    let lines = outcome.sorted_lines().into_iter();
    lines.map(|line| line.trim().to_owned()).collect()
}

#[test]
fn ranks_terminals_follow_the_size_of_the_launchers() {
    let Some(hosts) = Hosts::new(2).filter(|_| have("script")) else {
        return;
    };
    let folder = scratch();
    let sizes = |commands: &str| on_terminal(hosts[0].command("script"), folder.path(), commands);
    let unsized_terminal = r#"stty rows 0 cols 0; "$MPIRUN" -n 2 sh -c 'stty size <&1'"#;
    assert_eq!(sizes(unsized_terminal), ["24 80"; 2]);

    let rank = "trap 'stty size <&1; exit' WINCH; stty size <&1; touch up$PMI_RANK
                while :; do sleep 0.02; done";
    fs::write(folder.path().join("rank"), rank).unwrap();
    let resized = format!(
        r#"{AWAIT} stty rows 31 cols 97; "$MPIRUN" -H host0,host1 sh rank &
           await up0; await up1; stty cols 132; wait $!"#
    );
    assert_eq!(sizes(&resized), ["31 132", "31 132", "31 97", "31 97"]);
}
