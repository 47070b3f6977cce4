//! The collective tests, for any transport.

use crate::Job;

/// Counts of ints around the limits of a post, a piece and a shared buffer, and beyond a segment.
const COUNTS: [usize; 10] = [0, 1, 28, 29, 256, 257, 2049, 16384, 16385, 140_000];
/// The most elements that a job's ranks check together, which bounds its time.
const MOST_ELEMENTS: usize = 600_000;

/// Brings every switch of algorithm down to where [`FEW`] crosses it.
const LOW_LIMITS: [(&str, &str); 9] = [
    ("coll_max_requests", "2"),
    ("coll_many_ranks", "3"),
    ("coll_relay_limit", "16"),
    ("coll_bcast_tree_limit", "64"),
    ("coll_reduce_whole_limit", "16"),
    ("coll_segment_size", "64"),
    ("coll_sm_buffer_size", "256"),
    ("coll_sm_piece_size", "100"),
    ("coll_sm_alltoall_limit", "260"),
];
const FEW: [usize; 7] = [4, 5, 16, 17, 64, 65, 203];

/// Checks every collective on `ranks` ranks of jobs that `configure` has given a transport.
#[track_caller]
pub fn check_collectives(ranks: usize, configure: impl Fn(Job) -> Job) {
    let job = |name: &str| configure(Job::compiled(format!("collectives/{name}")).ranks(ranks));
    let counts = COUNTS
        .iter()
        .filter(|&&count| count * ranks * ranks <= MOST_ELEMENTS);
    let lowered = job("data").parameters(&LOW_LIMITS);
    for job in [
        job("data").args(counts.map(usize::to_string)),
        lowered.args(FEW.map(|count| count.to_string())),
        // Its short-lived communicators reach the call that sets up shared memory.
        job("order").mca("coll_sm_setup_factor", "1"),
        job("shapes"),
    ] {
        assert_eq!(job.run().success().stdout.lines().last(), Some("ok"));
    }
}
