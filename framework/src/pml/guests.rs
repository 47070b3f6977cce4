//! Processes of other jobs: admitting them, and agreeing with each when to forget the other.
//!
//! Two processes must drop their sequence numbers and credit together, or not at all. Each says
//! goodbye once nothing of its own refers to the other, and forgets the other once both have. One
//! that needs the other again retracts its goodbye, which fails only if the two cross.

use super::frame::Kind;
use super::partner::{Control, Partner};
use super::{Core, Ob1, RANK_BITS};
use crate::bml::Card;
use crate::loader::Module;
use crate::{Error, Peer};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;
use trunkline_plugin_sdk::{Endpoint, Header, PeerId, Process};

/// Freed numbers rest behind this many others, since a program may keep a group that has them.
const RESTING: usize = 256;
/// How long a process that ends waits to hear that its goodbye arrived.
const LAST_WAIT: Duration = Duration::from_secs(1);

/// The high word of a [`Kind::Courtesy`] frame.
mod word {
    /// Makes the connection, so that the end of either process is noticed.
    pub const HELLO: u64 = 0;
    pub const GOODBYE: u64 = 1;
    pub const RETRACT: u64 = 2;
    pub const RETRACTED: u64 = 3;
}

/// What this process has told a guest.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Told {
    /// It may not know us, so it is owed no goodbye.
    Nothing,
    Hello,
    Goodbye,
    Retraction,
    /// The guest has accepted that, and [`Ob1::admit`] has yet to notice.
    Welcome,
}

struct Guest {
    process: Process,
    card: Card,
    /// Kept here, since a failed partner has no path.
    links: Vec<(&'static Module, Endpoint)>,
    holds: usize,
    told: Told,
    heard_goodbye: bool,
    /// When a process that ends stops waiting for acknowledgements.
    leave_at: Option<Duration>,
}

impl Guest {
    fn has_said_goodbye(&self) -> bool {
        matches!(self.told, Told::Goodbye | Told::Retraction)
    }

