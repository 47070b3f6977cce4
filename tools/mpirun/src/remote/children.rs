//! Starts this node's child daemons and routes orders to them. A thread for each keeps it connected
//! and posts its reports to the node.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use nix::unistd::Pid;
use tempfile::TempPath;
use trunkline_bootstrap::host_name;
use trunkline_net::noise::KeyPair;

use super::agent::{self, Transcript};
use super::connect::{Connector, Unreachable, patience};
use super::contact_file;
use super::oob::OobChannel;
use crate::events::{Event, EventQueue, lock};
use crate::local::reaper;
use crate::protocol::{
    Addressed, Agent, HostId, Introduction, Order, ROOT, RemoteHost, RemoteSettings, Report,
};
use crate::resources::{NO_THREAD, spawn_thread};
use crate::slurm;

/// A daemon that has just printed its contact line is up, so a route that works shows quickly.
const FIRST_CONTACT: Duration = Duration::from_secs(10);
/// How long agents get to notice that their daemons have ended, before they die with us.
const AGENT_GRACE: Duration = Duration::from_millis(300);

/// A daemon that this node talks to.
struct Child {
    /// The last of the consecutive hosts that are reached through it.
    last_below: HostId,
    channel: OobChannel,
    introduction: Sender<Introduction>,
}

pub struct Children {
    children: BTreeMap<HostId, Child>,
    agents: HashSet<Pid>,
    /// Kept here too, since the threads that wait for daemons do not end with the job.
    contact_files: Vec<TempPath>,
    events: EventQueue,
}

impl Children {
    pub fn new(events: EventQueue) -> Self {
        Self {
            children: BTreeMap::new(),
            agents: HashSet::new(),
            contact_files: Vec::new(),
            events,
        }
    }

    /// Makes `hosts`, whose ids are consecutive, the tree below this node, which is on host `own`.
    pub fn start(&mut self, own: HostId, hosts: &[RemoteHost], settings: &RemoteSettings) {
        if !hosts.is_empty()
            && let Err(error) = self.try_start(own, hosts, settings)
        {
            let error = error.context(format!("on {}", host_name()));
            self.events.report(Report::Failed(error.into()));
        }
    }

    fn try_start(
        &mut self,
        own: HostId,
        hosts: &[RemoteHost],
        settings: &RemoteSettings,
    ) -> Result<()> {
        let keys = Arc::new(KeyPair::generate()?);
        let is_slurm = settings.agent == Agent::Slurm;
        // Under Slurm the root starts every daemon. Otherwise each node starts its children.
        let mut transcripts = BTreeMap::new();
        if is_slurm && own == ROOT {
            for (component, step) in slurm_steps(hosts)? {
                let transcript = self.run_agent(&step, component, settings, &keys)?;
                transcripts.extend(step.iter().map(|host| (host.id, transcript.clone())));
            }
        }
        for subtree in hosts.chunks(hosts.len().div_ceil(settings.radix)) {
            let transcript = match is_slurm {
                true => transcripts.remove(&subtree[0].id).unwrap_or_default(),
                false => self.run_agent(&subtree[..1], None, settings, &keys)?,
            };
            self.adopt(subtree, settings, transcript)?;
        }
        Ok(())
    }

    fn run_agent(
        &mut self,
        hosts: &[RemoteHost],
        component: Option<usize>,
        settings: &RemoteSettings,
        keys: &Arc<KeyPair>,
    ) -> Result<Transcript> {
        if let Agent::TaskManager { folder, .. } = &settings.agent {
            self.contact_files.push(contact_file::create(folder)?);
        }
        let file = self.contact_files.last().map(|file| &**file);
        let (agent, transcript) =
            agent::start(hosts, component, settings, keys, file, &self.events)?;
        self.agents.insert(agent);
        Ok(transcript)
    }

    /// Makes the first host of `subtree` a child, and the parent or ancestor of the others.
    fn adopt(
        &mut self,
        subtree: &[RemoteHost],
        settings: &RemoteSettings,
        transcript: Transcript,
    ) -> Result<()> {
        let (host, below) = (&subtree[0], &subtree[1..]);
        let (introduction, introduced) = channel();
        let child = Child {
            last_below: below.last().unwrap_or(host).id,
            channel: OobChannel::default(),
            introduction,
        };
        let order = Order::Configure(host.id, below.to_vec(), settings.clone());
        child.channel.send(&order.to(host.id));
        let supervisor = Supervisor {
            host: host.clone(),
            channel: child.channel.clone(),
            link_timeout: patience(settings)[0],
            transcript,
            events: self.events.clone(),
        };
        spawn_thread(move || supervisor.run(&introduced))?;
        self.children.insert(host.id, child);
        Ok(())
    }

