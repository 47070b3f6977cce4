//! The names that earlier releases gave to public items, kept for the programs that use them.

#![doc(hidden)]

use crate::snapshot::Snapshot;
use crate::{Bootstrap, Result};

pub use crate::{MAX_MODEX_ENTRY as MAX_CARD, PRIVATE_MPIRUN_FLAG as HELPER_FLAG};

/// Now [`crate::traffic`].
pub mod ledger {
    pub use crate::traffic::{
        PeerCounters as Cell, PeerTotals as PeerTally, RankCounters as Head,
        TrafficCounters as Ledger, TrafficTotals as Tally, *,
    };
}

#[doc(hidden)]
impl Bootstrap {
    pub fn card(&mut self, rank: u32) -> Result<Vec<u8>> {
        self.modex_entry(rank)
    }

    pub fn is_overseen(&self) -> bool {
        self.is_under_mpirun()
    }

    pub fn has_mail(&self) -> bool {
        self.has_buffered_input()
    }

    pub fn take_inquiry(&mut self) -> bool {
        self.take_snapshot_request()
    }

    pub fn answer(&self, snapshot: &Snapshot) {
        self.send_snapshot(snapshot)
    }

    pub fn tell_stalled(&self) {
        self.report_stall()
    }

    pub fn open_ledger(&self) -> Result<Option<ledger::Ledger>> {
        self.open_traffic_counters()
    }
}
