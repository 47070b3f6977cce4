//! Fences that one process runs on behalf of all the ranks of its host.

use super::process::job;
use crate::lock::membarrier;

/// Such a fence interrupts every rank, and every rank makes one when it sleeps. So the cost grows
/// with the square of the ranks on a host, while the gain for each stays the same.
const MOST_RANKS: u32 = 8;

/// Lets [`fence_host`] reach this process, if few ranks share its host and the kernel offers that.
/// Returns whether it does.
pub fn allow_host_fences() -> bool {
    job().is_none_or(|job| job.local_size <= MOST_RANKS)
        && membarrier(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED) == 0
}

/// Runs a full fence on every thread of the host's processes that have allowed it. That is slow, but
/// lets them leave out the fence that would pair with this one.
pub fn fence_host() {
    let fenced = membarrier(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED) == 0;
    assert!(fenced, "the kernel offers membarrier but refuses it");
}