    fn has_parted(&self) -> bool {
        self.has_said_goodbye() && self.heard_goodbye
    }
}

/// The guests, by their numbers as peers. Those follow the job's own ranks.
pub(super) struct Guests {
    all: BTreeMap<u32, Guest>,
    /// Those that nothing holds.
    departing: BTreeSet<u32>,
    freed: VecDeque<u32>,
    /// This process is ending, so it says goodbye whatever is pending.
    ending: bool,
}

impl Guests {
    pub const fn new() -> Self {
        Self {
            all: BTreeMap::new(),
            departing: BTreeSet::new(),
            freed: VecDeque::new(),
            ending: false,
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = PeerId> {
        self.all.values().map(|guest| guest.process.id)
    }

    /// Whether some guest will be forgotten after a time.
    pub fn is_anyone_leaving(&self) -> bool {
        self.all.values().any(|guest| guest.leave_at.is_some())
    }

    pub fn id_of(&self, peer: u32) -> Option<PeerId> {
        self.all.get(&peer).map(|guest| guest.process.id)
    }
}

impl Core {
    /// The identity and the card of any peer.
    pub(super) fn look_up(&self, peer: u32) -> Result<(Process, Card), Error> {
        match self.guests.all.get(&peer) {
            Some(guest) => Ok((guest.process, guest.card.clone())),
            None => self.wire.surroundings.look_up(peer),
        }
    }

    /// What messages call a peer.
    pub(super) fn name_of(&self, peer: u32) -> String {
        match self.guests.id_of(peer) {
            Some(id) => format!("rank {} of a joined job", id % (1 << RANK_BITS)),
            None => format!("rank {peer}"),
        }
    }

    fn say(&mut self, partner: &mut Partner, word: u64) {
        self.queue_control(partner, Control::bare(Kind::Courtesy.header(0, word)));
    }

    pub(super) fn take_courtesy(&mut self, partner: &mut Partner, header: Header) {
        let Some(guest) = self.guests.all.get_mut(&partner.index) else {
            return;
        };
        match header.high {
            word::GOODBYE => guest.heard_goodbye = true,
            word::RETRACT if !guest.has_said_goodbye() => {
                guest.heard_goodbye = false;
                self.say(partner, word::RETRACTED);
            }
            word::RETRACTED => guest.told = Told::Welcome,
            _ => {}
        }
    }

    fn is_transferring_with(&self, peer: u32) -> bool {
        (self.sends.iter()).any(|(_, send)| send.envelope.peer == peer)
            || (self.receives.iter()).any(|(_, receive)| receive.peer == peer)
            || (self.arrivals.all.iter()).any(|(_, it)| it.peer == peer && it.claimed)
    }

    fn awaits(&self, peer: u32) -> bool {
        let mut patterns = self.requests.posted().map(|(_, pattern)| pattern);
        patterns.any(|pattern| self.matcher.senders(pattern).contains(&Peer(peer)))
    }
}

impl Ob1 {
    /// Numbers a process and holds it. `None` until an earlier parting from it is settled.
    pub fn admit(&mut self, process: &Process, card: &Card) -> Option<Result<u32, Error>> {
        self.see_off();
        let Some(peer) = self.partners.index_of(process.id) else {
            return Some(self.add_guest(process, card));
        };
        let Some(guest) = self.core.guests.all.get_mut(&peer) else {
            return Some(Ok(peer));
        };
        let partner = self.partners.get(peer);
        if partner.failed && guest.holds > 0 {
            return Some(Err(Error::new(self.failure(peer))));
        }
        if guest.told == Told::Goodbye && !guest.heard_goodbye {
            guest.told = Told::Retraction;
            self.core.say(partner, word::RETRACT);
            return None;
        }
        if guest.has_said_goodbye() || partner.failed {
            return None;
        }
        if guest.told == Told::Welcome {
            guest.told = Told::Hello;
        }
        self.hold(&[Peer(peer)]);
        Some(Ok(peer))
    }

    fn add_guest(&mut self, process: &Process, card: &Card) -> Result<u32, Error> {
        let guests = &mut self.core.guests;
        let unused = self.partners.job_size() + (guests.all.len() + guests.freed.len()) as u32;
        let rested = (guests.freed.len() > RESTING).then(|| guests.freed.pop_front());
        let peer = rested.flatten().unwrap_or(unused);
        // `Partners::quick_index` gives the ids of other jobs the numbers from here on.
        if peer >= 1 << RANK_BITS {
            return Err(Error::new(format!(
                "a process can know {} others at once; disconnect from some",
                1 << RANK_BITS
            )));
        }
        self.drop_partner(peer);
        self.partners.add_guest(process.id, peer);
        let guest = Guest {
            process: *process,
            card: card.clone(),
            links: Vec::new(),
            holds: 1,
            told: Told::Nothing,
            heard_goodbye: false,
            leave_at: None,
        };
        self.core.guests.all.insert(peer, guest);
        let links = self.path(peer).map(|path| {
            let links = path.links.iter();
            links.map(|link| (link.module, link.endpoint)).collect()
        });
        match (links, self.core.guests.all.get_mut(&peer)) {
            (Ok(links), Some(guest)) => guest.links = links,
            (outcome, _) => {
                self.release(&[Peer(peer)]);
                outcome?;
            }
        }
        Ok(peer)
    }

    /// Connects to those of `peers` that are new guests. They must have admitted this process.
    pub fn greet(&mut self, peers: &[Peer]) {
        for peer in peers {
            let guest = self.core.guests.all.get_mut(&peer.0);
            if let Some(guest) = guest.filter(|guest| guest.told == Told::Nothing) {
                guest.told = Told::Hello;
                self.core.say(self.partners.get(peer.0), word::HELLO);
            }
        }
        self.work();
    }

    /// Keeps the guests among `peers` until they are released, and returns them.
    pub fn hold(&mut self, peers: &[Peer]) -> Vec<Peer> {
        let Guests { all, departing, .. } = &mut self.core.guests;
        let mut held = Vec::new();
        for &peer in peers {
            if let Some(guest) = all.get_mut(&peer.0).filter(|it| !it.has_said_goodbye()) {
                guest.holds += 1;
                departing.remove(&peer.0);
                held.push(peer);
            }
        }
        held
    }

    /// Undoes [`Self::hold`] or [`Self::admit`].
    pub fn release(&mut self, peers: &[Peer]) {
        let Guests { all, departing, .. } = &mut self.core.guests;
        for peer in peers {
            if let Some(guest) = all.get_mut(&peer.0) {
                guest.holds -= 1;
                departing.extend((guest.holds == 0).then_some(peer.0));
            }
        }
        self.see_off();
    }

    /// Lets every guest go, held or not. Returns whether all are gone.
    pub fn dismiss_guests(&mut self) -> bool {
        let guests = &mut self.core.guests;
        guests.ending = true;
        guests.departing.extend(guests.all.keys());
        self.see_off();
        self.core.guests.all.is_empty()
    }

    /// Whether one of `peers` is no longer held, and not forgotten yet.
    pub fn any_departing(&mut self, peers: &[Peer]) -> bool {
        self.see_off();
        let departing = &self.core.guests.departing;
        peers.iter().any(|peer| departing.contains(&peer.0))
    }

    pub fn is_guest(&self, peer: u32) -> bool {
        self.core.guests.all.contains_key(&peer)
    }

    /// The secret of a peer's job.
    pub fn secret_of(&self, peer: u32) -> Result<[u8; 32], Error> {
        let peer = Some(peer).filter(|&peer| self.is_guest(peer));
        Ok(self.core.look_up(peer.unwrap_or(self.core.rank))?.0.secret)
    }

    /// Takes every departure as far as it can go. Returns when a timer needs another call.
    pub(super) fn see_off(&mut self) -> Option<Duration> {
        let departing: Vec<u32> = self.core.guests.departing.iter().copied().collect();
        let mut next = None;
        for peer in departing {
            self.say_goodbye(peer);
            if self.may_forget(peer) {
                self.forget(peer);
            }
            let guest = self.core.guests.all.get(&peer);
            next = next.or(guest.and_then(|guest| guest.leave_at));
        }
        next
    }

    fn say_goodbye(&mut self, peer: u32) {
        let core = &mut self.core;
        let free = core.guests.ending || !(core.is_transferring_with(peer) || core.awaits(peer));
        let guest = core.guests.all.get_mut(&peer);
        if let Some(guest) = guest.filter(|guest| free && guest.told == Told::Hello) {
            guest.told = Told::Goodbye;
            core.say(self.partners.get(peer), word::GOODBYE);
            self.work();
        }
    }

    /// Whether the guest needs nothing more from this process.
    fn may_forget(&mut self, peer: u32) -> bool {
        let (now, partner) = (self.now(), self.partners.get(peer));
        let Guests { all, ending, .. } = &mut self.core.guests;
        let (Some(guest), Some(channel)) = (all.get_mut(&peer), &mut partner.channel) else {
            return true;
        };
        if guest.told == Told::Nothing {
            return true;
        }
        if !guest.has_parted() {
            return false;
        }
        // The guest hangs up once it has our goodbye, perhaps before it acknowledges that.
        if channel.path.has_lost_link() || (partner.control.is_empty() && channel.drain()) {
            return true;
        }
        let overdue = *ending && now >= *guest.leave_at.get_or_insert(now + LAST_WAIT);
        self.core.watch(partner);
        overdue
    }

    fn forget(&mut self, peer: u32) {
        let cause = format!("{} has disconnected", self.core.name_of(peer));
        self.core.give_up(self.partners.get(peer), cause);
        self.work();
        let core = &mut self.core;
        if !core.guests.ending && (core.is_transferring_with(peer) || self.has_chores()) {
            return;
        }
        let guests = &mut self.core.guests;
        guests.departing.remove(&peer);
        let Some(guest) = guests.all.remove(&peer) else {
            return;
        };
        // What is left of a process that ends goes with its modules.
        if guests.ending {
            return;
        }
        guests.freed.push_back(peer);
        for (module, endpoint) in guest.links {
            module.remove_peer(endpoint);
        }
        self.partners.remove_guest(guest.process.id);
        self.drop_partner(peer);
    }

    /// Removes every trace of a peer that has no transfer under way.
    fn drop_partner(&mut self, peer: u32) {
        let core = &mut self.core;
        let unread: Vec<_> = (core.arrivals.all.iter())
            .filter(|(_, arrival)| arrival.peer == peer)
            .map(|(id, arrival)| (id as u32, arrival.context))
            .collect();
        for (id, context) in unread {
            core.matcher.withdraw_message(context, id);
            core.arrivals.remove(id);
        }
        core.failures.retain(|&(failed, _)| failed != peer);
        core.agenda.sending.retain(|&listed| listed != peer);
        core.agenda.watched.retain(|&listed| listed != peer);
        core.agenda.stirred = true;
        core.budget.forget(peer);
        self.partners.remove(peer);
    }
}
