//! A host's part in inquiries and in the traffic report.

use std::fs::File;

use trunkline_bootstrap::processes;
use trunkline_bootstrap::snapshot::Snapshot;
use trunkline_bootstrap::traffic::TrafficTotals;
use trunkline_bootstrap::wire::{Message, unescape};

use super::Local;
use crate::protocol::{Presence, RankId, Report, Stage};

/// What is known of one rank's MPI process.
#[derive(Default)]
pub struct Overseen {
    /// Its id, if it is Trunkline's and so answers inquiries.
    pid: Option<i32>,
    /// It has passed the barrier in `MPI_Init`.
    pub initialised: bool,
    /// The inquiry that its next snapshot answers. It gets no second before that.
    asked: Option<u32>,
    /// With the size of its world.
    ledger: Option<(File, u32)>,
}

impl Overseen {
    /// For a process that has just joined; `pid` is `None` if it uses another library.
    pub fn new(pid: Option<i32>) -> Self {
        Self {
            pid,
            ..Self::default()
        }
    }

    pub fn keep_ledger(&mut self, ledger: File, world_size: u32) {
        self.ledger = Some((ledger, world_size));
    }

    /// What its ledger holds, once.
    pub fn settle(&mut self, rank: RankId) -> Option<Report> {
        let (ledger, world_size) = self.ledger.take()?;
        let tally = Box::new(TrafficTotals::read(&ledger, world_size).ok()?);
        Some(Report::Traffic { rank, tally })
    }

    fn presence(&self, stage: Stage) -> Presence {
        match (stage, self.pid) {
            (Stage::Started, _) => Presence::Uninitialised,
            (Stage::Finalized, _) => Presence::Finalized,
            (Stage::Joined, None) => Presence::Foreign,
            (Stage::Joined, Some(pid)) => match processes::state(pid) {
                Some('T' | 't') => Presence::Stopped,
                _ if !self.initialised => Presence::Initialising,
                Some('R') => Presence::Running,
                _ => Presence::Sleeping,
            },
        }
    }
}

impl Local {
    /// Says what can be seen of each rank from outside, and asks it for more.
    pub(super) fn inquire(&mut self, round: u32) {
        self.stalled.clear();
        let (mut ranks, mut unasked) = (Vec::new(), Vec::new());
        for (&id, rank) in &mut self.ranks {
            let presence = rank.overseen.presence(rank.pmi.stage);
            // A stopped rank must learn too that its stall no longer stands.
            let is_asked = presence.may_answer() || presence == Presence::Stopped;
            if is_asked && rank.overseen.asked.replace(round).is_none() {
                unasked.push(id);
            }
            ranks.push((id, presence));
        }
        self.reports.push(Report::Roll { round, ranks });
        let line = Message::new("inquire").to_string();
        unasked.into_iter().for_each(|id| self.reply(id, &line));
    }

    pub(super) fn on_snapshot(&mut self, id: RankId, request: &Message) {
        // A stall that crossed the inquiry ends with its answer too.
        self.stalled.remove(&id);
        let round = (self.ranks.get_mut(&id)).and_then(|rank| rank.overseen.asked.take());
        let snapshot = Snapshot::decode(&unescape(request.get("data").unwrap_or_default()));
        if let Some((round, snapshot)) = round.zip(snapshot) {
            self.reports.push(Report::Snapshot {
                round,
                rank: id,
                snapshot: Box::new(snapshot),
            });
        }
    }

    /// Tells the root if the last rank has just stalled, or the last other one has ended.
    pub(super) fn check_stalls(&mut self) {
        if !self.ranks.is_empty() && self.stalled.len() == self.ranks.len() {
            self.reports.push(Report::Stalled(self.host));
        }
    }
}
