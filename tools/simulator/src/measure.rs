//! What a simulated rank can ask about costs.

use crate::heap;
use crate::schedule::{Chain, Clock};
use crate::world::{Counts, World, with_world};

/// What something has cost the whole job.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    /// The nanoseconds from the moment at which all ranks began until the last was done.
    pub time: f64,
    /// The messages between hosts on the longest chain of steps that each waited for the one before.
    pub rounds: u32,
    /// The messages and handoffs within hosts on that chain.
    pub local_rounds: u32,
    /// The messages between hosts, those of protocols included.
    pub messages: u64,
    /// Their bytes.
    pub bytes: u64,
    /// The transfers of cache lines between cores.
    pub lines: u64,
    /// How often all ranks waited with nothing under way, as when one was not woken.
    pub standstills: u64,
}

/// Waits for all ranks outside MPI, making progress meanwhile.
fn meet() -> (Clock, Counts) {
    let meeting = with_world(World::meet);
    trunkline_framework::wait_for(|| {
        with_world(|it| (it.meetings() >= meeting).then_some(it.meeting.last))
    })
}

/// Runs `body`, on all ranks from the same moment, and returns its cost. All ranks must call it.
pub fn measure(body: impl FnOnce()) -> Cost {
    /// Long enough for what earlier calls have left under way to arrive.
    const PAUSE: f64 = 1e5;
    let pause = meet().0.now + PAUSE;
    with_world(|world| world.rank().clock.stall_until(pause));
    let (start, before) = meet();
    with_world(|world| {
        let rank = world.rank();
        rank.clock.stall_until(start.now);
        (rank.clock.chain, rank.idle_polls) = (start.chain, 0);
    });
    body();
    let (end, after) = meet();
    let (Chain(rounds, local_rounds), Chain(earlier, local_earlier)) = (end.chain, start.chain);
    Cost {
        time: end.now - start.now,
        rounds: rounds - earlier,
        local_rounds: local_rounds - local_earlier,
        messages: after.messages - before.messages,
        bytes: after.bytes - before.bytes,
        lines: after.lines - before.lines,
        standstills: after.standstills - before.standstills,
    }
}

/// The bytes that Trunkline takes for one rank, without its code and its stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// Its heap.
    pub heap: usize,
    /// The most that its heap has been.
    pub peak: usize,
    /// Its share of the pages in use of the regions that it maps.
    pub shared: usize,
}

/// This rank's memory.
pub fn memory() -> Memory {
    let heap = heap::current();
    Memory {
        heap: heap.live as usize,
        peak: heap.peak as usize,
        shared: with_world(|it| it.regions.share_of(it.current, it.seats[it.current].host)),
    }
}

/// How many values the job's ranks have fetched from the launcher.
pub fn modex_fetches() -> usize {
    with_world(|world| world.values.1)
}
