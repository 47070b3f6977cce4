//! Runs the launch agent, which is ssh or a scheduler's command, reads the contact lines of the
//! daemons from its output, and introduces each daemon to its parent.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::Pid;
use trunkline_bootstrap::{LAUNCHER_VARIABLES, host_name};
use trunkline_net::noise::KeyPair;

use super::contact::{ContactInfo, VERSION};
use super::contact_file::Follower;
use crate::events::{EventQueue, lock};
use crate::protocol::{Agent, Introduction, Order, RemoteHost, RemoteSettings, Report};
use crate::resources::{spawn_thread, with_limit};
use crate::{signals, slurm};

/// The first argument of a daemon. The second is its starter's public key.
pub const DAEMON_FLAG: &str = "--daemon";

/// How much of an agent's output is kept for an error message.
const MAX_TRANSCRIPT: usize = 4096;

/// What an agent and its daemons have printed besides contact lines, each line after a newline.
pub type Transcript = Arc<Mutex<String>>;

/// Starts daemons on `hosts`: one host, or for srun any number of one `component`. Each
/// yields an [`Order::Introduce`] in `events`, unless one yields a [`Report::Lost`].
pub fn start(
    hosts: &[RemoteHost],
    component: Option<usize>,
    settings: &RemoteSettings,
    keys: &Arc<KeyPair>,
    contact_file: Option<&Path>,
    events: &EventQueue,
) -> Result<(Pid, Transcript)> {
    let daemon = [&settings.executable, DAEMON_FLAG, &hex::encode(keys.public)];
    let mut command = match &settings.agent {
        Agent::Shell(agent) => ssh(agent, &hosts[0].name, &daemon)?,
        Agent::Slurm => srun(hosts, component, settings, &daemon),
        Agent::TaskManager { command, .. } => {
            task_manager(command, &hosts[0].name, contact_file, &daemon)
        }
    };
    let advice = advice(&settings.agent, command.get_program().as_ref());
    for name in LAUNCHER_VARIABLES {
        command.env_remove(name);
    }
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    // SAFETY: `prepare_child` only makes system calls.
    unsafe { command.pre_exec(|| Ok(signals::prepare_child()?)) };
    let agent = command.get_program().to_string_lossy().into_owned();
    let mut child = command
        .spawn()
        .map_err(with_limit)
        .with_context(|| format!("cannot run {agent:?} to reach host {}", hosts[0].name))?;

    let (transcript, (sender, contacts)) = (Transcript::default(), channel());
    let reader = OutputReader {
        contacts: sender,
        transcript: transcript.clone(),
    };
    // A failure shows when all threads are done, so the transcript is whole.
    let reader = Arc::new(reader);
    let outputs: [Option<Box<dyn Read + Send>>; 2] = [
        child.stdout.take().map(|pipe| Box::new(pipe) as _),
        child.stderr.take().map(|pipe| Box::new(pipe) as _),
    ];
    let running = Arc::new(());
    for pipe in outputs.into_iter().flatten() {
        let (reader, running) = (reader.clone(), running.clone());
        spawn_thread(move || {
            reader.read(pipe);
            drop(running);
        })?;
    }
    if let Some(path) = contact_file {
        let follower = Follower::new(path, &running);
        spawn_thread(move || reader.read(follower))?;
    }
    let pending = PendingDaemons {
        hosts: hosts.to_vec(),
        contacts,
        keys: keys.clone(),
        patience: settings.start_timeout,
        agent,
        advice,
        contact_file: contact_file.map(Path::to_owned),
        transcript: transcript.clone(),
        events: events.clone(),
    };
    spawn_thread(move || pending.introduce_all())?;
    Ok((Pid::from_raw(child.id() as i32), transcript))
}

fn ssh(agent: &[String], host: &str, daemon: &[&str]) -> Result<Command> {
    let mut command = Command::new(&agent[0]);
    command.args(&agent[1..]);
    let is = |name| Path::new(&agent[0]).ends_with(name);
    if is("ssh") {
        // After the user's arguments, because ssh keeps the first value of an option.
        command.args(["-x", "-o", "ConnectTimeout=15"]);
    }
    if is("qrsh") || is("blaunch") {
        // Their daemon dies with them, and signals to our group are ours to handle.
        command.process_group(0);
    }
    command.arg(host);
    for word in daemon {
        command.arg(&*shlex::try_quote(word)?);
    }
    Ok(command)
}

fn task_manager(agent: &[String], host: &str, file: Option<&Path>, daemon: &[&str]) -> Command {
    let mut command = Command::new(&agent[0]);
    command.args(&agent[1..]).arg(host).args(daemon).args(file);
    // Ctrl-C is ours to handle.
    command.process_group(0);
    command
}

