//! A barrier by messages, which keeps ranks out of a launcher's fence until all are ready for it.

use crate::{Error, Mode, Peer, PmlComm, Subcontext, job, launcher};
use trunkline_datatype::Buffer;

/// No other message uses this lane of the well-known context.
const LANE: Subcontext = Subcontext::User;

/// Waits for every rank, if the launcher's fence would not wait for as long as that may take.
pub(crate) fn before_last_fence() -> Result<(), Error> {
    let times_out = launcher::with(|launcher| Ok(launcher.fence_times_out()))?;
    let Some(job) = job().filter(|_| times_out) else {
        return Ok(());
    };
    // Ranks that never talk need no route. The fence that follows is the barrier that counts, so a
    // peer that is out of reach or lost is passed over.
    let is_reachable = |&rank: &u32| Peer(rank).route().is_ok_and(|it| !it.chosen.is_empty());
    let parent = (job.rank.checked_sub(1).map(|rank| rank / 2)).filter(is_reachable);
    let children = (2 * job.rank + 1..job.size).take(2).filter(is_reachable);

    let team = PmlComm::well_known(job.rank, (0..job.size).map(Peer).collect());
    let nothing = Buffer::empty();
    // SAFETY: an empty buffer is not read.
    let tell = |to| _ = unsafe { team.send(LANE, to, 0, &nothing, Mode::Standard) };
    // SAFETY: an empty buffer is not written.
    let hear = |from| _ = unsafe { team.recv(LANE, from as i32, 0, &nothing) };
    children.clone().for_each(hear);
    if let Some(parent) = parent {
        tell(parent);
        hear(parent);
    }
    children.for_each(tell);
    Ok(())
}
