//! What the server keeps about a rank's MPI process for the watchdog and for the traffic report.

use std::fs::File;

use trunkline_bootstrap::processes;
use trunkline_bootstrap::traffic::TrafficTotals;

use crate::protocol::{ProcState, RankId, Report, Stage};

/// What is known of one rank's MPI process.
#[derive(Default)]
pub struct Monitor {
    /// Its id, if it is Trunkline's and so sends snapshots.
    pub pid: Option<i32>,
    /// It has passed the barrier in `MPI_Init`.
    pub initialised: bool,
    /// The round that its next snapshot answers. It is not asked again before that.
    pub asked: Option<u32>,
    /// Its traffic counters, with the size of its world.
    pub counters: Option<(File, u32)>,
}

impl Monitor {
    /// What it has counted, once.
    pub fn take_traffic(&mut self, rank: RankId) -> Option<Report> {
        let (counters, world_size) = self.counters.take()?;
        let totals = Box::new(TrafficTotals::read(&counters, world_size).ok()?);
        Some(Report::Traffic(rank, totals))
    }

    pub fn proc_state(&self, stage: Stage) -> ProcState {
        match (stage, self.pid) {
            (Stage::Started, _) => ProcState::Uninitialised,
            (Stage::Finalized, _) => ProcState::Finalized,
            (Stage::Joined, None) => ProcState::Foreign,
            (Stage::Joined, Some(pid)) => match processes::state(pid) {
                Some('T' | 't') => ProcState::Stopped,
                _ if !self.initialised => ProcState::Initialising,
                Some('R') => ProcState::Running,
                _ => ProcState::Sleeping,
            },
        }
    }
}
