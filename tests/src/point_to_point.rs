//! The point-to-point tests, for any transport.

use crate::Job;

pub(crate) const PROGRAMS: [&str; 5] = ["sizes", "matching", "modes", "threads", "communicators"];

/// Checks point-to-point calls on `ranks` ranks of jobs that `configure` has given a transport.
#[track_caller]
pub fn check_point_to_point(ranks: usize, configure: impl Fn(Job) -> Job) {
    for name in PROGRAMS {
        let job = configure(Job::compiled(format!("p2p/{name}")).ranks(ranks));
        assert_eq!(job.run().success().stdout.lines().last(), Some("ok"));
    }
}
