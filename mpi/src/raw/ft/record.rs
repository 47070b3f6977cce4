//! The state of both protocols for one communicator, in terms of processes instead of ranks.

use std::collections::VecDeque;

use futures_channel::oneshot::Sender;
use serde::{Deserialize, Serialize};
use trunkline_framework::{Peer, abort, failed_peers, job, note_activity};

use super::ballot::Ballot;
use super::consensus::{self, Consensus};
use super::revocation::Revocation;
use super::roster::Roster;
use super::tree::Tree;

/// What one process says to another about a communicator.
#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    /// With the ranks that the sender knows to be dead, since they are usually the reason.
    Revoke(Vec<u32>),
    /// The sender cannot pass a revocation on, since it does not have the communicator.
    Absent,
    Agreement(consensus::Message),
}

pub(super) struct Record {
    pub roster: Roster,
    tree: Tree,
    /// The members that have been given up, but may live.
    unreachable: Vec<(u32, Peer)>,
    consensus: Consensus,
    /// Where each open agreement of this rank's is to be reported.
    voters: VecDeque<Sender<Ballot>>,
    revocation: Option<Revocation>,
}

impl Record {
    pub fn new(roster: Roster) -> Self {
        let own = job().and_then(|job| roster.rank_of(Peer(job.rank)));
        Self {
            tree: Tree {
                rank: own.expect("this process is a member"),
                size: roster.size(),
                dead: Default::default(),
            },
            roster,
            unreachable: Vec::new(),
            consensus: Consensus::default(),
            voters: VecDeque::new(),
            revocation: None,
        }
    }

    pub fn is_revoked(&self) -> bool {
        self.revocation.is_some()
    }

    pub fn revoke(&mut self) -> &mut Revocation {
        self.revocation.get_or_insert_default()
    }

    pub fn vote(&mut self, ballot: Ballot, voter: Sender<Ballot>) {
        self.consensus.vote(ballot);
        self.voters.push_back(voter);
    }

    /// Takes in the peers that have been given up, each with whether it is dead.
    pub fn note_failures(&mut self, failures: &[(Peer, bool)]) {
        self.unreachable.clear();
        for &(peer, is_dead) in failures {
            match self.roster.rank_of(peer) {
                Some(rank) if is_dead => _ = self.tree.dead.insert(rank),
                Some(rank) => self.unreachable.push((rank, peer)),
                None => {}
            }
        }
    }

    pub fn receive(&mut self, sender: Peer, message: Message, outbox: &mut Vec<(Peer, Message)>) {
        let Some(from) = self.roster.rank_of(sender) else {
            return;
        };
        match message {
            Message::Revoke(dead) => {
                learn_of(&self.roster, dead);
                // The next ranks must hear the reason too.
                self.note_failures(&failed_peers());
                self.revoke().hear_from(from);
            }
            Message::Absent => self.revoke().pass(from),
            Message::Agreement(_) if self.tree.dead.contains(&from) => {}
            Message::Agreement(message) => {
                let mut answer = |_, answer| outbox.push((sender, Message::Agreement(answer)));
                self.consensus.receive(from, message, &mut answer);
            }
        }
    }

    /// Does whatever has become possible.
    pub fn advance(&mut self, outbox: &mut Vec<(Peer, Message)>) {
        let mut send = |rank, message| outbox.extend(self.roster.peer(rank).zip(Some(message)));
        if let Some(revocation) = &mut self.revocation {
            (self.unreachable.iter()).for_each(|&(rank, _)| revocation.pass(rank));
            for rank in revocation.advance(&self.tree) {
                send(
                    rank,
                    Message::Revoke(Vec::from_iter(self.tree.dead.iter().copied())),
                );
            }
        }
        let mut send = |rank, message| send(rank, Message::Agreement(message));
        while let Some(decision) = self.consensus.advance(&self.tree, &mut send) {
            learn_of(&self.roster, decision.failed.iter().copied());
            // The voter may have stopped waiting.
            let _heard = self.voters.pop_front().map(|voter| voter.send(decision));
            note_activity();
        }
        if !self.voters.is_empty() {
            self.require_reachable();
        }
    }

    /// Without a way to a living neighbour there can be no agreement, nor the same error everywhere.
    fn require_reachable(&self) {
        let is_needed = |&&(rank, _): &&(u32, Peer)| {
            self.tree.parent() == Some(rank) || self.tree.children().contains(&rank)
        };
        if let Some(fault) = self
            .unreachable
            .iter()
            .find(is_needed)
            .and_then(|it| it.1.fault())
        {
            abort(
                1,
                &format!("the ranks cannot agree while one that lives is out of reach: {fault}"),
            );
        }
    }
}

/// Spares this rank the wait for its own launcher's word.
fn learn_of(roster: &Roster, dead: impl IntoIterator<Item = u32>) {
    let peers = dead.into_iter().filter_map(|rank| roster.peer(rank));
    peers
        .filter(|peer| !peer.is_dead())
        .for_each(Peer::declare_dead);
}
