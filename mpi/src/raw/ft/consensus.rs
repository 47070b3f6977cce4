//! Agreement among ranks of which any may die at any step.
//!
//! Ballots go up the tree, the root decides, and the decision comes down. A rank returns as soon as it
//! has the decision, and keeps it for those that ask later. When its parent dies, it sends its ballot to
//! the new one.
//!
//! Survivors never decide differently. A rank takes a decision only from a parent, so if it has one, all
//! its living ancestors have. A new root therefore asks the ranks that have no living ancestor. Each
//! either tells it the old decision, or votes, and from then on ignores its former parents.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::ballot::Ballot;
use super::tree::Tree;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Step {
    /// The ballots of the sender's subtree.
    Vote(Ballot),
    /// From a new root: is there a decision already?
    Ask,
    Decide(Ballot),
}

/// A step, and the number of the agreement that it belongs to.
pub(super) type Message = (u64, Step);

#[derive(Default)]
struct Round {
    sum: Option<Ballot>,
    heard: BTreeSet<u32>,
    /// Those that have voted or asked, and so want the decision.
    waiting: BTreeSet<u32>,
    /// Those to which this rank has sent its vote or its question.
    told: BTreeSet<u32>,
    decision: Option<Ballot>,
}

impl Round {
    fn add(&mut self, ballot: Ballot) {
        match &mut self.sum {
            Some(sum) => sum.merge(ballot),
            None => self.sum = Some(ballot),
        }
    }
}

/// The agreements of one communicator, which are decided one after the other.
#[derive(Default)]
pub(super) struct Consensus {
    voted: u64,
    decided: u64,
    /// Nobody can need an earlier decision, since all that live have voted in this one.
    latest: Option<Ballot>,
    open: BTreeMap<u64, Round>,
}

impl Consensus {
    /// Contributes to the next agreement.
    pub fn vote(&mut self, ballot: Ballot) {
        self.open.entry(self.voted).or_default().add(ballot);
        self.voted += 1;
    }

    pub fn receive(
        &mut self,
        from: u32,
        (number, step): Message,
        send: &mut impl FnMut(u32, Message),
    ) {
        if number < self.decided {
            if let (Step::Vote(_) | Step::Ask, Some(latest)) = (step, &self.latest)
                && number + 1 == self.decided
            {
                send(from, (number, Step::Decide(latest.clone())));
            }
            return;
        }
        let round = self.open.entry(number).or_default();
        match step {
            Step::Vote(ballot) => {
                round.add(ballot);
                round.heard.insert(from);
                round.waiting.insert(from);
            }
            Step::Ask => _ = round.waiting.insert(from),
            Step::Decide(ballot) => {
                round.waiting.remove(&from);
                round.decision = Some(ballot);
            }
        }
    }

    /// Does what has become possible in the oldest open agreement, and returns its decision if there is one.
    pub fn advance(&mut self, tree: &Tree, send: &mut impl FnMut(u32, Message)) -> Option<Ballot> {
        let number = self.decided;
        let round = self.open.get_mut(&number).filter(|_| number < self.voted)?;
        if round.decision.is_none() {
            let (parent, mut unheard) = (tree.parent(), tree.children());
            unheard.retain(|child| !round.heard.contains(child));
            if !unheard.is_empty() {
                unheard.retain(|&it| parent.is_none() && tree.rank != 0 && round.told.insert(it));
                (unheard.into_iter()).for_each(|child| send(child, (number, Step::Ask)));
                return None;
            }
            let mut sum = round.sum.clone()?;
            sum.failed.extend(&tree.dead);
            match parent {
                Some(parent) if round.told.insert(parent) => {
                    send(parent, (number, Step::Vote(sum)))
                }
                Some(_) => {}
                None => round.decision = Some(sum),
            }
        }
        let decision = round.decision.take()?;
        // The largest subtrees have the highest ranks, and the furthest to go.
        for &rank in round
            .waiting
            .iter()
            .rev()
            .filter(|it| !tree.dead.contains(it))
        {
            send(rank, (number, Step::Decide(decision.clone())));
        }
        self.open.remove(&number);
        (self.decided, self.latest) = (number + 1, Some(decision.clone()));
        Some(decision)
    }
}
