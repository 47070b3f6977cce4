//! A node is one host's event loop, in `mpirun` and in each daemon. Its owner calls [`Node::wait`]
//! repeatedly; that passes orders down the tree, and returns the reports and signals that have
//! come.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::Signal;
use nix::sys::signalfd::SignalFd;

use crate::events::{Event, EventQueue};
use crate::local::{Local, Spawner, StoreRequest, reaper};
use crate::protocol::{Addressed, HostId, Order, ROOT, RankId, Report, WorldId};
use crate::remote::Children;
use crate::store::{Client, Replies, Store};
use crate::{resources, signals};

pub struct Node {
    id: HostId,
    pub events: EventQueue,
    signals: SignalFd,
    local: Local,
    children: Children,
    stores: HashMap<WorldId, Store>,
    /// What [`Node::wait`] returns next.
    unhandled: Vec<Event>,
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
            stores: HashMap::new(),
            unhandled: Vec::new(),
        })
    }

    pub fn broadcast(&mut self, order: Order) {
        self.route(Addressed { to: None, order });
    }

    pub fn send(&mut self, host: HostId, order: Order) {
        self.route(order.to(host));
    }

    pub fn route(&mut self, addressed: Addressed) {
        self.children.route(&addressed);
        match addressed.order {
            Order::Configure(id, below, settings) => {
                self.id = id;
                self.local.host = id;
                self.children.start(id, &below, &settings);
            }
            order if addressed.to.is_none_or(|to| to == self.id) => self.obey(order),
            _ => {}
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Start(ref world) => {
                let store = Store::new(world.size, world.broadcast_limit);
                self.stores.insert(world.id, store);
                self.local.obey(order);
            }
            Order::Release(world, commit) => {
                if let Some(store) = self.stores.get_mut(&world) {
                    store.commit(commit, self.id);
                }
                self.local.release(world);
            }
            Order::LookUp(world, keys) => {
                let answers = self.stores.get(&world).map(|store| store.look_up(keys));
                let found = answers.map(|answers| Report::Found(self.id, world, answers));
                self.unhandled.extend(found.map(Event::Report));
            }
            Order::Answers(world, answers) => self.serve(world, |it| it.on_answers(answers)),
            Order::Forget(world) => {
                self.stores.remove(&world);
                resources::release_free_memory();
            }
            order => self.local.obey(order),
        }
    }

    /// Sends the replies that a `step` of a world's store yields. They leave at once, so that none
    /// with an old value can follow the end of a fence.
    fn serve(&mut self, world: WorldId, step: impl FnOnce(&mut Store) -> Replies) {
        for (client, answers) in self.stores.get_mut(&world).map(step).unwrap_or_default() {
            match client {
                Client::Rank(rank) => self.local.on_answers(RankId { world, rank }, answers),
                Client::Daemon(host) => self.send(host, Order::Answers(world, answers)),
            }
        }
    }

    fn serve_store_requests(&mut self) {
        for request in self.local.take_store_requests() {
            self.on_store_request(request);
        }
    }

    fn on_store_request(&mut self, request: StoreRequest) {
        match request {
            StoreRequest::Get(RankId { world, rank }, keys) => {
                self.serve(world, |store| store.get(Client::Rank(rank), keys))
            }
            StoreRequest::Publish {
                world,
                values,
                ranks,
            } => {
                if let Some(store) = self.stores.get_mut(&world) {
                    let arrived = Report::Arrived(self.id, world, store.publish(values, ranks));
                    self.unhandled.push(Event::Report(arrived));
                }
            }
        }
    }

    fn fetch_missing(&mut self) {
        for (&world, store) in &mut self.stores {
            let keys = store.take_missing();
            let fetch = (!keys.is_empty()).then_some(Report::Fetch(self.id, world, keys));
            self.unhandled.extend(fetch.map(Event::Report));
        }
    }

    /// Asks again for the values that have not come.
    pub fn repeat_fetches(&mut self) {
        self.stores.values_mut().for_each(Store::ask_again);
    }

    /// Gives up the memory that only saves time.
    pub fn clear_caches(&mut self) {
        self.stores.values_mut().for_each(Store::clear_cache);
        resources::release_free_memory();
    }

    /// Whether the job has ended on this host and on all below it.
    pub fn is_finished(&self) -> bool {
        self.local.is_finished() && self.children.all_gone()
    }

    /// Handles what it can by itself and returns the other events, which may be none.
    pub fn wait(&mut self, deadline: Option<Instant>) -> Result<Vec<Event>> {
        // An order that has come since the last call, such as news of a death, can complete a fence.
        self.serve_store_requests();
        self.fetch_missing();
        let now = (!self.unhandled.is_empty()).then(Instant::now);
        let deadline = [deadline, now, self.local.deadline()]
            .into_iter()
            .flatten()
            .min();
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

        while signalled && let Some(info) = self.signals.read_signal()? {
            match Signal::try_from(info.ssi_signo as i32)? {
                Signal::SIGCHLD => self.reap(),
                signal => self.unhandled.push(Event::Signal(signal)),
            }
        }
        for event in posted.then(|| self.events.take()).into_iter().flatten() {
            match event {
                Event::Order(addressed) => self.route(addressed),
                Event::ChildGone(host) => self.children.forget(host),
                Event::Report(Report::Fetch(child, world, keys)) => {
                    self.serve(world, |store| store.get(Client::Daemon(child), keys))
                }
                other => self.unhandled.push(other),
            }
        }
        let reports = self.local.advance();
        self.unhandled
            .extend(reports.into_iter().map(Event::Report));
        self.serve_store_requests();
        Ok(std::mem::take(&mut self.unhandled))
    }

    fn reap(&mut self) {
        while let Some((pid, exit)) = reaper::reap() {
            self.local.on_exit(pid, exit);
            self.children.on_exit(pid);
        }
    }
}
