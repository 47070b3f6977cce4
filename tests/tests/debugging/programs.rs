//! The programs in `tests/programs/debugging`, and the lines that their comments mark.

use std::fs;
use std::path::PathBuf;

use trunkline_tests::{Job, compile_with, have, prefix, program_source};

pub fn with_lines(wrapper: &str, file: &str) -> PathBuf {
    compile_with(wrapper, format!("debugging/{file}"), &["-g", "-pthread"])
}

/// `crash.c`, optimised, with the argument `case`.
pub fn crash(case: &str) -> Job {
    let flags = ["-g", "-O2", "-pthread"];
    Job::new(compile_with("mpicc", "debugging/crash.c", &flags)).args([case])
}

pub fn python(options: &[&str], case: &str) -> Option<Job> {
    let files = [
        program_source("debugging/crash.py"),
        prefix().join("lib/libmpi.so"),
    ];
    have("python3").then(|| Job::new("python3").args(options).args(files).args([case]))
}

/// `FILE:LINE)` for the line that ends with the comment `mark`.
pub fn line(file: &str, mark: &str) -> String {
    let text = fs::read_to_string(program_source("debugging").join(file)).unwrap();
    let is_marked = |line: &str| {
        let before = line.trim_end_matches(" */").strip_suffix(mark);
        before.is_some_and(|it| it.trim_end().ends_with(['*', '/', '!', '#']))
    };
    format!("{file}:{})", text.lines().position(is_marked).unwrap() + 1)
}

/// A line of a crashed rank's stack.
pub fn frame(function: &str, file: &str, mark: &str) -> String {
    let folder = program_source("debugging");
    format!(
        "    in {function} ({}/{}",
        folder.display(),
        line(file, mark)
    )
}
