//! One host's event loop: it passes orders down, and gathers what must go up.

use std::os::fd::AsFd;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;

use crate::local::{Local, Spawner, reaper};
use crate::mailbox::{Event, Mailbox};
use crate::protocol::{Addressed, HostId, Order, ROOT};
use crate::remote::Children;
use crate::signals;

pub struct Node {
    id: HostId,
    pub mailbox: Mailbox,
    signals: SignalFd,
    local: Local,
    children: Children,
}

impl Node {
    /// Call it before starting any thread.
    pub fn new() -> Result<Self> {
        let spawner = Spawner::new()?;
        let signals = signals::capture().context("cannot take over signals")?;
        let mailbox = Mailbox::new().context("cannot open a descriptor")?;
        Ok(Self {
            id: ROOT,
            signals,
            local: Local::new(spawner, mailbox.clone())?,
            children: Children::new(mailbox.clone()),
            mailbox,
        })
    }

    pub fn broadcast(&mut self, order: Order) {
        self.route(Addressed { to: None, order });
    }

    pub fn send(&mut self, host: HostId, order: Order) {
        self.route(Addressed {
            to: Some(host),
            order,
        });
    }

    fn route(&mut self, addressed: Addressed) {
        self.children.route(&addressed);
        match addressed.order {
            Order::Adopt {
                id,
                below,
                settings,
            } => {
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
        let own = [self.signals.as_fd(), self.mailbox.as_fd()];
        let mut descriptors: Vec<_> = (own.into_iter().chain(self.local.descriptors()))
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        match ppoll(&mut descriptors, timeout, None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno).context("cannot wait for events"),
        }
        let [signalled, mailed] = [0, 1].map(|index| descriptors[index].any() == Some(true));

        let mut events = Vec::new();
        while signalled && let Some(info) = self.signals.read_signal()? {
            match Signal::try_from(info.ssi_signo as i32)? {
                Signal::SIGCHLD => self.reap(),
                signal => events.push(Event::Signal(signal)),
            }
        }
        for event in mailed.then(|| self.mailbox.take()).into_iter().flatten() {
            match event {
                Event::Order(addressed) => self.route(addressed),
                Event::ChildGone(host) => self.children.forget(host),
                other => events.push(other),
            }
        }
        events.extend(self.local.advance().into_iter().map(Event::Report));
        Ok(events)
    }

    fn reap(&mut self) {
        while let Some((pid, fate)) = reaper::reap() {
            self.local.on_exit(pid, fate);
            self.children.on_exit(pid);
        }
    }
}
