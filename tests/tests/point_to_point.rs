//! Point-to-point calls and communicators, on each transport of one host.

use trunkline_tests::check_point_to_point;

fn check(btl: &str) {
    for ranks in [1, 2, 3, 8] {
        check_point_to_point(ranks, |job| job.mca("btl", btl));
    }
}

trunkline_tests::tests! {
    sm: check("self,sm");
    tcp: check("self,tcp");
}
