//! Shortens the snapshots of a large world, on their hosts, so that the root has room for them all.

use trunkline_bootstrap::snapshot::{Cause, History, Snapshot, Wait};

/// How many histories the ranks of a world have room for together.
const HISTORIES: u32 = 400_000;
/// In a larger world, a snapshot has fewer transfers.
const LARGE_WORLD: u32 = 16_384;

/// A snapshot with this many histories may have had more.
pub(super) fn most_histories(world_size: u32) -> usize {
    (HISTORIES / world_size.max(1)).max(4) as usize
}

/// What proves a deadlock is left whole.
pub fn abridge(snapshot: &mut Snapshot, world_size: u32) {
    let is_awaited = |history: &History| {
        snapshot.waits.iter().any(|Wait { cause, .. }| {
            matches!(cause, Cause::Collective(it) if it.communicator.identity == history.identity)
        })
    };
    snapshot.histories.sort_by_key(|it| !is_awaited(it));
    snapshot.histories.truncate(most_histories(world_size));
    if world_size > LARGE_WORLD {
        snapshot.pending.truncate(2);
        snapshot.near_misses.truncate(1);
    }
}
