//! A port changes or fails while messages wait that its adapter has acknowledged.

use crate::patterns::{impatient, pattern};
use std::time::Duration;
use trunkline_tests::{Fabric, Job};

const TWO_RAILS: &str = "host *; adapter mlx5_0; port; adapter mlx5_1; port";
/// Counts and sizes of messages that wait in a ring, in receive buffers, and for credits.
const BACKLOGS: [&str; 3] = ["15 8", "15 1000", "200 8"];

fn unread(description: &str, backlog: &str, command: &str) -> (Job, Fabric) {
    // An address may be made between the change and its event.
    let fabric = Fabric::new(description).allowing("the empty GID entry");
    let job = pattern(&fabric, &format!("unread {backlog}")).args([command]);
    (job.deadline(Duration::from_secs(60)), fabric)
}

fn survives(description: &str, command: &str) {
    let jobs = BACKLOGS.map(|backlog| {
        let (job, fabric) = unread(description, backlog, command);
        let job = job
            .mca("btl_openib_ib_timeout", "10")
            .mca("mpi_async_progress", "0");
        (job.start(), fabric)
    });
    for (job, _fabric) in jobs {
        assert_eq!(job.wait().success().stdout, "ok\n");
    }
}

fn ends(description: &str, command: &str, cause: &str) {
    let (job, _fabric) = unread(description, BACKLOGS[0], command);
    impatient(job).assert_fails(&["has no route to rank", cause]);
}

trunkline_tests::tests! {
    a_lost_completion_queue_loses_no_message: survives(TWO_RAILS, "fail host1/mlx5_0 ibv_poll_cq 1 1000");
    nor_does_a_port_that_goes_down: survives(TWO_RAILS, "down host1/mlx5_0");
    nor_does_one_that_gets_another_lid: survives(TWO_RAILS, "lid host1/mlx5_0");
    nor_does_one_that_leaves_its_partition: survives(TWO_RAILS, "pkeys host1/mlx5_0 0x8012");
    a_partition_key_is_followed_to_its_new_entry:
        survives(Fabric::INFINIBAND, "pkeys host1 0x8012,0xffff");
    a_gid_is_followed_to_its_new_entry:
        survives(Fabric::ROCE, "gids host1 v1:link,v2:link,-,-,v1:ipv4,v2:ipv4");
    the_loss_of_the_only_partition_key_ends_the_job:
        ends(Fabric::INFINIBAND, "pkeys host1 0x8012", "has lost its partition key 0xffff");
    the_loss_of_the_only_gid_ends_the_job:
        ends(Fabric::ROCE, "gids host1 v1:link,v2:link", "has lost its GID 10.");
    a_new_lid_on_the_only_port_ends_the_job: ends(Fabric::INFINIBAND, "lid host1", "another LID");
}

#[test]
fn events_that_change_nothing_go_unnoticed() {
    let (job, _fabric) = unread(Fabric::INFINIBAND, BACKLOGS[0], "sweep host1");
    job.assert_prints("ok\n");
}
