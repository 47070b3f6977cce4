//! The ranked links to one peer, and which of them work.
//!
//! [`Links::new`] asks every module whether it reaches the peer and ranks those that do, as Open
//! MPI's bml/r2 does. The best working link is the *primary*, and its equals in exclusivity are
//! *chosen* with it. `came_up`, `broke` and `tick` then move the primary and retry broken links.

use super::route::{Rail, Route};
use super::stripe::{Flight, LEAST_DELAY, Meter};
use crate::loader::Module;
use crate::modex::ModexEntry;
use rustc_hash::FxHashSet;
use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;
use trunkline_plugin_sdk::abi::Bytes;
use trunkline_plugin_sdk::{Endpoint, Error, Figures, Process, Scope};

/// How long the best link may take to connect before its equals are tried too.
const HEAD_START: Duration = Duration::from_millis(50);
/// The longest pause before a link that once worked is tried again.
const LONGEST_RETRY: Duration = Duration::from_secs(1);
/// The pause before a link that never worked is tried again while another does.
const UNPROVEN_RETRY: Duration = Duration::from_secs(30);
/// How long a peer that was never reached is tried: such a fault is seldom a passing one.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(2);

/// This process's modules, and the components that have none.
#[derive(Default)]
pub(crate) struct Transports {
    pub modules: Vec<&'static Module>,
    pub absent: Vec<(String, String)>,
}

/// The modules and components that do not reach a peer, each with the reason.
type Rejected = Arc<[(String, String)]>;

/// The different lists of rejections. There are few, and the peers share them.
#[derive(Default)]
pub(super) struct Rejections(FxHashSet<Rejected>);

impl Rejections {
    fn share(&mut self, list: Vec<(String, String)>) -> Rejected {
        self.0.get(&*list).cloned().unwrap_or_else(|| {
            let list = Rejected::from(list);
            self.0.insert(list.clone());
            list
        })
    }

