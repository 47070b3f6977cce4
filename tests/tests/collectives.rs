//! Collectives in whole jobs.

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Job, check_collectives, compile};

fn check(btl: &str, sizes: &[usize]) {
    for &ranks in sizes {
        check_collectives(ranks, |job| job.mca("btl", btl));
    }
}

trunkline_tests::tests! {
    few_ranks_over_sm: check("self,sm", &[1, 2, 3]);
    few_ranks_over_tcp: check("self,tcp", &[1, 2, 3]);
    eight_ranks_over_sm: check("self,sm", &[8]);
    eight_ranks_over_tcp: check("self,tcp", &[8]);
}

#[test]
fn many_ranks_relay_small_blocks() {
    let job = Job::compiled("collectives/data")
        .ranks(13)
        .mca("coll_sm_max_regions", "0");
    assert_eq!(job.args(["256", "257"]).run().success().stdout, "ok\n");
}

#[test]
fn every_form_can_share_memory_from_its_first_call() {
    let job = Job::compiled("collectives/data").ranks(3);
    let job = job.mca("coll_sm_setup_after", "0");
    job.args(["1", "100"]).assert_prints("ok\n");
}

#[test]
fn sums_have_the_same_bits_on_every_transport() {
    let sums = |btl, ranks| {
        let job = Job::compiled("collectives/order").ranks(ranks);
        job.mca("btl", btl).run().success().stdout
    };
    for ranks in [2, 7] {
        assert_eq!(sums("self,sm", ranks), sums("self,tcp", ranks));
    }
}

#[test]
fn all_fall_back_to_messages_if_one_rank_refuses_shared_memory() {
    let program = compile("collectives/data");
    let refusing = Job::new(&program).args(["1", "300", ":", "-n", "1", "env"]);
    let job = refusing
        .args(["TRUNKLINE_MCA_coll_sm_max_regions=0"])
        .args([&program]);
    assert_eq!(job.args(["1", "300"]).run().success().stdout, "ok\n");
}

#[test]
fn two_levels_across_hosts() {
    let Some(hosts) = Hosts::new(3) else { return };
    // Ranks go round the hosts, so those of a host are not consecutive, and one is alone.
    let placement = ["--map-by", "node"];
    for (name, counts) in [("data", &["1", "20000"][..]), ("order", &[])] {
        let job = Job::compiled(format!("collectives/{name}")).across(&hosts);
        let outcome = job.ranks(5).options(placement).args(counts).run();
        assert_eq!(outcome.success().stdout.lines().last(), Some("ok"));
    }
}

#[test]
fn a_tree_of_groups_serves_one_host() {
    let job = |name: &str| {
        let job = Job::compiled(format!("collectives/{name}")).ranks(7);
        job.parameters(&[("coll_xhc_fan_in", "2"), ("coll_sm_setup_after", "0")])
    };
    let low = job("data").parameters(&[
        ("coll_sm_buffer_size", "256"),
        ("coll_reduce_whole_limit", "64"),
    ]);
    job("data")
        .args(["0", "1", "29", "3000"])
        .assert_prints("ok\n");
    low.args(["4", "17", "203"]).assert_prints("ok\n");
    // The first lines are an allreduce's bits.
    let sums = |job: Job| {
        job.run()
            .success()
            .stdout
            .lines()
            .take(16)
            .collect::<String>()
    };
    assert_eq!(sums(job("order")), sums(job("order").mca("coll", "base")));
}

#[test]
fn several_leaders_serve_uneven_hosts() {
    let Some(hosts) = Hosts::new(3) else { return };
    for placement in ["slot", "node"] {
        let job = Job::compiled("collectives/data")
            .ranks(8)
            .options(["--map-by", placement]);
        let job = job.across(&hosts).parameters(&[
            ("coll_han_leaders", "2"),
            ("coll_xhc_fan_in", "2"),
            ("coll_sm_setup_factor", "1"),
        ]);
        assert_eq!(job.args(["1", "300"]).run().success().stdout, "ok\n");
    }
}

#[test]
fn small_calls_send_few_packets_between_two_hosts() {
    let Some(hosts) = Hosts::new(2) else { return };
    let job = Job::compiled("collectives/packets")
        .across(&hosts)
        .ranks(32);
    let counts = job.options(["--map-by", "node"]).run().success().stdout;
    println!("{counts}");
    assert_eq!(counts.lines().count(), 8);
    for (call, packets) in counts.lines().filter_map(|line| line.split_once(' ')) {
        // It alone takes three messages: an allreduce, the lengths and the blocks.
        let most = if call == "alltoallv" { 6.0 } else { 4.0 };
        assert!(packets.parse::<f64>().unwrap() <= most, "{counts}");
    }
}

#[test]
fn operands_that_interleave_stay_apart() {
    let Some(hosts) = Hosts::new(4) else { return };
    for placement in ["ppr:2:node", "node"] {
        let job = Job::compiled("collectives/interleaved")
            .ranks(8)
            .across(&hosts);
        let job = job
            .options(["--map-by", placement])
            .mca("coll_han_radix", "4");
        assert_eq!(job.run().success().stdout, "ok\n");
    }
}
