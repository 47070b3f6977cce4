//! Ordered sets of processes, in memory that does not grow with a regular set, and their hosts.

mod members;
mod placement;
mod rank_list;

pub use members::Members;
pub use placement::Placement;
pub use rank_list::{RankList, Run};
