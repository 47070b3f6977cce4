//! Other processes.

use crate::progress::with_engine;
use crate::{Error, Fault, Route};
use std::fmt;

/// A process as this process numbers it. World rank `r` is `Peer(r)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub u32);

impl Peer {
    /// Its name, which is the same in every process.
    pub fn id(self) -> u64 {
        with_engine(|engine| engine.pml.id_of(self.0))
    }

    /// The process with this name, if it is known here.
    pub fn from_id(id: u64) -> Option<Self> {
        with_engine(|engine| engine.pml.index_of(id)).map(Self)
    }

    /// Whether it belongs to another job.
    pub fn is_in_other_job(self) -> bool {
        with_engine(|engine| engine.pml.is_guest(self.0))
    }

    /// Its failure, if it has been given up. Cheap while no peer has.
    pub fn fault(self) -> Option<Fault> {
        with_engine(|engine| engine.pml.failed_among(&[self])).map(|_| Fault::Peer(self))
    }

    /// How it is reached, and why. Fetches its address on first use.
    pub fn route(self) -> Result<Route, Error> {
        with_engine(|engine| engine.pml.route(self.0))
    }

    /// Whether the BML chose a transport with shared regions for it.
    pub fn shares_memory(self) -> bool {
        with_engine(|engine| engine.pml.region_link(self.0).is_some())
    }

    /// Ends its sleep, after a flag was set in a [`SharedRegion`](crate::SharedRegion).
    pub fn wake(self) {
        with_engine(|engine| {
            if let Some((module, endpoint)) = engine.pml.region_link(self.0) {
                module.wake(endpoint);
            }
        });
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Truncated => formatter.write_str("the message is longer than the receive buffer"),
            Self::Peer(peer) => {
                formatter.write_str(&with_engine(|engine| engine.pml.failure(peer.0)))
            }
        }
    }
}

impl std::error::Error for Fault {}
