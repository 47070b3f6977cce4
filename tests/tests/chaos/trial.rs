//! Running one scenario, and judging how it ends.

use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use nix::sys::signal::kill;
use nix::unistd::Pid;
use trunkline_tests::hosts::Hosts;
use trunkline_tests::{DEADLINE, Fabric, Job, Outcome, Running, Signal, scratch, wait_until};

use crate::adapters::target;
use crate::scenario::{Event, Fault, HOSTS, RAILS, ROUNDS, Scenario};

/// What no fault excuses: a failed check in the program, or a crash.
const NEVER: [&str; 5] = [": not true: ", "panicked", "SIGSEGV", "SIGBUS", "SIGABRT"];

/// How a scenario passed.
pub struct Pass {
    pub completed: bool,
    /// Those that struck while the job ran.
    pub faults: usize,
}

/// Hosts that run one scenario after another.
pub struct Cluster(Hosts);

impl Cluster {
    pub fn new() -> Option<Self> {
        let hosts = Hosts::new(HOSTS)?.with_second_rail();
        // Slow rails keep data in flight, where faults can hit it.
        for (host, rail) in hosts.iter().flat_map(|host| RAILS.map(|rail| (host, rail))) {
            host.sh(&format!(
                "tc qdisc add dev {rail} root tbf rate 200mbit burst 128k limit 8m"
            ));
        }
        Some(Self(hosts))
    }

    /// After an error the cluster is in no state for another scenario.
    pub fn run(&self, program: &Path, scenario: &Scenario) -> Result<Pass, String> {
        let (hosts, folder) = (&self.0, scratch());
        let names: Vec<_> = hosts[..scenario.hosts].iter().map(|h| h.name()).collect();
        let arguments = [
            scenario.seed,
            ROUNDS as u64,
            scenario.has_small_budget().into(),
        ];
        let job = Job::new(program)
            .on(&hosts[0])
            .ranks(scenario.ranks)
            .current_dir(&folder)
            .env("TMPDIR", folder.path())
            .options(["-x", "TMPDIR", "--bind-to", "none", "--map-by", "node"])
            .options(["--oversubscribe", "-H", &names.join(",")])
            .options(["--with-ft", if scenario.survives { "ulfm" } else { "no" }])
            .parameters(&scenario.parameters)
            .args(arguments.map(|number| number.to_string()));
        let adapters = scenario.adapters.as_ref();
        let fabric = adapters.map(|adapters| Fabric::new(&adapters.description));
        let job = fabric.iter().fold(job, |job, fabric| fabric.carry(job));
        let mut trial = Trial {
            hosts,
            fabric: fabric.as_ref(),
            rails: adapters.map_or(RAILS.len(), |adapters| adapters.rails),
            job: job.start(),
            cut: Vec::new(),
        };
        let events = scenario.events.iter();
        let faults = events.filter(|event| trial.stage(event)).count();
        let ended = trial.job.wait_or_end();
        let violations = fabric.iter().flat_map(Fabric::take_violations).count();
        let outcome = ended.map_err(|outcome| format!("a hang\n{outcome}"))?;
        if violations > 0 {
            return Err(format!("the rules of verbs were broken\n{outcome}"));
        }
        // Nobody removes a file that was open when a rank died.
        let files = fs::read_dir(&folder).unwrap().map(|file| file.unwrap());
        for file in files.filter(|it| it.file_name().to_string_lossy().starts_with("data-")) {
            fs::remove_file(file.path()).unwrap();
        }
        let verdict = judge(scenario, &outcome).and_then(|()| self.check_clean(folder.path()));
        verdict.map_err(|cause| format!("{cause}\n{outcome}"))?;
        for (host, rail) in trial.cut {
            hosts.mend(host, RAILS[rail]);
        }
        for host in hosts.iter() {
            // Failed lookups of neighbours would outlast the cut.
            host.sh("ip neighbour flush all");
        }
        Ok(Pass {
            completed: outcome.status.success(),
            faults,
        })
    }

    fn check_clean(&self, folder: &Path) -> Result<(), String> {
        let processes = || -> Vec<String> {
            let pids = self.0.iter().flat_map(|host| host.processes(""));
            pids.map(|pid| read_words(pid, "cmdline").join(" "))
                .filter(|command| !command.is_empty() && !command.contains("sshd"))
                .collect()
        };
        let is_idle = || {
            processes().is_empty() || {
                thread::sleep(Duration::from_millis(100));
                false
            }
        };
        // A daemon that is cut off waits for `plm_link_timeout`.
        if !wait_until(DEADLINE, is_idle) {
            return Err(format!("processes are left: {:?}", processes()));
        }
        let shared_memory = self.0.iter().map(|host| host.path("/dev/shm"));
        let folders = shared_memory.chain([folder.to_owned()]);
        match folders.flat_map(|path| fs::read_dir(path).unwrap()).next() {
            Some(file) => Err(format!("a file is left: {file:?}")),
            None => Ok(()),
        }
    }
}

fn judge(scenario: &Scenario, outcome: &Outcome) -> Result<(), String> {
    let says = |phrase: &str| outcome.stderr.contains(phrase);
    if let Some(phrase) = NEVER.into_iter().find(|phrase| says(phrase)) {
        return Err(format!("wrong data or a crash ({phrase})"));
    }
    if scenario.survives {
        return judge_survivors(scenario, outcome);
    }
    // Timeouts are short before a disaster, so an earlier cut may already end the job.
    let lost_host = scenario.hosts > 1 && says("lost") && says("rank") && says("host");
    let is_explained = match scenario.disaster() {
        _ if outcome.status.success() => outcome.stdout.ends_with("ok\n"),
        None => false,
        Some(Fault::KillLauncher) => outcome.status.signal() == Some(9) || lost_host,
        Some(Fault::KillRank { rank }) => {
            let host = rank % scenario.hosts;
            says(&format!("rank {rank} on host{host} was killed by signal 9")) || lost_host
        }
        Some(Fault::KillDaemon { host } | Fault::Isolate { host, .. }) => {
            says(&format!("host{host}")) || lost_host
        }
        Some(_) => false,
    };
    (is_explained.then_some(())).ok_or_else(|| "an end that no fault explains".to_owned())
}

