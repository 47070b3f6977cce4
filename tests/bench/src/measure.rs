//! Runs each job once for every setup in each round, and records the samples.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, iter};

use anyhow::{Result, ensure};
use trunkline_tests::{Outcome, Running, target};

use crate::counts;
use crate::library::{Library, Transport, Vendor};
use crate::options::Options;
use crate::program::{Program, WALL_TIME, rust_solver};
use crate::results::{Measured, OURS, Samples, Setup};
use crate::sets::{Job, Set};

const OUR_DEADLINE_SECONDS: u32 = 60;

/// A run of the benchmark.
pub struct Bench<'a> {
    options: &'a Options,
    libraries: &'a [Library],
    /// Holds the programs, which stay afterwards for profiling.
    folder: PathBuf,
    versions: BTreeMap<Vendor, String>,
    ours_failed: bool,
}

impl<'a> Bench<'a> {
    pub fn new(options: &'a Options, libraries: &'a [Library]) -> Result<Self> {
        let folder = target().join("bench/programs");
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir_all(&folder)?;
        Ok(Self {
            options,
            libraries,
            folder,
            versions: BTreeMap::new(),
            ours_failed: false,
        })
    }

    /// What the libraries called themselves.
    pub fn versions(&self) -> Vec<&str> {
        let mut versions: Vec<_> = self.versions.values().map(String::as_str).collect();
        versions.dedup();
        versions
    }

    pub fn ours_failed(&self) -> bool {
        self.ours_failed
    }

    pub fn measure(&mut self, sets: Vec<Set>) -> Result<Vec<Measured>> {
        let mut results: Vec<Measured> = sets.into_iter().map(Measured::new).collect();
        for Measured { set, samples, .. } in &mut results {
            let start = Instant::now();
            eprint!("{} ", set.title);
            for round in 0..self.options.rounds.min(set.max_rounds) {
                for (job, samples) in set.jobs.iter().zip(&mut *samples) {
                    self.round(set.name, job, round as usize, samples)?;
                }
                eprint!(".");
            }
            eprintln!(" {:.0?}", start.elapsed());
        }
        Ok(results)
    }

    /// Runs `job` once for each setup. Who goes first changes with the round.
    fn round(&mut self, set: &str, job: &Job, round: usize, samples: &mut Samples) -> Result<()> {
        let mut turns = Vec::new();
        for library in self.libraries {
            let is_ours = library.vendor == Vendor::Trunkline;
            if (is_ours || job.with_peers) && job.program.runs_on(library.vendor) {
                turns.push((Setup::Library(library.vendor), library, job.transport));
            }
            if is_ours && set == "sm" {
                turns.push((Setup::OursWithTcp, library, Transport::SmAndTcp));
            }
            if is_ours && matches!(set, "sm" | "applications") {
                turns.push((Setup::OursReported, library, job.transport));
            }
            if is_ours && set == "solver" {
                turns.push((Setup::OursInRust, library, job.transport));
            }
            if is_ours && set == "csum" {
                turns.push((Setup::OursChecked, library, job.transport));
            }
        }
        turns.retain(|(setup, ..)| !samples.dropped.contains_key(setup));
        let first = round % turns.len().max(1);
        turns.rotate_left(first);
        for (setup, library, transport) in turns {
            if setup == OURS && matches!(set, "sm" | "tcp") {
                self.floor(samples)?;
            }
            self.turn(job, setup, library, transport, samples)?;
        }
        Ok(())
    }

    fn floor(&self, samples: &mut Samples) -> Result<()> {
        let mut floor = Command::new(Program::Floor.build(None, &self.folder)?);
        floor.args(Program::Floor.arguments(iter::empty(), self.options.milliseconds));
        run_into(
            samples,
            Setup::Floor,
            Program::Floor,
            &mut floor,
            self.deadline(5, 2),
        );
        Ok(())
    }

    fn turn(
        &mut self,
        job: &Job,
        setup: Setup,
        library: &Library,
        transport: Transport,
        samples: &mut Samples,
    ) -> Result<()> {
        let is_ours = library.vendor == Vendor::Trunkline;
        let mut command = library.launcher(job.ranks, job.network.is_none(), transport)?;
        if setup == Setup::OursChecked {
            command.args(["--mca", "pml", "csum"]);
        }
        if setup == Setup::OursReported {
            command.args(["--report", "traffic.json"]);
        }
        if job.program == Program::Recovery {
            command.args(["--with-ft", "ulfm"]);
        }
        let hosts = (job.network.as_ref()).map(|network| network.prepare(job.ranks, &mut command));
        if let Some(None) = hosts {
            samples.dropped.insert(setup, "needs root and sshd");
            return Ok(());
        }
        command.current_dir(&self.folder);
        let dumps = self.folder.join(format!("dumps-{:?}", library.vendor));
        match (setup, job.program) {
            (_, Program::Counts) => {
                fs::create_dir(&dumps)?;
                let program = job.program.build(Some(library), &self.folder)?;
                counts::add_ranks(&mut command, &program, &dumps);
            }
            (Setup::OursInRust, _) => _ = command.arg(rust_solver()?),
            (_, Program::Packaged(application)) => application.add_to(&mut command, library)?,
            (_, program) => _ = command.arg(program.build(Some(library), &self.folder)?),
        }
        let ids = job.cases.iter().map(|case| case.id.clone());
        command.args(job.program.arguments(ids, self.options.milliseconds));
        let seconds = if is_ours {
            OUR_DEADLINE_SECONDS
        } else {
            job.peer_deadline_seconds
        };
        let deadline = self.deadline(seconds, job.cases.len());
        let outcome = run_into(samples, setup, job.program, &mut command, deadline);
        if job.program == Program::Counts {
            for (id, count) in counts::read(&dumps)? {
                samples.add(setup, id, count, None);
            }
        }
        self.ours_failed |= is_ours && samples.dropped.contains_key(&setup);

        if let Some(version) = outcome
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix("library "))
        {
            let label = library.vendor.label();
            ensure!(
                version.starts_with(label.split(' ').next().unwrap_or(label)),
                "the program for {label} loaded {version:?}"
            );
            let words: Vec<&str> = version.split_whitespace().collect();
            self.versions.insert(library.vendor, words.join(" "));
        }
        Ok(())
    }

    fn deadline(&self, seconds: u32, cases: usize) -> Duration {
        let time_box = Duration::from_millis(self.options.milliseconds.into());
        Duration::from_secs(seconds.into()) + time_box * 3 * cases as u32
    }
}

/// Records what `command` measures. A setup that fails or runs late keeps the cases that it
/// finished, and sits out the remaining rounds.
fn run_into(
    samples: &mut Samples,
    setup: Setup,
    program: Program,
    command: &mut Command,
    deadline: Duration,
) -> Outcome {
    let (outcome, problem) = match Running::start(command, b"", deadline).wait_or_end() {
        Ok(outcome) if outcome.status.success() => (outcome, None),
        Ok(outcome) => {
            eprintln!("\n{} failed: {outcome}", setup.label());
            (outcome, Some("failed"))
        }
        Err(outcome) => {
            eprint!("({} timed out)", setup.label());
            (outcome, Some("timed out"))
        }
    };
    samples
        .dropped
        .extend(problem.map(|problem| (setup, problem)));
    for (id, value, lines) in program.results(&outcome) {
        if problem.is_none() || id != WALL_TIME {
            samples.add(setup, id, value, lines);
        }
    }
    outcome
}