    /// Passes an order to the children that it concerns.
    pub fn route(&mut self, addressed: &Addressed) {
        let Some(to) = addressed.to else {
            if matches!(addressed.order, Order::End(..)) {
                // One that never connected has no ranks, and ends when its agent does.
                self.children.retain(|_, it| it.channel.generation() > 0);
            }
            return (self.children.values()).for_each(|child| child.channel.send(addressed));
        };
        match (self.children.range(..=to).next_back(), &addressed.order) {
            (Some((&id, child)), Order::Introduce(introduction)) if id == to => {
                let _ = child.introduction.send(introduction.clone());
            }
            (Some((_, child)), _) if to <= child.last_below => child.channel.send(addressed),
            _ => {}
        }
    }

    pub fn forget(&mut self, host: HostId) {
        self.children.remove(&host);
    }

    pub fn on_exit(&mut self, pid: Pid) {
        self.agents.remove(&pid);
    }

    pub fn all_gone(&self) -> bool {
        self.children.is_empty()
    }
}

/// The hosts of each part of a heterogeneous job, which needs an srun of its own.
fn slurm_steps(hosts: &[RemoteHost]) -> Result<BTreeMap<Option<usize>, Vec<RemoteHost>>> {
    let components = slurm::component_of_nodes()?;
    let mut steps = BTreeMap::<_, Vec<_>>::new();
    for host in hosts {
        let component = components.get(&host.name).copied();
        steps.entry(component).or_default().push(host.clone());
    }
    Ok(steps)
}

impl Drop for Children {
    /// Slurm records a step whose srun was killed as cancelled.
    fn drop(&mut self) {
        let deadline = Instant::now() + AGENT_GRACE;
        while !self.agents.is_empty() && Instant::now() < deadline {
            match reaper::reap() {
                Some((pid, _)) => self.on_exit(pid),
                None => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    }
}

/// The thread that keeps one daemon connected and passes on its reports.
struct Supervisor {
    host: RemoteHost,
    channel: OobChannel,
    link_timeout: Duration,
    transcript: Transcript,
    events: EventQueue,
}

impl Supervisor {
    /// If the daemon does not start, its starter says so, and the job's end closes `introduced`.
    fn run(self, introduced: &Receiver<Introduction>) {
        if let Ok(Err(error)) = introduced.recv().map(|daemon| self.keep(daemon)) {
            let (host, cause) = (self.host.id, format!("{error:#}"));
            self.events.report(Report::Lost(host, cause));
        }
        self.channel.hang_up();
        self.events.post(Event::ChildGone(self.host.id));
    }

    fn keep(&self, daemon: Introduction) -> Result<()> {
        let (name, here) = (&self.host.name, host_name());
        let mut connector = Connector::new(daemon)?;
        let mut patience = self.link_timeout.min(FIRST_CONTACT);
        loop {
            let stream = connector.dial(patience).map_err(|cause| match cause {
                Unreachable::Died => anyhow!("the daemon on host {name} died{}", lock(&self.transcript)),
                Unreachable::NoRoute(attempts) => anyhow!(
                    "host {name} is down, or no route leads there from {here}; tried for {} s:{attempts}",
                    patience.as_secs()
                ),
            })?;
            patience = self.link_timeout;
            // A daemon's last message is `None`.
            let mut has_finished = false;
            let deliver = |report: Option<Report>| {
                has_finished |= report.is_none();
                report.map_or_else(|| self.dismiss(), |report| self.events.report(report));
                true
            };
            let pace = || self.events.await_room();
            let outcome = self
                .channel
                .run(stream, self.channel.supersede(), pace, deliver);
            if has_finished {
                return Ok(());
            }
            if let Some(error) = outcome.err().filter(|error| error.kind() == NO_THREAD) {
                return Err(error).context(format!("cannot talk to host {name} from {here}"));
            }
        }
    }

    /// A closed connection could not tell the daemon that all has arrived, since a reset may look the same.
    fn dismiss(&self) {
        // The channel is locked while it delivers, so the node sends this.
        self.events.order(self.host.id, Order::Exit);
        self.events.post(Event::ChildGone(self.host.id));
    }
}
