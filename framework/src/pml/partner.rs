//! The protocol's state for each peer, made when the first frame goes or comes.

use super::burst::Burst;
use super::channel::{Channel, Inbound};
use super::rdma::Attempt;
use super::wants::{Sought, Starved};
use super::{Core, Ob1, RANK_BITS};
use crate::bml::{Health, Path};
use crate::loader::Module;
use crate::{Error, Route};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::VecDeque;
use std::time::Duration;
use trunkline_plugin_sdk::{Endpoint, Header, PeerId};

/// All that a small send needs, while nothing is queued and frames need not be kept.
#[derive(Clone, Copy)]
pub(super) struct Express {
    pub module: &'static Module,
    pub endpoint: Endpoint,
    pub limit: usize,
}

/// A queued control frame, whose payload is at most one word.
pub(super) struct Control {
    pub header: Header,
    pub word: Option<u64>,
}

impl Control {
    pub fn bare(header: Header) -> Self {
        Self { header, word: None }
    }
}

/// Where `More` frames go.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Assembly {
    #[default]
    Nowhere,
    Arrival(u32),
    Receive(u32),
}

#[derive(Default)]
pub(super) struct Partner {
    pub express: Option<Express>,
    /// Bytes that we may still send. A message may start while this is positive.
    pub credit: isize,
    /// Bytes that the peer has sent since we last granted credit.
    pub used: usize,
    /// All credit that the peer has granted us, less all that we have granted it.
    pub granted: i64,
    pub index: u32,
    pub inbound: Inbound,
    pub assembly: Assembly,
    /// `None` until something must be sent, and once the peer has failed.
    pub channel: Option<Channel>,
    /// Control frames, which overtake messages.
    pub control: VecDeque<Control>,
    /// Sends with ordered frames to go, oldest first.
    pub backlog: VecDeque<u32>,
    /// Cleared sends with chunks to go.
    pub cleared: VecDeque<u32>,
    /// Direct copies that their module had no room for.
    pub attempts: Vec<Attempt>,
    /// Chunks that modules are still reading.
    pub loans: u32,
    /// The receives into which a module is writing a chunk, with that module.
    pub placements: Vec<(u8, u32)>,
    pub burst: Burst,
    /// How many bytes of the peer's unexpected messages are kept even over the budget.
    pub allowance: usize,
    /// Present while we withhold the peer's credit.
    pub starved: Option<Box<Starved>>,
    /// What the peer wants of us while it withholds our credit.
    pub sought: Option<Box<Sought>>,
    /// When a peer without hope is given up.
    pub doomed_at: Option<Duration>,
    pub failed: bool,
    pub sending: bool,
    /// A timer may be needed, although the primary link is up.
    pub timed: bool,
    pub watched: bool,
}

pub(super) struct Partners {
    job: u64,
    size: u32,
    table: Vec<Option<Box<Partner>>>,
    /// The index of each process of another job.
    guests: FxHashMap<PeerId, u32>,
}

impl Partners {
    pub const fn new(job: u64, size: u32) -> Self {
        Self {
            job,
            size,
            table: Vec::new(),
            guests: FxHashMap::with_hasher(FxBuildHasher),
        }
    }

    pub fn job_size(&self) -> u32 {
        self.size
    }

    pub fn add_guest(&mut self, id: PeerId, peer: u32) {
        self.guests.insert(id, peer);
    }

    pub fn remove_guest(&mut self, id: PeerId) {
        self.guests.remove(&id);
    }

    pub fn remove(&mut self, peer: u32) {
        self.table.get_mut(peer as usize).map(Option::take);
    }

    #[inline(always)]
    pub fn existing(&mut self, peer: u32) -> Option<&mut Partner> {
        self.table.get_mut(peer as usize)?.as_deref_mut()
    }

    #[inline]
    pub fn get(&mut self, peer: u32) -> &mut Partner {
        if self.table.len() <= peer as usize {
            self.table.resize_with(peer as usize + 1, || None);
        }
        self.table[peer as usize].get_or_insert_with(|| {
            Box::new(Partner {
                index: peer,
                ..Partner::default()
            })
        })
    }

    /// The index of a process of this job, without checking its rank; other ids give one above
    /// every peer's.
    #[inline(always)]
    pub fn quick_index(&self, id: PeerId) -> u32 {
        u32::try_from(id ^ self.job << RANK_BITS).unwrap_or(u32::MAX)
    }

    pub fn index_of(&self, id: PeerId) -> Option<u32> {
        let rank = Some(self.quick_index(id)).filter(|&rank| rank < self.size);
        rank.or_else(|| self.guests.get(&id).copied())
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Partner> {
        self.table
            .iter_mut()
            .flatten()
            .map(|partner| &mut **partner)
    }
}

impl Partner {
    pub fn add_credit(&mut self, bytes: u32) {
        self.credit += bytes as isize;
        self.granted += i64::from(bytes);
    }

    /// The credit that we have spent, less what the peer has spent on the frames that have come.
    pub fn balance(&self) -> i64 {
        self.granted - self.credit as i64 - self.used as i64
    }

