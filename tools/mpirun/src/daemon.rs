//! `mpirun --daemon` is the node on every host but the first. It prints its contact line, waits for
//! its parent to connect, and then relays orders and reports until the job or the parent has ended.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::poll::PollFlags;
use nix::sys::signal::Signal;
use trunkline_bootstrap::host_name;
use trunkline_net::noise::{KeyPair, NoiseStream, PublicKey};
use trunkline_net::{Acceptor, Listener, wait};

use crate::events::{Event, EventQueue};
use crate::node::Node;
use crate::protocol::{Addressed, Failure, HostId, Order, RemoteSettings, Report};
use crate::remote::connect::{handshake, new_socket, patience};
use crate::remote::contact::{ContactInfo, VERSION, own_addresses};
use crate::remote::oob::{Ending, OobChannel};
use crate::resources::{NO_THREAD, spawn_thread, with_limit};
use crate::signals;

/// How long a daemon waits for its parent's first call.
const FIRST_CONTACT: Duration = Duration::from_secs(60);
/// A parent that closes its connection and does not call again within this time is dead.
const CLOSED_GRACE: Duration = Duration::from_millis(1200);
/// Connections that are still in their handshake; past this the oldest is dropped.
const MAX_PENDING: usize = 128;

/// Runs this host's part of a job.
pub fn serve(starter_key: &OsStr) -> Result<()> {
    let starter_key = hex::FromHex::from_hex(starter_key.as_encoded_bytes()).ok();
    let starter_key = starter_key.context("--daemon is for mpirun's own use")?;
    let mut node = Node::new()?;
    let listener = Listener::on_network(None, 0, new_socket)
        .map_err(with_limit)
        .context("cannot listen for mpirun")?;
    let keys = KeyPair::generate()?;
    let parent = Arc::new(Parent {
        key: KeyPair::from_seed(&keys.shared_seed(&starter_key)?)?.public,
        keys,
        channel: OobChannel::default(),
        events: node.events.clone(),
        settings: OnceLock::new(),
    });
    let contact = ContactInfo {
        version: VERSION.to_owned(),
        node: std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| "-".to_owned()),
        key: parent.keys.public,
        port: listener.port,
        addresses: own_addresses(),
    };
    let accepting = parent.clone();
    spawn_thread(move || accepting.accept(&listener))?;
    io::stdout().write_all(format!("{contact}\n").as_bytes())?;
    relay(&mut node, &parent)
}

fn relay(node: &mut Node, parent: &Parent) -> Result<()> {
    let (mut orphaned, mut said_goodbye) = (false, false);
    while !(orphaned && node.is_finished()) {
        if node.is_finished() && !std::mem::replace(&mut said_goodbye, true) {
            parent.channel.send(&None::<Report>);
        }
        for event in node.wait(None)? {
            match event {
                Event::Report(report) => parent.channel.send(&Some(report)),
                // SIGHUP only means that ssh's connection has broken, which the channel survives.
                Event::Signal(signal)
                    if signal != Signal::SIGHUP && signals::ENDING.contains(&signal) =>
                {
                    let cause = signals::describe(signal as i32);
                    let message =
                        format!("the daemon on host {} was ended by {cause}", host_name());
                    if let Some((host, _)) = parent.settings.get().filter(|it| it.1.survives_deaths)
                    {
                        node.broadcast(Order::End(libc::SIGKILL, Duration::ZERO));
                        parent.channel.send(&Some(Report::Lost(*host, message)));
                        continue;
                    }
                    let failure = Failure::with_status(signals::status(signal as i32), message);
                    parent.channel.send(&Some(Report::Failed(failure)));
                    orphaned |= parent.channel.generation() == 0;
                    node.broadcast(Order::End(signal as i32, CLOSED_GRACE));
                }
                Event::ParentGone => {
                    orphaned = true;
                    node.broadcast(Order::End(libc::SIGKILL, Duration::ZERO));
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// Waits for the agent to close our output.
fn agent_ends_within(timeout: Duration) -> bool {
    wait(&[(io::stdout().as_fd(), PollFlags::empty())], Some(timeout)).is_ok()
}

struct Parent {
    keys: KeyPair,
    key: PublicKey,
    channel: OobChannel,
    events: EventQueue,
    /// This host's id and the job's settings, once the parent has sent them.
    settings: OnceLock<(HostId, RemoteSettings)>,
}

impl Parent {
    /// Strangers cost a descriptor each, up to a limit, and never a thread.
    fn accept(self: Arc<Self>, listener: &Listener) {
        let (started, stdout) = (Instant::now(), io::stdout());
        let agent_is_gone = (stdout.as_fd(), PollFlags::empty());
        let mut pending = Acceptor::default();
        loop {
            let has_parent = self.channel.generation() > 0;
            let mut interests = pending.interests();
            interests.push(listener.interest());
            interests.extend((!has_parent).then_some(agent_is_gone));
            let _ = wait(&interests, (!has_parent).then_some(Duration::from_secs(1)));
            let accepted = (listener.accept())
                .and_then(|socket| handshake(socket, &self.keys, &self.key, false));
            // Descriptors may be short for a while.
            let _ = pending.admit(accepted, MAX_PENDING);
            if let Some(stream) = pending.poll(|_| true) {
                let (parent, generation) = (self.clone(), self.channel.supersede());
                spawn_thread(move || parent.serve(stream, generation))
                    .unwrap_or_else(|it| self.give_up(it));
            } else if !has_parent
                && (agent_ends_within(Duration::ZERO) || started.elapsed() > FIRST_CONTACT)
            {
                return self.events.post(Event::ParentGone);
            }
        }
    }

    fn serve(&self, stream: NoiseStream, generation: u64) {
        let deliver = |addressed| self.deliver(addressed);
        match self.channel.run(stream, generation, || (), deliver) {
            Ok(()) => self.events.post(Event::ParentGone),
            Err(error) if error.kind() == NO_THREAD => self.give_up(error),
            Err(error) => self.await_return(generation, self.channel.ending(&error)),
        }
    }

    /// Without its threads the channel cannot carry the cause, so the agent does.
    fn give_up(&self, error: io::Error) {
        Failure::new(error.to_string()).print();
        self.events.post(Event::ParentGone);
    }

    /// Returns whether more is to come.
    fn deliver(&self, addressed: Addressed) -> bool {
        match &addressed.order {
            Order::Configure(id, _, settings) => _ = self.settings.set((*id, settings.clone())),
            Order::Exit => return false,
            _ => {}
        }
        self.events.post(Event::Order(addressed));
        true
    }

    /// Gives the parent time to replace connection number `generation`.
    fn await_return(&self, generation: u64, ending: Ending) {
        let patience = (self.settings.get()).map_or(FIRST_CONTACT, |(_, it)| patience(it)[1]);
        match ending {
            Ending::Closed => thread::sleep(CLOSED_GRACE),
            // A parent that has ended takes its agent along, which closes our output.
            Ending::Reset => {
                agent_ends_within(patience);
                thread::sleep(CLOSED_GRACE);
            }
            Ending::Lost => thread::sleep(patience),
        }
        if self.channel.generation() == generation {
            self.events.post(Event::ParentGone);
        }
    }
}
