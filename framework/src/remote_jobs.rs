//! The processes of other jobs that this one is connected to, and the protocol for disconnecting.
//!
//! `dpm` calls `admit` for each such process, and communicators then keep it by reference counts.
//! Two processes must drop their sequence numbers and credit together, or not at all. So each sends
//! a *goodbye* once nothing of its own refers to the other, and forgets the other once both have.
//! One that needs the other again retracts its goodbye, which fails only if the two cross.

use crate::error::Error;
use crate::frame::Kind;
use crate::pml::Pml;
use crate::proc::{Peer, Proc};
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;
use trunkline_bootstrap::snapshot::RANK_BITS;

/// How long a process that ends waits to hear that its goodbye arrived.
const LAST_WAIT: Duration = Duration::from_secs(1);

/// The high word of a [`Kind::Disconnect`] frame.
mod word {
    /// Makes the connection, so that the end of either process is noticed.
    pub const HELLO: u64 = 0;
    pub const GOODBYE: u64 = 1;
    pub const RETRACT: u64 = 2;
    pub const RETRACTED: u64 = 3;
}

/// What this process has told a remote one.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Told {
    /// It may not know us, so it is owed no goodbye.
    #[default]
    Nothing,
    Hello,
    Goodbye,
    Retraction,
    /// It has accepted that, and `admit` has yet to notice.
    Retracted,
}

#[derive(Default)]
struct RemoteProc {
    references: usize,
    told: Told,
    has_heard_goodbye: bool,
    /// When a process that ends stops waiting for acknowledgements.
    leave_at: Option<Duration>,
}

impl RemoteProc {
    fn has_said_goodbye(&self) -> bool {
        matches!(self.told, Told::Goodbye | Told::Retraction)
    }
}

#[derive(Default)]
pub(crate) struct RemoteJobs {
    /// By their numbers as peers.
    procs: BTreeMap<u32, RemoteProc>,
    /// Those that nothing refers to.
    departing: BTreeSet<u32>,
    /// This process is ending, so it says goodbye whatever is pending.
    is_ending: bool,
}

fn say(pml: &mut Pml, peer: u32, word: u64) {
    (pml.base.bml.pipe(peer)).post(Kind::Disconnect.header(0, word));
}

fn is_transferring_with(pml: &mut Pml, peer: u32) -> bool {
    pml.ob1().is_some_and(|(ob1, _)| {
        let transfers = ob1.sender.pending().chain(ob1.receiver.pending());
        let mut all = (transfers.map(|(_, it)| it)).chain(ob1.receiver.messages(true));
        all.any(|transfer| transfer.peer == Some(peer))
    })
}

fn is_awaiting(pml: &Pml, peer: u32) -> bool {
    let mut posted = pml.base.requests.posted();
    posted.any(|(_, pattern)| pml.base.contexts.may_send(peer, pattern))
}

impl RemoteJobs {
    pub fn contains(&self, peer: u32) -> bool {
        self.procs.contains_key(&peer)
    }

    /// The id of each process's job.
    pub fn jobs(&self, pml: &Pml) -> Vec<u64> {
        let procs = &pml.base.procs;
        let living = self.procs.keys().filter(|&&it| !procs.is_declared_dead(it));
        living.map(|&peer| procs.id_of(peer) >> RANK_BITS).collect()
    }

    /// Whether some process will be forgotten after a time.
    pub fn has_timer(&self) -> bool {
        self.procs.values().any(|proc| proc.leave_at.is_some())
    }

    /// Numbers a process and refers to it. `None` until an earlier disconnection from it is settled.
    pub fn admit(&mut self, pml: &mut Pml, proc: &Proc) -> Option<Result<u32, Error>> {
        self.advance(pml);
        let Some(peer) = pml.base.procs.number_of(proc.id) else {
            return Some(self.add(pml, proc));
        };
        let Some(remote) = self.procs.get_mut(&peer) else {
            return Some(Ok(peer));
        };
        let has_failed = pml.base.bml.pipe(peer).has_failed();
        if has_failed && remote.references > 0 {
            return Some(Err(Error::new(pml.failure(peer))));
        }
        if remote.told == Told::Goodbye && !remote.has_heard_goodbye {
            remote.told = Told::Retraction;
            say(pml, peer, word::RETRACT);
        }
        if remote.has_said_goodbye() || has_failed {
            return None;
        }
        if remote.told == Told::Retracted {
            remote.told = Told::Hello;
        }
        self.refer_to(&[Peer(peer)]);
        Some(Ok(peer))
    }

    fn add(&mut self, pml: &mut Pml, proc: &Proc) -> Result<u32, Error> {
        let peer = pml.base.procs.add_remote(proc.clone())?;
        // A stale group may have been used since the number was freed.
        pml.forget(peer);
        self.procs.entry(peer).or_default().references = 1;
        if pml.base.procs.is_declared_dead(peer) {
            let cause = format!("{} has died", pml.base.procs.name_of(peer));
            pml.give_up(peer, cause);
            return Ok(peer);
        }
        pml.base.add_proc(peer);
        let pipe = pml.base.bml.pipe(peer);
        if pipe.links().is_none() {
            let cause = pipe.no_route();
            self.release(pml, &[Peer(peer)]);
            return Err(Error::new(cause));
        }
        pml.work();
        Ok(peer)
    }

