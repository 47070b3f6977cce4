//! A node is one host's event loop, in `mpirun` and in each daemon. Its owner calls [`Node::wait`]
//! repeatedly; that passes orders down the tree, and returns the reports and signals that have
//! come.

use std::os::fd::AsFd;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;

use crate::events::{Event, EventQueue};
use crate::local::{Local, Spawner, reaper};
use crate::protocol::{Addressed, HostId, Order, ROOT};
use crate::remote::Children;
use crate::signals;

pub struct Node {
    id: HostId,
    pub events: EventQueue,
    signals: SignalFd,
    local: Local,
    children: Children,
}

impl Node {
    /// Call it before starting any thread.
    pub fn new() -> Result<Self> {
        let spawner = Spawner::new()?;
        let signals = signals::capture().context("cannot take over signals")?;
        let events = EventQueue::new().context("cannot open a descriptor")?;
        Ok(Self {
            id: ROOT,
            signals,
            local: Local::new(spawner, events.clone())?,
            children: Children::new(events.clone()),
            events,
        })
    }

    pub fn broadcast(&mut self, order: Order) {
        self.route(Addressed { to: None, order });
    }

    pub fn send(&mut self, host: HostId, order: Order) {
        self.route(order.to(host));
    }

    fn route(&mut self, addressed: Addressed) {
        self.children.route(&addressed);
        match addressed.order {
            Order::Configure(id, below, settings) => {
                self.id = id;
                self.local.host = id;
                self.children.start(&below, &settings);
            }
            order if addressed.to.is_none_or(|to| to == self.id) => self.local.obey(order),
            _ => {}
        }
    }

    /// Whether the job has ended on this host and on all below it.
    pub fn is_finished(&self) -> bool {
        self.local.is_finished() && self.children.all_gone()
    }

    /// Handles what it can by itself and returns the other events, which may be none.
    pub fn wait(&mut self, deadline: Option<Instant>) -> Result<Vec<Event>> {
        let deadline = deadline.into_iter().chain(self.local.deadline()).min();
        let timeout = deadline.map(|at| at.saturating_duration_since(Instant::now()).into());
        let own = [self.signals.as_fd(), self.events.as_fd()];
        let mut descriptors: Vec<_> = (own.into_iter().chain(self.local.descriptors()))
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        match ppoll(&mut descriptors, timeout, None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno).context("cannot wait for events"),
        }
        let [signalled, posted] = [0, 1].map(|index| descriptors[index].any() == Some(true));

        let mut unhandled = Vec::new();
        while signalled && let Some(info) = self.signals.read_signal()? {
            match Signal::try_from(info.ssi_signo as i32)? {
                Signal::SIGCHLD => self.reap(),
                signal => unhandled.push(Event::Signal(signal)),
            }
        }
        for event in posted.then(|| self.events.take()).into_iter().flatten() {
            match event {
                Event::Order(addressed) => self.route(addressed),
                Event::ChildGone(host) => self.children.forget(host),
                other => unhandled.push(other),
            }
        }
        unhandled.extend(self.local.advance().into_iter().map(Event::Report));
        Ok(unhandled)
    }

    fn reap(&mut self) {
        while let Some((pid, exit)) = reaper::reap() {
            self.local.on_exit(pid, exit);
            self.children.on_exit(pid);
        }
    }
}
