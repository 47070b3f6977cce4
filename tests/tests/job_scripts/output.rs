//! Labels and files for the ranks' output.

use std::fs;

use trunkline_tests::scratch;

use crate::shell;

const BOTH: &str = "echo out $PMI_RANK; echo err $PMI_RANK >&2";

#[test]
fn lines_are_labelled_and_merged() {
    let folder = scratch();
    let shown = |options: &str| shell(folder.path(), &format!("-n 1 {options}"), BOTH).success();
    let host = shell(folder.path(), "-n 1", "hostname").success().stdout;
    let merged = shown("--output TAG,merge").quiet_success();
    merged.assert_lines(&["[1,0]<stderr>:err 0", "[1,0]<stdout>:out 0"]);
    let expected = format!("0%0@{}:out 0\n", host.trim());
    assert_eq!(shown("-prepend-pattern %g%%%r@%h:").stdout, expected);
    let stamped = shown("--timestamp-output").stdout;
    let date = stamped
        .strip_prefix('[')
        .and_then(|it| it.strip_suffix("]<stdout>:out 0\n"));
    assert_eq!(
        date.map(|it| it.split_whitespace().count()),
        Some(5),
        "{stamped}"
    );
    shell(folder.path(), "-prepend-pattern %z", "").failure(&["%r for the rank"]);
}

#[test]
fn output_goes_to_files() {
    let folder = scratch();
    let job = |options: &str| shell(folder.path(), &format!("-n 2 {options}"), BOTH);
    let read = |name| fs::read_to_string(folder.path().join(name)).expect(name);

    assert_eq!(job("--output dir=%r:nocopy").quiet_success().stdout, "");
    assert_eq!(read("%r/1/rank.1/stderr"), "err 1\n");
    job("--output file=log")
        .success()
        .assert_lines(&["out 0", "out 1"]);
    assert_eq!(read("log.1.0.out") + &read("log.1.1.err"), "out 0\nerr 1\n");
    for _ in 0..2 {
        let outcome = job("-outfile-pattern out.%r").success();
        assert_eq!((&*outcome.stdout, outcome.stderr.lines().count()), ("", 2));
        assert_eq!(read("out.1"), "out 1\n");
    }
    job("-outfile-pattern out.1/below").failure(&["out.1/below"]);
}

#[test]
fn ranks_that_share_a_file_keep_their_lines_whole() {
    let folder = scratch();
    let script = "printf start; sleep 0.3; echo ' end'; echo err >&2";
    let options = "-n 2 -l -outfile-pattern all -errfile-pattern all";
    assert_eq!(
        shell(folder.path(), options, script).quiet_success().stdout,
        ""
    );
    let text = fs::read_to_string(folder.path().join("all")).unwrap();
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    assert_eq!(
        lines,
        ["[0] err", "[0] start end", "[1] err", "[1] start end"]
    );
}