    /// Takes a send out of the backlog. Programs cancel from either end, so the search is at both.
    pub fn unqueue(&mut self, send: u32) {
        let places = 0..self.backlog.len();
        let mut places = places.clone().zip(places.rev()).flat_map(<[_; 2]>::from);
        if let Some(place) = places.find(|&place| self.backlog[place] == send) {
            self.backlog.remove(place);
            self.sought.iter_mut().for_each(|it| it.note_removal(place));
        }
    }

    /// Opens or closes the express lane, after the queues or the links have changed.
    pub fn update_express(&mut self) {
        let open =
            |channel: &&Channel| !channel.keeps() && channel.path.primary().health == Health::Up;
        let channel = self
            .channel
            .as_ref()
            .filter(|_| self.backlog.is_empty())
            .filter(open);
        self.express = channel.map(|Channel { path, .. }| Express {
            module: path.primary().module,
            endpoint: path.primary().endpoint,
            limit: path
                .max_inline
                .min(path.primary().figures.eager_limit as usize),
        });
    }
}

impl Core {
    /// Fetches the peer's card and ranks its links, unless that is done. Never call it in an upcall.
    pub(super) fn find_path(&mut self, partner: &mut Partner) -> Result<(), Error> {
        if partner.channel.is_some() {
            return Ok(());
        }
        if partner.failed || self.cut_off {
            return Err(Error::new(self.failure(partner.index)));
        }
        let (process, card) = self.look_up(partner.index)?;
        let path = Path::new(&self.transports, &process, &card);
        if path.hopeless {
            return Err(Error::new(self.no_route(partner.index, &path)));
        }
        partner.add_credit(card.window);
        self.wire.surroundings.note_path(partner.index, &path);
        partner.channel = Some(Channel::new(path, &self.wire));
        Ok(())
    }

    /// Like [`Self::find_path`], but gives the peer up on failure. Returns whether there is a path.
    #[inline]
    pub(super) fn connect(&mut self, partner: &mut Partner) -> bool {
        if partner.channel.is_none()
            && let Err(cause) = self.find_path(partner)
        {
            self.give_up(partner, cause.to_string());
        }
        !partner.failed
    }

    pub(super) fn no_route(&self, peer: u32, path: &Path) -> String {
        let reasons = path
            .route()
            .rejected
            .into_iter()
            .map(|(name, why)| format!("\n  {name}: {why}"));
        format!(
            "rank {} has no route to {} on {}. Check the network and the parameter btl{}:{}",
            self.rank,
            self.name_of(peer),
            path.host_name,
            if peer == self.rank {
                ", which must include self"
            } else {
                ""
            },
            reasons.collect::<String>(),
        )
    }

    fn failure(&self, peer: u32) -> String {
        let failure = (self.failures.iter()).find(|(failed, _)| self.cut_off || *failed == peer);
        failure.map_or_else(
            || format!("rank {peer} has failed"),
            |(_, cause)| cause.clone(),
        )
    }
}

impl Ob1 {
    /// The links to a peer, ranked.
    pub fn path(&mut self, peer: u32) -> Result<&Path, Error> {
        let partner = self.partners.get(peer);
        self.core.find_path(partner)?;
        let channel = partner.channel.as_ref();
        channel
            .map(|channel| &channel.path)
            .ok_or_else(|| Error::new("the peer has no route"))
    }

    /// How a peer is or would be reached. The route is empty if nothing reaches it.
    pub fn route(&mut self, peer: u32) -> Result<Route, Error> {
        if let Ok(path) = self.path(peer) {
            return Ok(path.route());
        }
        if self.partners.get(peer).failed || self.core.cut_off {
            return Err(Error::new(self.failure(peer)));
        }
        let (process, card) = self.core.look_up(peer)?;
        Ok(Path::new(&self.core.transports, &process, &card).route())
    }

    /// The module and endpoint through which a peer's memory is shared, if the BML chose one.
    pub fn region_link(&mut self, peer: u32) -> Option<(&'static Module, Endpoint)> {
        // Loads and stores would bypass the checksums.
        let checked = self.core.wire.checked;
        let link = self.path(peer).ok()?.primary();
        (link.module.has_regions() && !checked).then_some((link.module, link.endpoint))
    }

    pub fn id_of(&self, peer: u32) -> PeerId {
        let own = self.partners.job << RANK_BITS | u64::from(peer);
        self.core.guests.id_of(peer).unwrap_or(own)
    }

    pub fn index_of(&self, id: PeerId) -> Option<u32> {
        self.partners.index_of(id)
    }

    /// Why a peer was given up, or why an operation with it failed.
    pub fn failure(&self, peer: u32) -> String {
        let cause = self.cm.as_ref().and_then(|cm| cm.latest_failure(peer));
        cause.unwrap_or_else(|| self.core.failure(peer))
    }

    /// One of `peers` that has been given up.
    #[inline]
    pub fn failed_among(&self, peers: &[crate::Peer]) -> Option<u32> {
        self.core.failed_among(peers)
    }
}