    /// Connects to those of `peers` that are new. They must have admitted this process.
    pub fn connect(&mut self, pml: &mut Pml, peers: &[Peer]) {
        for peer in peers {
            if let Some(remote) =
                (self.procs.get_mut(&peer.0)).filter(|it| it.told == Told::Nothing)
            {
                remote.told = Told::Hello;
                say(pml, peer.0, word::HELLO);
            }
        }
        pml.work();
    }

    /// Keeps the remote processes among `peers` until they are released, and returns them.
    pub fn refer_to(&mut self, peers: &[Peer]) -> Vec<Peer> {
        let mut kept = Vec::new();
        for &peer in peers {
            if let Some(remote) = (self.procs.get_mut(&peer.0)).filter(|it| !it.has_said_goodbye())
            {
                remote.references += 1;
                self.departing.remove(&peer.0);
                kept.push(peer);
            }
        }
        kept
    }

    /// Undoes [`Self::refer_to`] or [`Self::admit`].
    pub fn release(&mut self, pml: &mut Pml, peers: &[Peer]) {
        for peer in peers {
            if let Some(remote) = self.procs.get_mut(&peer.0) {
                remote.references -= 1;
                (self.departing).extend((remote.references == 0).then_some(peer.0));
            }
        }
        self.advance(pml);
    }

    /// Disconnects from every process, referred to or not. Returns whether all are gone.
    pub fn disconnect_all(&mut self, pml: &mut Pml) -> bool {
        self.is_ending = true;
        self.departing.extend(self.procs.keys());
        self.advance(pml);
        self.procs.is_empty()
    }

    /// Whether one of `peers` is no longer referred to, and not forgotten yet.
    pub fn any_departing(&mut self, pml: &mut Pml, peers: &[Peer]) -> bool {
        self.advance(pml);
        peers.iter().any(|peer| self.departing.contains(&peer.0))
    }

    /// Takes every disconnection as far as it can go. Returns when a timer needs another call.
    pub fn advance(&mut self, pml: &mut Pml) -> Option<Duration> {
        for (peer, word) in mem::take(&mut pml.disconnects) {
            match (word, self.procs.get_mut(&peer)) {
                (word::GOODBYE, Some(remote)) => remote.has_heard_goodbye = true,
                (word::RETRACT, Some(remote)) if !remote.has_said_goodbye() => {
                    remote.has_heard_goodbye = false;
                    say(pml, peer, word::RETRACTED);
                }
                (word::RETRACTED, Some(remote)) => remote.told = Told::Retracted,
                _ => {}
            }
            // A thread that waits in `admit` may sleep by now.
            pml.base.bml.mark_changed();
        }
        let mut next = None;
        for peer in self.departing.clone() {
            if self.may_forget(pml, peer) {
                self.forget(pml, peer);
            }
            next = next.or(self.procs.get(&peer).and_then(|remote| remote.leave_at));
        }
        next
    }

    /// Says goodbye if it is time, and returns whether the peer needs nothing more from this process.
    fn may_forget(&mut self, pml: &mut Pml, peer: u32) -> bool {
        let Some(remote) = self.procs.get_mut(&peer) else {
            return true;
        };
        if remote.told == Told::Hello
            && (self.is_ending || !(is_transferring_with(pml, peer) || is_awaiting(pml, peer)))
        {
            remote.told = Told::Goodbye;
            say(pml, peer, word::GOODBYE);
            pml.work();
        }
        let (now, mut pipe) = (pml.base.bml.now(), pml.base.bml.pipe(peer));
        let Some(links) = pipe.links().filter(|_| remote.told != Told::Nothing) else {
            return true;
        };
        // The peer hangs up once it has our goodbye, perhaps before it acknowledges that.
        (remote.has_said_goodbye() && remote.has_heard_goodbye)
            && (links.has_lost_link()
                || pipe.drain()
                || self.is_ending && now >= *remote.leave_at.get_or_insert(now + LAST_WAIT))
    }

    fn forget(&mut self, pml: &mut Pml, peer: u32) {
        let cause = format!("{} has disconnected", pml.base.procs.name_of(peer));
        pml.give_up(peer, cause);
        if !self.is_ending
            && (is_transferring_with(pml, peer) || !pml.base.bml.endpoint(peer).is_at_rest())
        {
            return;
        }
        self.departing.remove(&peer);
        // What is left of a process that ends goes with its modules.
        if self.procs.remove(&peer).is_some() && !self.is_ending {
            pml.forget(peer);
            pml.base.procs.remove_remote(peer);
        }
    }
}
