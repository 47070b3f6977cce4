//! Datatypes and operations through the C library.

use trunkline_tests::{Job, TRANSPORTS};

#[test]
fn datatypes_describe_pack_and_reduce() {
    for transports in TRANSPORTS {
        Job::compiled("bindings/datatypes.c")
            .mca("btl", transports)
            .run()
            .quiet_success();
    }
}
