//! What the ranks agree on. One agreement serves `MPIX_Comm_agree` and `MPIX_Comm_shrink` alike.

use std::collections::BTreeSet;

use rangemap::RangeMap;
use serde::{Deserialize, Serialize};

/// The contributions of some ranks. Merging one twice changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ballot {
    /// The bitwise AND of the flags, for each group of an intercommunicator.
    pub flags: [i32; 2],
    /// The ranks that some contributor knew to be dead.
    pub failed: BTreeSet<u32>,
    /// The deaths that every contributor had acknowledged.
    pub acknowledged: BTreeSet<u32>,
    /// The ids that ranks have allocated for a new communicator. Most have the same.
    pub context_ids: RangeMap<u32, [u32; 2]>,
}

impl Default for Ballot {
    fn default() -> Self {
        Self {
            flags: [!0; 2],
            failed: BTreeSet::new(),
            acknowledged: BTreeSet::new(),
            context_ids: RangeMap::new(),
        }
    }
}

impl Ballot {
    pub(super) fn merge(&mut self, other: Self) {
        self.flags = [0, 1].map(|group| self.flags[group] & other.flags[group]);
        self.failed.extend(other.failed);
        self.acknowledged
            .retain(|rank| other.acknowledged.contains(rank));
        self.context_ids.extend(other.context_ids);
    }
}
