//! Exchanges cards under any launcher, checks them, and prints this rank's place.

use trunkline_bootstrap::{Bootstrap, Result};

fn card(rank: u32) -> Vec<u8> {
    (0..rank * 700).map(|index| (index + rank) as u8).collect()
}

fn main() -> Result<()> {
    let mut job = Bootstrap::connect()?;
    job.publish(&card(job.rank()))?;
    job.begin_fence()?;
    for rank in 0..job.size() {
        assert_eq!(job.card(rank)?, card(rank));
    }
    while !job.poll_fence()? {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    let (rank, size, local) = (job.rank(), job.size(), job.local_size());
    println!("rank {rank} of {size}, {local} here, job {}", job.job_id());
    job.finalize()
}
