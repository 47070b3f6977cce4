//! One run of one program, and whether it passes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use trunkline_tests::{Job, Outcome};

/// A run is left out if its name holds all the words of one of these: it takes minutes by design.
const LONG: [&[&str]; 8] = [
    &["too_many_"],
    &["connect_timeout_no"],
    &["threads/", "count=4194304"],
    &["multisend4"],
    &["nonblocking3 10"],
    &["large_acc_flush"],
    &["rma_contig", "=10000"],
    &["init/timeout"],
];

/// So is one that asks for more gigabytes than this.
const MEMORY: f64 = 4.0;

/// The status with which `mpirun` ends a job at its time limit, after saying where each rank is.
const TIMED_OUT: i32 = 110;

/// A line of a list.
pub struct Run {
    pub folder: PathBuf,
    /// The same, from the suite's root.
    pub directory: String,
    pub program: String,
    /// The number of ranks, then arguments and `key=value` settings.
    pub words: Vec<String>,
}

impl Run {
    pub fn path(&self) -> PathBuf {
        Path::new(&self.directory).join(&self.program)
    }

    pub fn name(&self) -> String {
        format!("{} {}", self.path().display(), self.words.join(" "))
    }

    pub fn is_long(&self) -> bool {
        let name = self.name();
        (LONG.iter()).any(|words| words.iter().all(|word| name.contains(word)))
            || (self.settings("mem")).any(|size| size.parse().is_ok_and(|it: f64| it > MEMORY))
    }

    fn settings(&self, key: &str) -> impl Iterator<Item = &str> {
        (self.words.iter()).filter_map(move |word| word.strip_prefix(key)?.strip_prefix('='))
    }

    /// Runs the program. A failure comes with its evidence.
    pub fn over(&self, transport: &str, limit: Duration) -> Result<(), String> {
        if !self.folder.join(&self.program).is_file() {
            return Err(format!("not built; see {}/make.log", self.folder.display()));
        }
        let ranks = self.words.first().map_or(Ok(1), |ranks| ranks.parse());
        let mut job = Job::new(format!("./{}", self.program))
            .current_dir(&self.folder)
            .ranks(ranks.expect("a line's second word is its number of ranks"))
            .mca("btl", format!("self,{transport}"))
            .mca("btl_tcp_if_include", "lo")
            .env("MPIEXEC_TIMEOUT", limit.as_secs().to_string())
            .deadline(2 * limit)
            .args(self.settings("arg"))
            .args(self.words.iter().filter(|word| word.starts_with('-')));
        for (variable, value) in self.settings("env").filter_map(|it| it.split_once('=')) {
            job = job.env(variable, value);
        }
        // These programs do nothing unless `MPI_UNIVERSE_SIZE` leaves room for their children.
        if self.directory.contains("spawn") {
            job = job.options(["-H", "localhost:32"]);
        }
        if self.directory == "ft" {
            job = job.options(["-disable-auto-cleanup"]);
        }
        match job.start().wait_or_end() {
            Ok(outcome) if self.accepts(&outcome) => Ok(()),
            Ok(outcome) | Err(outcome) => Err(outcome.to_string()),
        }
    }

    /// The rules of the suite's own harness.
    fn accepts(&self, outcome: &Outcome) -> bool {
        let lines = outcome.stdout.lines().chain(outcome.stderr.lines());
        let (verdicts, others): (Vec<String>, _) = lines
            .map(|line| line.trim().to_lowercase())
            .filter(|line| !line.is_empty())
            .partition(|line| line == "no errors" || line == "test skipped");
        let (content, succeeded) = (!verdicts.is_empty(), outcome.status.success());
        outcome.status.code() != Some(TIMED_OUT)
            && match self.settings("resultTest").next() {
                Some("TestStatus" | "TestErrFatal") => !succeeded,
                // Hydra reports a death in its status. Ours is that of the survivors.
                Some("TestStatusNoErrors") if self.directory == "ft" => content,
                Some("TestStatusNoErrors") => content && !succeeded,
                Some("TestAllowWarnings") => content && succeeded,
                _ => content && succeeded && others.is_empty(),
            }
    }
}
