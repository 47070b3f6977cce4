//! One-sided communication in whole jobs.

use trunkline_tests::{Job, TRANSPORTS, compile};

#[test]
fn every_window_works_under_every_synchronisation() {
    for btl in TRANSPORTS {
        for ranks in [1, 2, 3] {
            let job = Job::new(compile("collectives/windows"))
                .ranks(ranks)
                .mca("btl", btl);
            assert_eq!(job.run().success().stdout, "ok\n");
        }
    }
}

#[test]
fn the_wait_for_a_shared_windows_lock_sleeps() {
    let jobs = TRANSPORTS.map(|btl| {
        let job = Job::new(compile("collectives/lock_sleep")).ranks(3);
        job.mca("btl", btl).start()
    });
    for job in jobs {
        assert_eq!(job.wait().success().stdout, "ok\n");
    }
}