    pub fn drop_unused(&mut self) {
        self.0.retain(|list| Arc::strong_count(list) > 1);
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Health {
    Untried,
    /// Frames are offered to it, and it has not taken one yet.
    Connecting,
    Up,
    Down {
        retry_at: Duration,
    },
}

/// One module's way to the peer. Users see it as a [`Rail`].
pub(crate) struct Link {
    pub module: &'static Module,
    pub endpoint: Endpoint,
    /// The index of the peer's module whose keys RDMA uses.
    pub remote: u8,
    pub figures: Figures,
    pub health: Health,
    pub meter: Meter,
    worked: bool,
    /// The latest failure since the link last worked.
    failure: Option<Box<Failure>>,
}

struct Failure {
    cause: Error,
    at: Duration,
    count: u32,
}

impl Link {
    /// Whether it works or has yet to be found broken.
    pub fn usable(&self) -> bool {
        self.failure.is_none()
    }

    /// Its bandwidth, as a weight that is never 0.
    pub fn weight(&self) -> u64 {
        self.figures.bandwidth_mbps.max(1)
    }

    fn rail(&self, weight: f64) -> Rail {
        Rail {
            remote_index: Some(self.remote),
            ..Rail::of(self.module, self.figures, weight)
        }
    }
}

/// Every link to one peer, best first.
#[derive(Default)]
pub(crate) struct Links {
    pub all: Vec<Link>,
    /// The link that carries the ordered frames.
    pub primary: usize,
    /// The largest payload that every link that may have to resend it takes.
    pub max_inline: usize,
    /// Set once no link can be expected to work again.
    pub is_unreachable: bool,
    rejected: Rejected,
    /// Whether anything ever crossed, in either direction.
    established: bool,
    cut_off_since: Option<Duration>,
    connecting_since: Option<Duration>,
    /// The link whose loss the user has yet to hear of, and the cause.
    unreported: Option<(usize, String)>,
}

impl Links {
    /// Asks every module whether it reaches the peer, and ranks those that do.
    pub(super) fn new(
        transports: &Transports,
        rejections: &mut Rejections,
        process: &Process,
        modex: &ModexEntry,
    ) -> Self {
        let (mut links, mut rejected) = (Vec::new(), Vec::new());
        for &module in &transports.modules {
            match link_over(module, process, modex) {
                Ok(link) => links.push(link),
                Err(reason) => rejected.push((module.label(), reason.to_string())),
            }
        }
        rejected.extend_from_slice(&transports.absent);
        links.shrink_to_fit();
        links.sort_by_key(|Link { figures, .. }| {
            (
                Reverse(figures.exclusivity),
                figures.latency_ns,
                Reverse(figures.bandwidth_mbps),
            )
        });
        let mut ranked = Self {
            is_unreachable: links.is_empty(),
            all: links,
            rejected: rejections.share(rejected),
            ..Self::default()
        };
        ranked.choose_primary();
        ranked
    }

    #[inline]
    pub fn primary(&self) -> &Link {
        &self.all[self.primary]
    }

    /// The links that share the traffic: the primary's equals in exclusivity that are not broken.
    pub fn chosen(&self) -> impl Iterator<Item = (usize, &Link)> + Clone {
        let tier = |link: &Link| link.figures.exclusivity;
        let best = self.all.get(self.primary).map(tier);
        (self.all.iter().enumerate()).filter(move |(_, it)| Some(tier(it)) == best && it.usable())
    }

    /// The chosen links that have RDMA.
    pub fn with_rdma(&self) -> impl Iterator<Item = (usize, &Link)> + Clone {
        self.chosen().filter(|(_, link)| link.module.has_rdma())
    }

    pub fn index_of(&self, module: u8) -> Option<usize> {
        self.all.iter().position(|link| link.module.index == module)
    }

    /// Starts to connect the chosen links. Returns whether one was untried, and so needs a `tick`.
    pub fn connect_chosen(&mut self) -> bool {
        let (tier, mut was_untried) = (self.primary().figures.exclusivity, false);
        for link in &mut self.all {
            if link.health == Health::Untried && link.figures.exclusivity == tier {
                (link.health, was_untried) = (Health::Connecting, true);
            }
        }
        was_untried
    }

    /// Records that a link took a frame.
    #[cold]
    pub fn came_up(&mut self, index: usize) {
        let link = &mut self.all[index];
        (link.health, link.worked, link.failure) = (Health::Up, true, None);
        (self.established, self.cut_off_since, self.connecting_since) = (true, None, None);
        self.choose_primary();
    }

    /// Records that a link broke. The peer is given up after `timeout` without any link.
    #[cold]
    pub fn broke(&mut self, index: usize, cause: Error, now: Duration, timeout: Duration) {
        let another_is_up = (self.all.iter().enumerate())
            .any(|(other, link)| other != index && link.health == Health::Up);
        let link = &mut self.all[index];
        // A module reports on a link that we never used only if the peer had connected.
        let was_connected = matches!(link.health, Health::Up | Health::Untried);
        self.established |= was_connected;
        if link.health == Health::Up && self.unreported.is_none() {
            self.unreported = Some((index, cause.to_string()));
        }
        let scope = cause.scope();
        let count = link.failure.as_ref().map_or(0, |failure| failure.count) + 1;
        let retry_at = match (link.module.can_fail(), link.worked || !another_is_up) {
            (false, _) => Duration::MAX,
            (true, false) => now + UNPROVEN_RETRY,
            (true, true) => {
                now + (Duration::from_millis(20) * (count - 1).min(8).pow(2)).min(LONGEST_RETRY)
            }
        };
        link.health = Health::Down { retry_at };
        link.failure = Some(Box::new(Failure {
            cause,
            at: now,
            count,
        }));
        // Nothing keeps the frames of a module that claims never to fail.
        self.is_unreachable |=
            scope == Scope::Settings || (was_connected && !link.module.can_fail());
        self.choose_primary();
        if !self.all.iter().any(Link::usable) {
            let since = *self.cut_off_since.get_or_insert(now);
            let exhausted = |link: &Link| {
                link.failure
                    .as_ref()
                    .is_some_and(|failure| match self.established {
                        _ if !link.module.can_fail() => true,
                        true => failure.at >= since + timeout,
                        false => failure.at >= since + timeout.min(FIRST_CONTACT_TIMEOUT),
                    })
            };
            self.is_unreachable |= scope == Scope::Peer || self.all.iter().all(exhausted);
        }
    }

    /// Whether every link has failed in a way that a stopped peer could explain.
    pub fn are_all_silent(&self) -> bool {
        self.all.iter().all(|link| {
            let scope = link.failure.as_ref().map(|failure| failure.cause.scope());
            link.module.can_fail() && scope == Some(Scope::Rail)
        })
    }

    /// Gives an unreachable peer its whole time again.
    pub fn try_anew(&mut self) {
        (self.is_unreachable, self.cut_off_since) = (false, None);
    }

    /// Starts the retries that are due, and returns when to look again.
    pub fn tick(&mut self, now: Duration) -> Option<Duration> {
        let mut next = Duration::MAX;
        if self.primary().health == Health::Connecting {
            let due = *self.connecting_since.get_or_insert(now) + HEAD_START;
            if now >= due {
                self.connect_chosen();
            } else {
                next = due;
            }
        }
        let primary = self.primary();
        let needed_tier = if primary.usable() {
            primary.figures.exclusivity
        } else {
            0
        };
        let is_needed = |link: &&mut Link| link.figures.exclusivity >= needed_tier;
        for link in self.all.iter_mut().filter(is_needed) {
            match link.health {
                Health::Down { retry_at } if retry_at <= now => link.health = Health::Connecting,
                Health::Down { retry_at } => next = next.min(retry_at),
                _ => {}
            }
        }
        (next != Duration::MAX).then_some(next)
    }

    /// Whether a link that worked has broken, and traffic has not resumed.
    pub fn has_lost_link(&self) -> bool {
        self.unreported.is_some()
    }

    /// Once traffic flows again after a loss: what to tell the user.
    pub fn take_recovery(&mut self) -> Option<String> {
        if self.primary().health != Health::Up {
            return None;
        }
        let (lost, cause) = self.unreported.take()?;
        let label = self.all[lost].module.label();
        let sequel = match self.primary {
            primary if primary == lost => "it has reconnected".to_owned(),
            _ => format!("traffic continues over {}", self.primary().module.label()),
        };
        Some(format!(
            "over {label} ({cause}); {sequel}, and nothing was lost"
        ))
    }

    /// What carries traffic now, what stands by, and why the rest does not.
    pub fn route(&self) -> Route {
        let total: u64 = self.chosen().map(|(_, link)| link.weight()).sum();
        let mut route = Route::default();
        for (index, link) in self.all.iter().enumerate() {
            if let Some(failure) = &link.failure {
                route
                    .rejected
                    .push((link.module.label(), failure.cause.to_string()));
            } else if self.chosen().any(|(chosen, _)| chosen == index) {
                let weight = link.weight() as f64 / total as f64;
                let place = if index == self.primary {
                    0
                } else {
                    route.chosen.len()
                };
                route.chosen.insert(place, link.rail(weight));
            } else {
                route.standby.push(link.rail(0.0));
            }
        }
        route.rejected.extend_from_slice(&self.rejected);
        route.transport = route
            .chosen
            .first()
            .map(|rail| rail.component.clone())
            .unwrap_or_default();
        route
    }

    fn meters(&self) -> impl Iterator<Item = (usize, &Meter)> + Clone {
        let up = self.chosen().filter(|(_, link)| link.health == Health::Up);
        up.map(|(index, link)| (index, &link.meter))
    }

    /// The link for the next `chunk` of `remaining` bytes: the one that would deliver it first,
    /// among those with room, unless waiting for a faster one ends the transfer sooner.
    pub fn link_for_chunk(&self, chunk: usize, remaining: usize, now: Duration) -> Option<usize> {
        let outstanding: usize = self.meters().map(|(_, meter)| meter.outstanding()).sum();
        let rate: f64 = self.meters().map(|(_, meter)| meter.rate(now)).sum();
        let arrivals = self.meters().map(|(_, meter)| meter.arrival(chunk, now));
        let soonest = arrivals.reduce(f64::min)?;
        let deadline = soonest.max((outstanding + remaining) as f64 / rate);
        let with_room = self.meters().filter(|(_, it)| it.has_room(chunk, now));
        with_room
            .map(|(index, meter)| (index, meter.arrival(chunk, now)))
            .filter(|&(_, arrival)| arrival <= deadline)
            .min_by(|(_, left), (_, right)| left.total_cmp(right))
            .map(|(index, _)| index)
    }

    /// Hands to `lost` the chunks that an idle link would deliver much sooner than their own.
    /// Returns whether anything is left to watch.
    pub fn rescue_stragglers(&mut self, now: Duration, lost: &mut Vec<Flight>) -> bool {
        let idle = self.meters().filter(|(_, meter)| meter.is_idle());
        let idle_rate = idle.map(|(_, meter)| meter.rate(now)).reduce(f64::max);
        let mut watching = false;
        for meter in self.all.iter_mut().map(|link| &mut link.meter) {
            let elsewhere = idle_rate.map(|rate| meter.outstanding() as f64 / rate);
            let late =
                elsewhere.is_some_and(|time| meter.arrival(0, now) > 2.0 * time + LEAST_DELAY);
            watching |= meter.copy_if_late(late, lost);
        }
        watching
    }

    /// Takes the best link of the highest tier that is not broken, one that is up if there is any.
    fn choose_primary(&mut self) {
        let Some(current) = self.all.get(self.primary) else {
            return;
        };
        let irreplaceable = current.worked && !current.module.can_fail();
        if !irreplaceable && let Some(best) = self.all.iter().position(Link::usable) {
            self.primary = best;
            let up = self.chosen().find(|(_, link)| link.health == Health::Up);
            self.primary = up.map_or(best, |(index, _)| index);
        }
        let primary = self.primary();
        let smallest = self.all.iter().map(|link| link.figures.max_inline).min();
        let fallible = self.all[..=self.primary]
            .iter()
            .any(|link| link.module.can_fail());
        self.max_inline = smallest
            .filter(|_| fallible)
            .unwrap_or(primary.figures.max_inline) as usize;
    }
}

fn link_over(
    module: &'static Module,
    process: &Process,
    modex: &ModexEntry,
) -> Result<Link, Error> {
    let theirs = modex.modules.iter().enumerate();
    let theirs = theirs.filter(|(_, (component, _))| *component == module.component);
    let (indices, addresses): (Vec<_>, Vec<_>) = theirs
        .map(|(index, (_, address))| (index as u8, Bytes::new(address)))
        .unzip();
    if addresses.is_empty() {
        return Err(Error::declined("the peer does not offer it"));
    }
    let added = module.add_peer(process, &addresses)?;
    Ok(Link {
        module,
        endpoint: added.endpoint,
        remote: indices.get(added.remote).copied().unwrap_or(indices[0]),
        figures: added.figures,
        health: Health::Untried,
        meter: Meter::new(added.figures.bandwidth_mbps),
        worked: false,
        failure: None,
    })
}
