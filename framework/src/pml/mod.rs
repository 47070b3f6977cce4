//! The point-to-point layer, ob1: matching, flow control and the transfer protocols.
//!
//! It owns no socket and no clock, so tests can run it over simulated modules. Upcalls only record
//! what must happen; modules are called again from [`Ob1::work`], after they have returned.

mod arrival;
mod budget;
mod bulk;
mod burst;
mod channel;
mod chores;
mod cm;
mod direct;
mod frame;
mod guests;
mod inspect;
mod matching;
mod partner;
mod rdma;
mod receive;
mod replay;
mod requests;
mod send;
#[cfg(any(test, fuzzing))]
pub mod simulation;
mod transfer;
mod upcalls;
mod wants;

pub(crate) use budget::Activity;
pub(crate) use frame::{Envelope, Pattern};
pub(crate) use inspect::Pending;
pub(crate) use rdma::{Keys, Registrations};
pub(crate) use requests::RequestId;
pub use requests::{Fault, Status};
pub(crate) use trunkline_bootstrap::snapshot::RANK_BITS;
pub(crate) use upcalls::SINK;

use crate::Error;
use crate::bml::{Card, Path, Transports};
use slab::Slab;
use std::collections::VecDeque;
use std::time::Duration;
use trunkline_plugin_sdk::{PeerId, Process, Token};

/// What the protocol needs from the world outside.
pub(crate) trait Surroundings: Sync {
    /// The identity and the card of a rank of this job.
    fn look_up(&self, rank: u32) -> Result<(Process, Card), Error>;
    /// The time since some fixed moment.
    fn now(&self) -> Duration;
    /// Tells the user something, once per job for each key.
    fn notice(&self, key: &str, text: &str);
    /// Hears that the links to a peer have been ranked, or that one has changed.
    fn note_path(&self, _peer: u32, _path: &Path) {}
}

struct Uninitialised;

impl Surroundings for Uninitialised {
    fn look_up(&self, _: u32) -> Result<(Process, Card), Error> {
        Err(Error::new("MPI is not initialised"))
    }
    fn now(&self) -> Duration {
        Duration::ZERO
    }
    fn notice(&self, _: &str, _: &str) {}
}

/// The choices that parameters make.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// The policy `csum`: every frame and direct copy carries a checksum.
    pub checked: bool,
    /// The bytes of unexpected messages above which senders wait.
    pub budget: usize,
    /// How many bytes each peer may send before this process grants more.
    pub window: u32,
    /// How long a peer may have no working link before it is given up.
    pub patience: Duration,
}

/// The whole protocol state of one process.
pub(crate) struct Ob1 {
    partners: partner::Partners,
    core: Core,
    /// Present if the PML is cm, which then takes every message.
    cm: Option<Box<cm::Cm>>,
}

/// The state that is not particular to one peer.
struct Core {
    requests: requests::Requests,
    matcher: matching::Matcher,
    direct: direct::Direct,
    arrivals: arrival::Arrivals,
    sends: Slab<transfer::Outgoing>,
    receives: Slab<transfer::Incoming>,
    direct_copies: Slab<rdma::DirectCopy>,
    /// The operations that modules have yet to complete, with each module's index.
    pending: VecDeque<(u8, Token)>,
    next_stamp: u32,
    budget: budget::Budget,
    wants: wants::Wants,
    bursts: burst::Bursts,
    agenda: Agenda,
    wire: channel::Wire,
    transports: Transports,
    guests: guests::Guests,
    /// This process's rank in its job.
    rank: u32,
    /// Why each failed peer was given up.
    failures: Vec<(u32, String)>,
    /// No peer can be reached any more, for the reason that `failures` gives for this process.
    cut_off: bool,
    /// The module whose upcalls are arriving.
    polled: u8,
    /// Everybody has drained, so a connection that ends is no fault.
    closing: bool,
}

/// What is left for [`Ob1::work`] and [`Ob1::tick`].
struct Agenda {
    /// Whether `chores` or `sending` has anything.
    due: bool,
    /// Something happened that a sleeping thread has not armed for.
    stirred: bool,
    /// A peer has been given up, and the tasks have not heard.
    new_failure: bool,
    /// Counts what modules report, and the steps of the layers above.
    events: u32,
    chores: VecDeque<chores::Chore>,
    /// Peers with frames to send.
    sending: Vec<u32>,
    /// Peers with a timer.
    watched: Vec<u32>,
}

impl Ob1 {
    /// The state before `init`: no peers and no modules.
    pub const fn idle() -> Self {
        Self {
            partners: partner::Partners::new(0, 0),
            cm: None,
            core: Core {
                requests: requests::Requests::new(),
                matcher: matching::Matcher::new(),
                direct: direct::Direct::IDLE,
                arrivals: arrival::Arrivals::new(),
                sends: Slab::new(),
                receives: Slab::new(),
                direct_copies: Slab::new(),
                pending: VecDeque::new(),
                next_stamp: 0,
                budget: budget::Budget::new(0, 0),
                wants: wants::Wants::new(),
                bursts: burst::Bursts::new(),
                agenda: Agenda {
                    due: false,
                    stirred: false,
                    new_failure: false,
                    events: 0,
                    chores: VecDeque::new(),
                    sending: Vec::new(),
                    watched: Vec::new(),
                },
                wire: channel::Wire::new(&Uninitialised, false, Duration::ZERO),
                transports: Transports {
                    modules: Vec::new(),
                    absent: Vec::new(),
                },
                guests: guests::Guests::new(),
                rank: 0,
                failures: Vec::new(),
                cut_off: false,
                polled: 0,
                closing: false,
            },
        }
    }

    /// The state of the process `id` in a job of `size` ranks.
    pub fn new(
        id: PeerId,
        size: u32,
        transports: Transports,
        settings: Settings,
        surroundings: &'static dyn Surroundings,
    ) -> Self {
        let mut pml = Self::idle();
        pml.partners = partner::Partners::new(id >> RANK_BITS, size);
        pml.core.rank = (id % (1 << RANK_BITS)) as u32;
        pml.core.transports = transports;
        pml.core.budget = budget::Budget::new(settings.budget, settings.window);
        pml.core.wire = channel::Wire::new(surroundings, settings.checked, settings.patience);
        pml.core.requests.reserve_done();
        pml.core.matcher.reserve_contexts();
        pml
    }

    pub fn transports(&self) -> &Transports {
        &self.core.transports
    }

    pub fn now(&self) -> Duration {
        self.core.wire.surroundings.now()
    }

    /// Whether something happened, since the last call, that a sleeper has not armed for.
    #[inline(always)]
    pub fn take_stirred(&mut self) -> bool {
        std::mem::take(&mut self.core.agenda.stirred)
    }

    /// Whether a peer has been given up since the last call.
    #[inline(always)]
    pub fn take_new_failure(&mut self) -> bool {
        std::mem::take(&mut self.core.agenda.new_failure)
    }

    #[inline(always)]
    pub fn stir(&mut self) {
        self.core.agenda.stirred = true;
    }

    /// Like [`Self::stir`], for something that may end a wait.
    #[inline(always)]
    pub fn note_event(&mut self) {
        self.core.agenda.events = self.core.agenda.events.wrapping_add(1);
        self.stir();
    }
}
