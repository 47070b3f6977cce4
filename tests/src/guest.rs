//! An emulated guest with two Soft-RoCE devices and SCTP; see `tests/verbs-vm --help`.
//!
//! A boot takes a quarter of a minute and both processors, so one test runs many steps in it.

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;
use std::{env, fs};

use crate::imb::assert_imb_completed;
use crate::point_to_point::PROGRAMS;
use crate::prefix::isolated;
use crate::{Outcome, compile, have, prefix, root, run_within, scratch, suites, target};

const STEP_SECONDS: u64 = 240;
/// Covers fetching QEMU and a kernel on first use.
const BOOT_SECONDS: u64 = 240;

/// Shell commands to run one after another, as root, in one boot of the guest.
///
/// The guest sees the host's files, and the prefix's programs are on its path. Each step has its
/// own deadline and runs whatever became of the earlier ones.
#[derive(Default)]
#[must_use]
pub struct Guest {
    steps: Vec<Step>,
}

struct Step {
    script: String,
    check: Box<dyn FnOnce(Outcome)>,
}

/// `word` as one word of a step's script.
pub fn quoted(word: impl AsRef<OsStr>) -> String {
    format!(
        "'{}'",
        word.as_ref().to_string_lossy().replace('\'', r"'\''")
    )
}

impl Guest {
    /// Adds a step, which `bash -e` runs. Once the guest has stopped, `check` judges its outcome.
    pub fn step<T>(
        mut self,
        script: impl Into<String>,
        check: impl FnOnce(Outcome) -> T + 'static,
    ) -> Self {
        self.steps.push(Step {
            script: script.into(),
            check: Box::new(|outcome| drop(check(outcome))),
        });
        self
    }

    /// Adds a step that must succeed quietly, and whose output must end with the line `last`.
    pub fn step_ending(self, script: impl Into<String>, last: &'static str) -> Self {
        self.step(script, move |outcome| {
            assert_eq!(outcome.quiet_success().stdout.lines().last(), Some(last));
        })
    }

    /// Adds what every transport must pass: the conformance kit, the point-to-point and collective
    /// programs, and IMB-MPI1. The kit is slow here, so it checks only one `interface`.
    pub fn common_steps(self, btl: &str, interface: &str) -> Self {
        let plugin = quoted(prefix().join(format!("lib/trunkline/mca_btl_{btl}.so")));
        let kit = format!(
            "trunkline-info --mca btl_{btl}_if_include {interface} --check-plugin {plugin}"
        );
        let mut guest = self.step(kit, Outcome::quiet_success);

        let mpirun = format!("mpirun --mca btl self,{btl}");
        let point_to_point = PROGRAMS.map(|name| {
            let largest = if name == "sizes" { "262144" } else { "" };
            (2, format!("p2p/{name}"), largest)
        });
        let collectives = [("data", "101 20000"), ("order", ""), ("shapes", "")]
            .map(|(name, counts)| (3, format!("collectives/{name}"), counts));
        for (ranks, source, arguments) in point_to_point.into_iter().chain(collectives) {
            let program = quoted(compile(source));
            guest = guest.step_ending(format!("{mpirun} -n {ranks} {program} {arguments}"), "ok");
        }

        let Some(intel) = suites::intel() else {
            return guest;
        };
        let (libraries, imb) = (
            quoted(prefix().join("lib")),
            quoted(intel.join("bin/IMB-MPI1")),
        );
        let script = format!(
            "printf '%s\\n' 0 8 20000 200000 >sizes
             LD_LIBRARY_PATH={libraries} {mpirun} -n 2 {imb} -iter 1 -msglen sizes"
        );
        guest.step(script, assert_imb_completed)
    }

    /// Adds a seed of the chaos program over openib, whose links are cut and restored meanwhile.
    pub fn chaos_step(self, seed: u64) -> Self {
        const ROUNDS: usize = 12;
        let mut random = fastrand::Rng::with_seed(seed);
        let chaos = quoted(compile("chaos/chaos.c"));
        // Only traffic from one device to the other passes the links.
        let ranks = (0..random.usize(2..=3)).map(|rank| {
            let device = format!("TRUNKLINE_MCA_btl_openib_if_include=rxe{}", rank % 2);
            format!("-n 1 env {device} {chaos} {seed} {ROUNDS} 0")
        });
        let mut script = format!(
            ": >rounds
             mpirun --oversubscribe --mca btl self,openib --mca btl_openib_ib_timeout 15 {} >>rounds &
             trap 'cat rounds' EXIT\n",
            ranks.collect::<Vec<_>>().join(" : ")
        );
        for round in [
            random.usize(1..ROUNDS / 2),
            random.usize(ROUNDS / 2..ROUNDS),
        ] {
            let link = random.u8(..2);
            let (cut, mend) = match random.bool() {
                true => (
                    format!("fabric{link} nomaster"),
                    format!("fabric{link} master fabric"),
                ),
                false => (format!("roce{link} down"), format!("roce{link} up")),
            };
            // The adapter gives up after about a second.
            let seconds = [0.2, 3.0][random.usize(..2)];
            script += &format!(
                "until grep -qx 'round {round}' rounds || ! kill -0 $!; do sleep 0.2; done
                 ip link set {cut}; sleep {seconds}; ip link set {mend}\n"
            );
        }
        self.step(script + "wait $!", |outcome| {
            assert_eq!(outcome.success().stdout.lines().last(), Some("ok"));
        })
    }

    /// Boots the guest, runs the steps and checks them, if this machine can (see [`have`]).
    #[track_caller]
    pub fn run(self) {
        if !cfg!(target_arch = "x86_64") || !have("apt-get") {
            return;
        }
        let folder = scratch();
        for (index, Step { script, .. }) in self.steps.iter().enumerate() {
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
        run_within(&mut guest, Duration::from_secs(seconds)).success();

        let outcomes: Vec<Outcome> = (self.steps.iter().enumerate())
            .map(|(index, step)| read_outcome(&folder.path().join(index.to_string()), &step.script))
            .collect();
        // Shown if the test fails, so that one boot tells about every step.
        outcomes.iter().for_each(|outcome| println!("{outcome}\n"));
        for (step, outcome) in self.steps.into_iter().zip(outcomes) {
            (step.check)(outcome);
        }
    }
}

fn read_outcome(files: &Path, script: &str) -> Outcome {
    let [stdout, stderr, status] = ["out", "err", "status"].map(|kind| {
        String::from_utf8_lossy(&fs::read(files.with_extension(kind)).unwrap()).into_owned()
    });
    let (code, seconds) = status.trim().split_once(' ').unwrap();
    Outcome {
        command: script.to_owned(),
        status: ExitStatus::from_raw(code.parse::<i32>().unwrap() << 8),
        stdout,
        stderr,
        elapsed: Duration::from_secs(seconds.parse().unwrap()),
    }
}
