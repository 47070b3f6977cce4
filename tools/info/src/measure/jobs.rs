//! Starts the two-rank jobs, and reads their answers.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;

use super::host::Host;
use super::rank::{ANSWER_MARK, End, Request, Task, View};

/// Far above what a job needs, even one that first waits for a dead address.
const JOB_SECONDS: &str = "60";

/// An exclusivity above every transport's.
const SUPREME: u64 = 1 << 40;

/// How to start a job.
pub struct Jobs {
    program: PathBuf,
    /// The options for `mpirun` that the user gave.
    options: Vec<OsString>,
    /// None, one for both ranks, or one for each.
    hosts: Vec<String>,
}

/// The modules at the two ends of a rail, whose names may differ.
#[derive(Clone)]
pub struct Pair {
    pub ends: [End; 2],
}

/// What joins the two ranks.
pub struct Survey {
    /// As in "between a and b".
    pub place: String,
    pub pairs: Vec<Pair>,
    /// The other modules and components, each with the reason.
    pub unusable: Vec<(String, String)>,
}

impl Pair {
    pub fn label(&self) -> String {
        match &self.ends {
            [near, far] if near.label == far.label => near.label.clone(),
            [near, far] => format!("{} to {}", near.label, far.label),
        }
    }

    pub fn component(&self) -> &str {
        &self.ends[0].component
    }

    pub fn rdma(&self) -> bool {
        self.ends.iter().all(|end| end.rdma)
    }
}

impl Jobs {
    /// `mca` holds names and values in turn.
    pub fn new(hosts: &[String], mca: &[String], tune: &[PathBuf]) -> Result<Self> {
        ensure!(
            hosts.len() <= 2,
            "the list names {} hosts; name two that stand for the rest",
            hosts.len()
        );
        let mut options = Vec::new();
        for pair in mca.chunks(2) {
            options.extend(["--mca", &pair[0], &pair[1]].map(OsString::from));
        }
        for file in tune {
            options.extend(["--tune".into(), file.into()]);
        }
        Ok(Self {
            program: env::current_exe().context("cannot find this program's own file")?,
            options,
            hosts: hosts.to_vec(),
        })
    }

    /// Adds options for `mpirun`.
    pub fn with_options(mut self, options: &[&str]) -> Self {
        self.options.extend(options.iter().map(OsString::from));
        self
    }

    /// Asks both ranks what their hosts have. This needs no route between them.
    pub fn hosts(&self) -> Result<[Host; 2]> {
        let (hosts, _) = self.run([(); 2].map(|()| Request {
            task: Task::Examine,
            parameters: Vec::new(),
        }))?;
        by_rank(hosts, |host: &Host| host.rank)
    }

    /// Asks both ranks which of their modules reach the other. Also returns the job's warnings.
    pub fn views(&self) -> Result<([View; 2], String)> {
        let (views, warnings) = self.run([Request::default(), Request::default()])?;
        Ok((by_rank(views, |view: &View| view.rank)?, warnings))
    }

    /// The rails, as the first rank sees them.
    pub fn survey(&self) -> Result<Survey> {
        let ([near, far], warnings) = self.views()?;
        eprint!("{warnings}");
        let place = if near.host == far.host {
            format!("on {}", near.host)
        } else {
            format!("between {} and {}", near.host, far.host)
        };
        let (mut pairs, mut unusable) = (Vec::new(), near.rejected);
        unusable.retain(|(name, _)| name != "self");
        for end in near.ends {
            match far.partner_of(&end) {
                Some(other) => pairs.push(Pair {
                    ends: [end, other.clone()],
                }),
                None => unusable.push((end.label, "the peer has no way back".to_owned())),
            }
        }
        Ok(Survey {
            place,
            pairs,
            unusable,
        })
    }

    /// Runs `task` over one rail alone, with `figures` set at both its ends.
    pub fn measure<T: DeserializeOwned>(
        &self,
        pair: &Pair,
        task: fn(String) -> Task,
        figures: &[(&str, u64)],
    ) -> Result<T> {
        self.measure_with(pair.ends.each_ref().map(|end| {
            let figures = [("exclusivity", SUPREME)].iter().chain(figures);
            let figures = figures.map(|(figure, value)| (end.parameter(figure), value.to_string()));
            let transports = ("btl".to_owned(), format!("self,{}", end.component));
            (
                task(end.label.clone()),
                figures.chain([transports]).collect(),
            )
        }))
    }

    /// Runs a measurement, for which each rank has its own task and parameters.
    pub fn measure_with<T: DeserializeOwned>(
        &self,
        ranks: [(Task, Vec<(String, String)>); 2],
    ) -> Result<T> {
        let requests = ranks.map(|(task, parameters)| Request { task, parameters });
        let (mut answers, _) = self.run::<Result<T, String>>(requests)?;
        // Either rank may object, but only the first has figures.
        answers.sort_by_key(Result::is_err);
        let answer = answers.pop().context("no rank answered")?;
        answer.map_err(|objection| anyhow!(objection))
    }

    /// Returns the ranks' answers, and what the job wrote to standard error.
    fn run<T: DeserializeOwned>(&self, requests: [Request; 2]) -> Result<(Vec<T>, String)> {
        let launcher = self.program.with_file_name("mpirun");
        let mut mpirun = Command::new(&launcher);
        mpirun.args(["--timeout", JOB_SECONDS]).args(&self.options);
        let requests = serde_json::to_string(&requests)?;
        let places: &[&[&str]] = match (self.hosts.first(), self.hosts.last()) {
            (Some(near), Some(far)) => &[
                &["--host", near, "-n", "1"],
                &[":", "--host", far, "-n", "1"],
            ],
            _ => &[&["-n", "2"]],
        };
        for &place in places {
            mpirun.args(place).arg(&self.program);
            mpirun.args(["--calibration-rank", &requests]);
        }
        let output = (mpirun.output()).with_context(|| format!("cannot run {launcher:?}"))?;
        let errors = String::from_utf8_lossy(&output.stderr);
        if !output.status.success() {
            bail!("the job failed\n  {}", errors.trim().replace('\n', "\n  "));
        }
        let text = String::from_utf8_lossy(&output.stdout);
        let answers = (text.lines().filter_map(|line| line.split_once(ANSWER_MARK)))
            .map(|(_, answer)| serde_json::from_str(answer))
            .collect::<Result<_, _>>()
            .context("a rank's answer is unreadable; do the hosts have different releases?")?;
        Ok((answers, errors.into_owned()))
    }
}

fn by_rank<T>(mut answers: Vec<T>, rank: fn(&T) -> usize) -> Result<[T; 2]> {
    answers.sort_by_key(rank);
    answers.try_into().or(Err(anyhow!("a rank did not answer")))
}
