//! What the server keeps about a rank's MPI process for the watchdog and for the traffic report.

use std::cmp::Reverse;
use std::fs::File;

use trunkline_bootstrap::processes;
use trunkline_bootstrap::profile::ProfileTotals;
use trunkline_bootstrap::traffic::{PeerTotals, TrafficTotals, Volume, clock};

use crate::protocol::{Counted, ProcState, RankId, Report, Stage};

/// The ranks of a world together send the root the traffic of at most this many peers.
const MOST_PEERS: u32 = 1 << 24;
/// The same for the rows of their profiles that have a site.
const MOST_ROWS: u32 = 1 << 21;
/// The timelines of a larger world have a quarter of the steps.
const LARGE_WORLD: u32 = 16_384;

/// What is known of one rank's MPI process.
#[derive(Default)]
pub struct Monitor {
    /// Its id, if it is Trunkline's and so sends snapshots.
    pub pid: Option<i32>,
    /// It has passed the barrier in `MPI_Init`.
    pub initialised: bool,
    /// The round that its next snapshot answers. It is not asked again before that.
    pub asked: Option<u32>,
    /// The encoded stacks that came with its answer to the latest round.
    pub threads: Vec<u8>,
    /// Its main thread, if it may be looked at from outside.
    pub traceable: Option<trunkline_symbols::python::Thread>,
    /// Its traffic counters, with the size of its world.
    pub counters: Option<(File, u32)>,
}

impl Monitor {
    /// What it has counted, once.
    pub fn take_traffic(&mut self, rank: RankId) -> Option<Report> {
        let (counters, world_size) = self.counters.take()?;
        let (totals, profile) =
            TrafficTotals::read_with_profile(&counters, world_size, Some(clock())).ok()?;
        let counted = trimmed_totals(totals, profile, world_size);
        Some(Report::Traffic(rank, Box::new(counted)))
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

/// Cuts a rank's figures down to its share of what the root takes from a world.
pub fn trimmed_totals(
    mut totals: TrafficTotals,
    mut profile: Option<ProfileTotals>,
    world_size: u32,
) -> Counted {
    if let Some(profile) = &mut profile {
        profile.keep_heaviest((MOST_ROWS / world_size) as usize);
        if world_size > LARGE_WORLD {
            (profile.timeline).coarsen_to(profile.timeline.shift + 2);
        }
    }
    Counted {
        unlisted: keep_heaviest(&mut totals.peers, world_size),
        totals,
        profile,
    }
}

/// Removes the peers for which a rank has no room, and returns their sum.
fn keep_heaviest(peers: &mut Vec<PeerTotals>, world_size: u32) -> Volume {
    let sum = |a: Volume, b: Volume| [0, 1].map(|at| a[at].saturating_add(b[at]));
    // One more, for the cell of other worlds, which always stays.
    let most = (MOST_PEERS / world_size) as usize + 1;
    if peers.len() <= most {
        return [0, 0];
    }
    peers.select_nth_unstable_by_key(most, |it| {
        let [messages, bytes] = sum(it.sent, it.fetched);
        Reverse((it.peer == world_size, bytes, messages))
    });
    let rest = peers.split_off(most);
    peers.shrink_to_fit();
    (rest.iter().flat_map(|it| [it.sent, it.fetched])).fold([0, 0], sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_that_talks_to_everybody_reports_its_heaviest_peers() {
        let peer = |peer: u32| PeerTotals {
            peer,
            sent: [1, u64::from(100_000 - peer)],
            fetched: [0, 0],
            route: 1,
        };
        let mut peers = Vec::from_iter((0..=100_000).map(peer));
        let [messages, _] = keep_heaviest(&mut peers, 100_000);
        peers.sort_by_key(|it| it.peer);
        assert!(peers.iter().map(|it| it.peer).eq((0..167).chain([100_000])));
        assert_eq!(messages, 100_000 - 167);

        let mut all = Vec::from_iter((0..=4096).map(peer));
        assert_eq!(keep_heaviest(&mut all, 4096), [0, 0]);
    }
}