/// The job succeeds, only doomed ranks die, and each death is told once.
fn judge_survivors(scenario: &Scenario, outcome: &Outcome) -> Result<(), String> {
    for rank in 0..scenario.ranks {
        let has_survived = outcome
            .stdout
            .contains(&format!("rank {rank} has survived"));
        let notices = outcome
            .stderr
            .matches(&format!("a death: rank {rank} "))
            .count();
        if notices > 1 || !(has_survived && notices == 0 || scenario.dooms(rank)) {
            return Err(format!("rank {rank} has died without cause, or twice"));
        }
    }
    (outcome.status.success().then_some(())).ok_or_else(|| "the job has failed".to_owned())
}

struct Trial<'a> {
    hosts: &'a Hosts,
    fabric: Option<&'a Fabric>,
    rails: usize,
    job: Running,
    /// The hosts and rails that are cut for good.
    cut: Vec<(usize, usize)>,
}

impl Trial<'_> {
    /// Returns false if the job ended first.
    fn stage(&mut self, event: &Event) -> bool {
        if let Some(round) = event.round {
            let line = format!("round {round}\n");
            while !self.job.stdout().contains(&line) && self.job.runs_after(POLL) {}
        }
        self.job.runs_after(event.delay) && self.strike(event.fault).is_some()
    }

    fn strike(&mut self, fault: Fault) -> Option<()> {
        match fault {
            Fault::Cut { host, rail, time } => self.cut(host, rail..rail + 1, time),
            Fault::Isolate { host, time } => self.cut(host, 0..self.rails, time),
            Fault::Reset { host, times } => {
                let reset = "ss -K state established '( sport != 22 and dport != 22 )';";
                self.hosts[host].sh(&reset.repeat(times));
            }
            Fault::Flap { host, rail, time } => {
                self.control("down", host, rail, "")?;
                thread::sleep(time);
                self.control("up", host, rail, "")?;
            }
            Fault::Adapter {
                host,
                rail,
                verb,
                arguments,
            } => self.control(verb, host, rail, arguments)?,
            Fault::Stop { rank, time } => {
                let pid = self.find_rank(rank)?;
                kill(pid, Signal::SIGSTOP).ok()?;
                thread::sleep(time);
                kill(pid, Signal::SIGCONT).ok()?;
            }
            Fault::KillRank { rank } => kill(self.find_rank(rank)?, Signal::SIGKILL).ok()?,
            Fault::KillDaemon { host } => {
                let is_daemon = |pid| read_words(pid, "comm") == ["mpirun\n"];
                kill(self.find(host..host + 1, is_daemon)?, Signal::SIGKILL).ok()?;
            }
            Fault::KillHost { host } => {
                let doomed = ["mpirun", "survivor"]
                    .map(|phrase| self.hosts[host].signal(phrase, Signal::SIGKILL));
                (doomed != [0; 2]).then_some(())?;
            }
            Fault::KillLauncher => kill(Pid::from_raw(self.job.id()), Signal::SIGKILL).ok()?,
        }
        Some(())
    }

    /// `None` if the job has no adapters.
    fn control(&self, verb: &str, host: usize, rail: usize, arguments: &str) -> Option<()> {
        let target = target(host, rail);
        (self.fabric?).control(&format!("{verb} {target} {arguments}"));
        Some(())
    }

    fn cut(&mut self, host: usize, rails: Range<usize>, time: Option<Duration>) {
        let mut ends: Vec<_> = rails.map(|rail| (host, rail)).collect();
        ends.retain(|end| !self.cut.contains(end));
        for &(host, rail) in &ends {
            (self.control("cut", host, rail, ""))
                .unwrap_or_else(|| self.hosts.cut(host, RAILS[rail]));
        }
        let Some(time) = time else {
            return self.cut.extend(ends);
        };
        thread::sleep(time);
        for (host, rail) in ends {
            (self.control("mend", host, rail, ""))
                .unwrap_or_else(|| self.hosts.mend(host, RAILS[rail]));
        }
    }

    fn find_rank(&mut self, rank: usize) -> Option<Pid> {
        let variable = format!("PMI_RANK={rank}");
        self.find(0..HOSTS, |pid| {
            read_words(pid, "environ").contains(&variable)
        })
    }

    /// Waits for a process of the job, which may not have started yet.
    fn find(&mut self, hosts: Range<usize>, is_it: impl Fn(i32) -> bool) -> Option<Pid> {
        loop {
            let hosts = self.hosts[hosts.clone()].iter();
            let found = (hosts.flat_map(|host| host.processes(""))).find(|&pid| is_it(pid));
            // One that is missing after the start has been killed.
            if found.is_some()
                || self.job.stdout().contains("round")
                || !self.job.runs_after(4 * POLL)
            {
                return found.map(Pid::from_raw);
            }
        }
    }
}

const POLL: Duration = Duration::from_millis(4);

fn read_words(pid: i32, file: &str) -> Vec<String> {
    let words = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let words = String::from_utf8_lossy(&words);
    words.split_terminator('\0').map(str::to_owned).collect()
}
