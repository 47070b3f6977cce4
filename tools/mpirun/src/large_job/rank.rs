//! A real process of the large job, which talks only to its launcher.

use std::os::fd::BorrowedFd;

use nix::poll::PollFlags;
use trunkline_bootstrap::{Bootstrap, Result};

use super::workload::{self, PER_HOST, POPULAR, RANKS};

/// Makes the test's executable a rank.
pub const VARIABLE: &str = "LARGE_JOB_RANK";

/// Runs until the launcher ends the job.
pub fn run() -> Result<()> {
    let mut job = Bootstrap::connect()?;
    let (rank, counters) = (job.rank(), job.open_traffic_counters()?.unwrap());
    job.publish(&workload::modex_entry(rank))?;
    let mapping = job.process_mapping().unwrap();
    assert_eq!(
        mapping.locate(RANKS - 1).0,
        u64::from((RANKS - 1) / PER_HOST)
    );
    let sample = job.peers_to_explain();
    assert!(sample.len() < 16 && sample.contains(&rank));
    // Enough of one block for a prefetch.
    let block = 50_048..50_060;
    for peer in [0, POPULAR]
        .into_iter()
        .chain(workload::neighbours(rank))
        .chain(block)
    {
        assert_eq!(job.modex_entry(peer)?, workload::modex_entry(peer));
    }
    for peer in workload::neighbours(rank) {
        (counters.cell(peer).sent).add(workload::bytes(rank, peer) as usize, false);
    }
    counters.write(&workload::event(rank));
    job.explain(&workload::explanation(rank));
    job.report_stall();
    let snapshot = workload::snapshot(job.job_id(), rank, 1000);
    loop {
        job.poll()?;
        if job.take_snapshot_request() {
            job.send_snapshot(&snapshot);
            job.report_stall();
        }
        // SAFETY: `job` keeps its socket open.
        let socket = unsafe { BorrowedFd::borrow_raw(job.fd().unwrap()) };
        trunkline_net::wait(&[(socket, PollFlags::POLLIN)], None)?;
    }
}
