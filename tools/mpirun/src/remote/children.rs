//! Starts this node's child daemons and routes orders to them. A thread for each keeps it connected
//! and posts its reports to the node.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use nix::unistd::Pid;
use tempfile::TempPath;
use trunkline_bootstrap::host_name;
use trunkline_net::noise::KeyPair;

use super::agent::{self, PendingDaemon};
use super::connect::{Connector, Unreachable};
use super::contact_file;
use super::oob::OobChannel;
use crate::events::{Event, EventQueue};
use crate::local::reaper;
use crate::protocol::{Addressed, Agent, HostId, Order, RemoteHost, RemoteSettings, Report};
use crate::resources::{NO_THREAD, spawn_thread};
use crate::slurm;

/// A daemon that has just printed its contact line is up, so a route that works shows quickly.
const FIRST_CONTACT: Duration = Duration::from_secs(10);
/// How long agents get to notice that their daemons have ended, before they die with us.
const AGENT_GRACE: Duration = Duration::from_millis(300);

/// The daemons that one agent starts.
struct Batch<'a> {
    started: Vec<RemoteHost>,
    /// The hosts that its one daemon starts in turn.
    below: &'a [RemoteHost],
    /// Their part of a heterogeneous Slurm job.
    component: Option<usize>,
}

fn batches<'a>(hosts: &'a [RemoteHost], settings: &RemoteSettings) -> Result<Vec<Batch<'a>>> {
    if settings.agent != Agent::Slurm {
        let subtree = |hosts: &'a [RemoteHost]| Batch {
            started: hosts[..1].to_vec(),
            below: &hosts[1..],
            component: None,
        };
        let size = hosts.len().div_ceil(settings.radix);
        return Ok(hosts.chunks(size).map(subtree).collect());
    }
    let components = slurm::component_of_nodes()?;
    let mut steps = BTreeMap::<_, Vec<_>>::new();
    for host in hosts {
        let component = components.get(&host.name).copied();
        steps.entry(component).or_default().push(host.clone());
    }
    let step = |(component, started)| Batch {
        started,
        below: &[],
        component,
    };
    Ok(steps.into_iter().map(step).collect())
}

pub struct Children {
    /// For each child, the last of the consecutive hosts that are reached through it, and its
    /// channel.
    children: BTreeMap<HostId, (HostId, OobChannel)>,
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

    /// Starts daemons on `hosts`, whose ids are consecutive: some from here, the rest from those.
    pub fn start(&mut self, hosts: &[RemoteHost], settings: &RemoteSettings) {
        if !hosts.is_empty()
            && let Err(error) = self.try_start(hosts, settings)
        {
            let error = error.context(format!("on {}", host_name()));
            self.events.report(Report::Failed(error.into()));
        }
    }

    fn try_start(&mut self, hosts: &[RemoteHost], settings: &RemoteSettings) -> Result<()> {
        let keys = Arc::new(KeyPair::generate()?);
        for batch in batches(hosts, settings)? {
            let (started, below) = (&batch.started, batch.below);
            if let Agent::TaskManager { folder, .. } = &settings.agent {
                self.contact_files.push(contact_file::create(folder)?);
            }
            let file = self.contact_files.last().map(|file| &**file);
            let (agent, pending) =
                agent::start(started, batch.component, settings, &keys.public, file)?;
            self.agents.insert(agent);
            for (host, pending) in started.iter().zip(pending) {
                let channel = OobChannel::default();
                let order = Order::Configure(host.id, below.to_vec(), settings.clone());
                channel.send(&order.to(host.id));
                let supervisor = Supervisor {
                    host: host.clone(),
                    channel: channel.clone(),
                    settings: settings.clone(),
                    events: self.events.clone(),
                };
                let keys = keys.clone();
                spawn_thread(move || supervisor.run(pending, keys))?;
                let last_below = below.last().unwrap_or(host).id;
                self.children.insert(host.id, (last_below, channel));
            }
        }
        Ok(())
    }

    /// Passes an order to the children that it concerns.
    pub fn route(&mut self, addressed: &Addressed) {
        let Some(to) = addressed.to else {
            if matches!(addressed.order, Order::End(..)) {
                // One that never connected has no ranks, and ends when its agent does.
                self.children.retain(|_, (_, it)| it.generation() > 0);
            }
            return (self.children.values()).for_each(|(_, channel)| channel.send(addressed));
        };
        if let Some((_, (last_below, channel))) = self.children.range(..=to).next_back()
            && to <= *last_below
        {
            channel.send(addressed);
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
    settings: RemoteSettings,
    events: EventQueue,
}

impl Supervisor {
    fn run(self, pending: PendingDaemon, keys: Arc<KeyPair>) {
        if let Err(error) = self.keep(pending, keys) {
            let (host, cause) = (self.host.id, format!("{error:#}"));
            self.events.report(Report::Lost(host, cause));
        }
        self.channel.hang_up();
        self.events.post(Event::ChildGone(self.host.id));
    }

    fn keep(&self, pending: PendingDaemon, keys: Arc<KeyPair>) -> Result<()> {
        let (name, here) = (&self.host.name, host_name());
        let contact = pending.contact(self.settings.start_timeout);
        let contact =
            contact.with_context(|| format!("cannot start on host {name} from {here}"))?;
        let mut connector = Connector::new(keys, contact);
        let mut patience = self.settings.link_timeout.min(FIRST_CONTACT);
        loop {
            let stream = connector.dial(patience).map_err(|cause| match cause {
                Unreachable::Died => anyhow!("the daemon on host {name} died{}", pending.transcript()),
                Unreachable::NoRoute(attempts) => anyhow!(
                    "host {name} is down, or no route leads there from {here}; tried for {} s:{attempts}",
                    patience.as_secs()
                ),
            })?;
            patience = self.settings.link_timeout;
            // A daemon's last message is `None`.
            let mut has_finished = false;
            let deliver = |report: Option<Report>| {
                has_finished |= report.is_none();
                report.map_or_else(|| self.dismiss(), |report| self.events.report(report));
                true
            };
            let outcome = self.channel.run(stream, self.channel.supersede(), deliver);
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
