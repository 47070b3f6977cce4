//! The least time that a collective can take on a machine.
//!
//! It is the sum of a latency and of the longer of two times for the data: that through the busiest
//! adapter, and that of the busiest core. The terms for the data are those of Chan, Heimlich,
//! Purkayastha and van de Geijn, "Collective communication: theory, practice, and experience" (2007).

use std::collections::BinaryHeap;

use crate::case::{Case, Kind};
use crate::job::Job;
use crate::machine::{COMBINE_PER_COPY, Machine};

/// The time of the best broadcast to so many `hosts` under LogP, in which every host that has the news
/// keeps telling others (Karp, Sahay, Santos and Schauser, 1993).
fn between_hosts(machine: &Machine, hosts: usize) -> f64 {
    // When each host that has the news can next send, negated and in whole nanoseconds.
    let (mut senders, mut last) = (BinaryHeap::from([0i64]), 0);
    for _ in 1..hosts {
        let start = -senders.pop().expect("the first host has the news");
        last = start + machine.one_way() as i64;
        senders.extend([-start - machine.overhead as i64, -last]);
    }
    last as f64
}

/// The time of the best tree over the `ranks` of a host, of which `done` already act as one. Each of its
/// levels takes a handoff and a line for each further cache that it serves. If it collects instead, each
/// level takes a line for each further member, and the `work` for each member's data.
fn within_host(machine: &Machine, ranks: usize, done: usize, work: Option<f64>) -> f64 {
    let through = |(cores, handoff): (usize, f64)| {
        let covered = ranks.min(cores);
        let lines = covered.div_ceil(work.map_or(done.max(machine.cores[0]), |_| done)) as f64;
        let time = handoff
            + (lines - 2.0).max(0.0) * machine.line_gap()
            + (lines - 1.0) * work.unwrap_or(0.0);
        (covered > done).then(|| time + within_host(machine, ranks, covered, work))
    };
    let levels = machine.cores.into_iter().zip(machine.handoff);
    levels.filter_map(through).reduce(f64::min).unwrap_or(0.0)
}

/// In nanoseconds, for a `job` that fills its hosts, core by core.
pub fn lower_bound(job: &Job, case: &Case) -> f64 {
    use Kind::*;
    let (machine, hosts, ranks) = (&job.machine, job.hosts as f64, job.ranks_per_host as f64);
    let len = (8 * case.count * if case.kind.has_blocks() { job.ranks } else { 1 }) as f64;
    let (remote, is_remote) = (1.0 - 1.0 / hosts, f64::from(job.hosts > 1));
    // How often the whole data passes an adapter, is copied between ranks of a host, and is combined.
    let (sent, copied, combined) = match case.kind {
        Barrier => (0.0, 0.0, 0.0),
        Bcast => (is_remote, 1.0, 0.0),
        Reduce | Scan | Exscan => (is_remote, 1.0, 1.0),
        Allreduce => (2.0 * remote, 2.0, 1.0),
        ReduceScatter => (remote, 1.0, 1.0),
        Gather | Gatherv | Scatter | Scatterv => (remote, 1.0 / hosts, 0.0),
        Allgather | Allgatherv => (remote, 1.0, 0.0),
        // Each block is for one rank, so it takes two copies, or one and a system call.
        Alltoall | Alltoallv => {
            let per_copy = (8 * case.count) as f64 * machine.copy_per_byte;
            (
                ranks * remote,
                (1.0 + machine.system_call / per_copy).min(2.0) / hosts,
                0.0,
            )
        }
    };
    let passes =
        copied * (1.0 - 1.0 / ranks) + combined * COMBINE_PER_COPY * (1.0 - 1.0 / job.ranks as f64);
    let data = len * (sent * machine.per_byte).max(passes * machine.copy_per_byte);
    let work = match case.kind {
        Bcast | Scatter | Scatterv => None,
        Barrier => Some(0.0),
        _ => Some(machine.operation),
    };
    between_hosts(machine, job.hosts) + within_host(machine, job.ranks_per_host, 1, work) + data
}