fn advice(agent: &Agent, program: &Path) -> String {
    const INSTEAD: &str = "(or give --launcher ssh)";
    match agent {
        Agent::TaskManager { folder, .. } => format!(
            "the host is the job's {INSTEAD}, that it shares {folder:?} (or set plm_tm_shared_dir)"
        ),
        _ if program.ends_with("qrsh") => {
            format!("the parallel environment has control_slaves TRUE {INSTEAD}")
        }
        _ if program.ends_with("blaunch") => format!("the host is the job's {INSTEAD}"),
        _ => "it reaches the host without a password".to_owned(),
    }
}

fn srun(
    hosts: &[RemoteHost],
    component: Option<usize>,
    settings: &RemoteSettings,
    daemon: &[&str],
) -> Command {
    let names: Vec<&str> = hosts.iter().map(|host| host.name.as_str()).collect();
    let mut command = Command::new("srun");
    for (name, _) in slurm::step_variables() {
        command.env_remove(name);
    }
    command
        .args(component.map(|number| format!("--het-group={number}")))
        .arg(format!("--nodes={}", names.len()))
        .arg(format!("--ntasks={}", names.len()))
        .arg(format!("--nodelist={}", names.join(",")))
        .args(["--ntasks-per-node=1", "--mpi=none", "--cpu-bind=none"])
        .args(["--whole", "--overlap", "--kill-on-bad-exit=0", "--wait=0"])
        .args(["--input=none", "--export=ALL"])
        .args(settings.survives_deaths.then_some("--no-kill"))
        .args(daemon)
        // Ctrl-C is ours to handle.
        .process_group(0);
    command
}

struct OutputReader {
    contacts: Sender<ContactInfo>,
    transcript: Transcript,
}

impl OutputReader {
    fn read(&self, pipe: impl Read) {
        let mut pipe = BufReader::new(pipe);
        let mut bytes = Vec::new();
        let longest = MAX_TRANSCRIPT as u64;
        while let Ok(1..) = pipe.by_ref().take(longest).read_until(b'\n', &mut bytes) {
            let line = String::from_utf8_lossy(&bytes).into_owned();
            bytes.clear();
            if let Some(contact) = ContactInfo::parse(&line) {
                let _ = self.contacts.send(contact);
            } else if !line.trim().is_empty() {
                let mut transcript = lock(&self.transcript);
                if transcript.len() > MAX_TRANSCRIPT {
                    // The cause comes after any banner.
                    transcript.clear();
                }
                *transcript += &format!("\n  {}", line.trim_end());
            }
        }
    }
}

/// The daemons that one agent has been asked to start.
struct PendingDaemons {
    hosts: Vec<RemoteHost>,
    contacts: Receiver<ContactInfo>,
    keys: Arc<KeyPair>,
    patience: Duration,
    agent: String,
    /// What to check if the agent fails.
    advice: String,
    contact_file: Option<PathBuf>,
    transcript: Transcript,
    events: EventQueue,
}

impl PendingDaemons {
    fn introduce_all(self) {
        if let Err((host, error)) = self.try_introduce_all() {
            let (name, here) = (&host.name, host_name());
            let cause = format!("cannot start on host {name} from {here}: {error:#}");
            self.events.report(Report::Lost(host.id, cause));
        }
    }

    fn try_introduce_all(&self) -> Result<(), (&RemoteHost, anyhow::Error)> {
        let started = Instant::now();
        let mut waiting: HashMap<_, _> = self.hosts.iter().map(|it| (&*it.name, it)).collect();
        for first in &self.hosts {
            while waiting.contains_key(&*first.name) {
                let contact = self.next_contact(started).map_err(|error| (first, error))?;
                let name = if self.hosts.len() == 1 {
                    &first.name
                } else {
                    &contact.node
                };
                if let Some(host) = waiting.remove(name.as_str()) {
                    let introduction = self.introduction(contact).map_err(|it| (host, it))?;
                    self.events.order(host.id, Order::Introduce(introduction));
                }
            }
        }
        Ok(())
    }

    fn next_contact(&self, started: Instant) -> Result<ContactInfo> {
        let outcome = (self.contacts).recv_timeout(self.patience.saturating_sub(started.elapsed()));
        if let Some(path) = &self.contact_file {
            let _ = std::fs::remove_file(path);
        }
        let (agent, advice, transcript) = (&self.agent, &self.advice, lock(&self.transcript));
        outcome.map_err(|error| match error {
            RecvTimeoutError::Timeout => anyhow!(
                "{agent} started no daemon within {} s (plm_start_timeout){transcript}",
                started.elapsed().as_secs()
            ),
            RecvTimeoutError::Disconnected => anyhow!(
                "{agent} failed; check that {advice}, and that \
                 Trunkline is installed there as it is here (or give --prefix){transcript}"
            ),
        })
    }

    fn introduction(&self, contact: ContactInfo) -> Result<Introduction> {
        ensure!(
            contact.version == VERSION,
            "it has Trunkline {} and this is {VERSION}; install the same on both",
            contact.version
        );
        Ok(Introduction {
            seed: self.keys.shared_seed(&contact.key)?,
            key: contact.key,
            port: contact.port,
            addresses: contact.addresses,
        })
    }
}
