//! An emulated guest with two Soft-RoCE devices and SCTP; see `tests/verbs-vm --help`.
//!
//! A boot takes a quarter of a minute and both processors, so one test runs many steps in it.

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;
use std::{env, fs};

use crate::prefix::isolated;
use crate::{Outcome, have, lock, prefix, root, run_within, scratch, target};

const STEP_SECONDS: u64 = 120;
/// Covers fetching QEMU and a kernel on first use.
const BOOT_SECONDS: u64 = 240;

/// Shell commands to run one after another, as root, in one boot of the guest.
///
/// The guest sees the host's files, and the prefix's programs are on its path. Each step has its
/// own deadline and runs whatever became of the earlier ones.
#[derive(Default)]
#[must_use]
pub struct Guest {
    steps: Vec<(String, String)>,
}

/// How the steps of a [`Guest`] ended.
pub struct Steps(Vec<(String, Outcome)>);

/// `word` as one word of a step's script.
pub fn quoted(word: impl AsRef<OsStr>) -> String {
    format!(
        "'{}'",
        word.as_ref().to_string_lossy().replace('\'', r"'\''")
    )
}

impl Guest {
    /// Adds a step, which `bash -e` runs.
    pub fn step(mut self, name: &str, script: impl Into<String>) -> Self {
        self.steps.push((name.to_owned(), script.into()));
        self
    }

    /// Boots the guest and runs the steps; `None` if this machine cannot (see [`have`]).
    #[track_caller]
    pub fn run(self) -> Option<Steps> {
        if !cfg!(target_arch = "x86_64") || !have("apt-get") {
            return None;
        }
        let folder = scratch();
        for (index, (_, script)) in self.steps.iter().enumerate() {
            fs::write(folder.path().join(format!("{index}.sh")), script).unwrap();
        }
        let all = format!(
            "for ((step = 0; step < {}; step++)); do
                 SECONDS=0
                 timeout --kill-after 5 {STEP_SECONDS} bash -e $step.sh >$step.out 2>$step.err
                 echo $? $SECONDS >$step.status
             done",
            self.steps.len()
        );
        let mut path = prefix().join("bin").into_os_string();
        path.extend([
            ":/usr/sbin:/sbin:".into(),
            env::var_os("PATH").unwrap_or_default(),
        ]);
        let cache = env::var_os("VERBS_VM_CACHE").map_or(target().join("guest"), Into::into);
        let seconds = BOOT_SECONDS + STEP_SECONDS * self.steps.len() as u64;
        let mut guest = isolated(root().join("tests/verbs-vm"));
        guest.args(["bash", "-c", &all]).current_dir(&folder);
        guest
            .env("PATH", path)
            .env("VERBS_VM_CACHE", cache)
            .env("VERBS_VM_TIMEOUT", "0");
        let _lock = lock("guest");
        run_within(&mut guest, Duration::from_secs(seconds)).success();

        let outcomes = self
            .steps
            .into_iter()
            .enumerate()
            .map(|(index, (name, command))| {
                let read = |kind| fs::read(folder.path().join(format!("{index}.{kind}"))).unwrap();
                let [stdout, stderr, status] = ["out", "err", "status"]
                    .map(|kind| String::from_utf8_lossy(&read(kind)).into_owned());
                let (code, seconds) = status.trim().split_once(' ').unwrap();
                let status = ExitStatus::from_raw(code.parse::<i32>().unwrap() << 8);
                let elapsed = Duration::from_secs(seconds.parse().unwrap());
                let outcome = Outcome {
                    command,
                    status,
                    stdout,
                    stderr,
                    elapsed,
                };
                // Shown if the test fails, so that one boot tells about every step.
                println!("=== {name}\n{outcome}");
                (name, outcome)
            });
        Some(Steps(outcomes.collect()))
    }
}

impl Steps {
    /// The outcome of the step called `name`.
    #[track_caller]
    pub fn take(&mut self, name: &str) -> Outcome {
        let position = self.0.iter().position(|(own, _)| own == name);
        self.0.remove(position.expect("there is no such step")).1
    }
}
