//! What can be asked about another process, and done with it apart from messages.

use crate::bml::Route;
use crate::error::Error;
use crate::loader::Module;
use crate::pml::Fault;
use crate::proc::Peer;
use crate::profile::Thread;
use crate::runtime::{Runtime, with_worker};
use crate::traffic::Traffic;
use std::fmt;
use trunkline_plugin_sdk::Endpoint;

/// The time of a shorter message is mostly its latency.
const LONG: usize = 16 << 10;

impl Peer {
    /// Its name, which is the same in every process.
    pub fn id(self) -> u64 {
        with_worker(|worker| worker.pml.base.procs.id_of(self.0))
    }

    /// The process with this name, if it is known here.
    pub fn from_id(id: u64) -> Option<Self> {
        with_worker(|worker| worker.pml.base.procs.number_of(id).map(Self))
    }

    /// Whether it belongs to another job.
    pub fn is_in_other_job(self) -> bool {
        with_worker(|worker| worker.remote_jobs.contains(self.0))
    }

    /// Its failure, if it has been given up. Cheap while no peer has.
    pub fn fault(self) -> Option<Fault> {
        let failed = with_worker(|it| it.pml.base.procs.failed_among(|peer| peer == self.0));
        failed.map(|_| Fault::Peer(self))
    }

    /// How it is or would be reached, and why. The route is empty if nothing reaches it. This
    /// fetches its modex entry on first use.
    pub fn route(self) -> Result<Route, Error> {
        let route = Runtime::current().with_pipe(self.0, |it| Some(it.ranking()?.route()))?;
        Ok(route.unwrap_or_default())
    }

    /// Its [`route`](Self::route) as text, with what the modules say of themselves.
    pub fn explain(self) -> Result<String, Error> {
        let route = self.route()?;
        Ok(with_worker(|worker| {
            let modules = worker.pml.base.bml.modules();
            let module = |index| modules.iter().find(|module| module.index == index);
            route.explain(|index| module(index).map(|it| it.describe()).unwrap_or_default())
        }))
    }

    /// Runs `body` under the lock on the module that shares memory with it, if the BML chose one.
    pub(super) fn with_region_link<R>(
        self,
        body: impl FnOnce(&'static Module, Endpoint) -> R,
    ) -> Option<R> {
        let outcome = Runtime::current().with_pipe(self.0, |pipe| {
            // Loads and stores would bypass the checksums.
            let link = pipe.links().filter(|_| !pipe.is_checked())?.primary();
            (link.module.has_regions()).then(|| body(link.module, link.endpoint))
        });
        outcome.ok()?
    }

    /// Whether the BML chose a transport with shared regions for it.
    pub fn shares_memory(self) -> bool {
        self.with_region_link(|_, _| ()).is_some()
    }

    /// Ends its sleep, after a flag was set in a [`SharedRegion`](crate::SharedRegion).
    pub fn wake(self) {
        self.with_region_link(Module::wake);
    }

    /// Counts a message to it. Sends do so themselves; this is for stores to shared memory.
    #[inline(always)]
    pub fn count_sent(self, bytes: usize) {
        self.count_in(Runtime::current(), bytes, false);
    }

    /// Counts a direct read of its memory.
    #[inline(always)]
    pub fn count_fetched(self, bytes: usize) {
        self.count_in(Runtime::current(), bytes, true);
    }

    #[inline(always)]
    pub(super) fn count_in(self, runtime: &Runtime, bytes: usize, fetched: bool) {
        if let Some(traffic) = runtime.traffic.get() {
            self.count(traffic, bytes, fetched);
        }
    }

    #[cold]
    #[inline(never)]
    fn count(self, traffic: &Traffic, bytes: usize, fetched: bool) {
        traffic.count(self.0, bytes, fetched);
        if !traffic.knows_route(self.0) || bytes >= LONG {
            self.note_transfer(traffic, bytes);
        }
    }

    #[cold]
    #[inline(never)]
    fn note_transfer(self, traffic: &Traffic, bytes: usize) {
        if !traffic.knows_route(self.0) {
            // A peer that only shares a region has had no need of its links yet. Ranking notes them.
            let _ranked = self.route();
        }
        if bytes >= LONG
            && let Some(thread) = Thread::in_call()
        {
            thread.add_sending(traffic.transfer_time(self.0, bytes));
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Truncated => formatter.write_str("the message is longer than the receive buffer"),
            &Self::REVOKED => formatter.write_str("the communicator has been revoked"),
            &Self::PENDING => formatter.write_str(
                "a process that could have sent the message has died, and the receive is still \
                 pending; call MPIX_Comm_ack_failed to go on waiting for it",
            ),
            Self::Peer(peer) => formatter.write_str(&with_worker(|it| it.pml.failure(peer.0))),
        }
    }
}

impl std::error::Error for Fault {}
