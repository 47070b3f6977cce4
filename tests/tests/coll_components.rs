//! Choosing the components that run collectives.

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Job, check_collectives, compile, run, tool};

fn route(ranks: usize) -> Job {
    let job = Job::compiled("collectives/route").ranks(ranks);
    job.mca("mca_base_strict", "1")
}

/// Adds one rank that has a setting of its own.
fn and_one_with(job: Job, name: &str, value: &str) -> Job {
    let variable = format!("TRUNKLINE_MCA_{name}={value}");
    job.args([":", "-n", "1", "env", &variable])
        .args([compile("collectives/route")])
}

#[test]
fn the_selected_components_run_on_one_host() {
    for (name, value, way) in [
        ("coll", "", "shared"),
        ("coll", "base", "messages"),
        ("coll", "base,sm", "shared"),
        ("coll", "^sm", "messages"),
        ("coll", "^pigeon", "shared"),
        ("coll_sm_priority", "29", "messages"),
        ("coll_base_priority", "41", "messages"),
        ("coll_base_priority", "-1", "shared"),
        // Open MPI's scripts.
        ("coll", "^hcoll", "shared"),
        ("coll", "^han,ucc", "shared"),
        ("coll", "^tuned,inter", "shared"),
        ("coll", "basic,libnbc,self,tuned", "messages"),
        ("coll", "hcoll,basic,libnbc,self", "shared"),
        ("coll_hcoll_enable", "0", "shared"),
        ("coll_tuned_priority", "100", "shared"),
        ("coll_basic_priority", "100", "shared"),
    ] {
        let outcome = route(3).mca(name, value).run().quiet_success();
        assert_eq!(outcome.stdout, format!("123 {way}\n"), "{name}={value}");
    }
}

#[test]
fn the_selected_components_run_across_hosts() {
    let Some(hosts) = Hosts::new(2) else { return };
    let place = |job: Job| job.across(&hosts).options(["--map-by", "node"]);
    for (name, value, expected) in [
        ("coll", "", "1357246 shared\n"),
        ("coll", "han,base", "1357246 messages\n"),
        ("coll", "^han", "1234567 messages\n"),
        ("coll_han_priority", "0", "1234567 messages\n"),
    ] {
        let outcome = place(route(7)).mca(name, value).run().success();
        assert_eq!(outcome.stdout, expected, "{name}={value}");
    }
    let disagreeing = and_one_with(place(route(6)), "coll", "^han");
    assert_eq!(disagreeing.run().success().stdout, "1234567 messages\n");
    for selection in ["^sm", "^han"] {
        let job = place(Job::compiled("collectives/data").ranks(3));
        let outcome = job.mca("coll", selection).args(["1", "300"]).run();
        assert_eq!(outcome.success().stdout, "ok\n");
    }
}

#[test]
fn a_list_of_open_mpis_components_serves_every_collective() {
    check_collectives(3, |job| job.mca("coll", "basic,libnbc,self,tuned"));
}

#[test]
fn ranks_that_disagree_take_the_lowest_priorities() {
    for (name, value, way) in [
        ("coll", "^sm", "messages"),
        ("coll_sm_priority", "0", "messages"),
        ("coll_base_priority", "100", "shared"),
    ] {
        let outcome = and_one_with(route(2), name, value).run().success();
        assert_eq!(outcome.stdout, format!("123 {way}\n"), "{name}={value}");
    }
}

#[test]
fn ranks_with_different_limits_stop_the_job() {
    let job = route(4).mca("coll_sm_setup_after", "0");
    let outcome = and_one_with(job, "coll_reduce_whole_limit", "16").run();
    outcome.failure(&["coll_reduce_whole_limit is 16 on one rank and 16384 on another"]);
}

#[test]
fn a_selection_that_cannot_work_stops_the_job() {
    let selecting = |list| route(2).mca("coll", list).run();
    selecting("base,pigeon").failure(&["no component pigeon", "inter, xhc, sm, han, base"]);
    selecting("sm,han").failure(&["\"sm,han\"", "MPI_Gather", "select base"]);
    selecting("^base").failure(&["\"^base\"", "MPI_Gather"]);
    let one_rank_fails = and_one_with(route(2), "coll", "sm").run();
    one_rank_fails.failure(&["TRUNKLINE_MCA_coll", "select base"]);
}

#[test]
fn verbose_ranks_say_what_serves_a_communicator_and_why() {
    let says = |job: Job, verdicts: &[&str]| {
        let outcome = job.mca("coll_base_verbose", "10").run().success();
        for verdict in verdicts {
            let line = format!("communicator 0 (size 2, set up): {verdict}");
            assert_eq!(outcome.stderr.matches(&line).count(), 1, "{outcome}");
        }
    };
    says(
        route(2).mca("coll", "^han"),
        &[
            "sm is used, at priority 40",
            "han is not used: the parameter coll leaves it out",
            "base is used, at priority 30",
        ],
    );
    says(
        route(2).mca("btl", "self,tcp"),
        &["sm is not used: a rank cannot share memory"],
    );
}

#[test]
fn trunkline_info_lists_the_components() {
    let arguments = ["--mca", "coll", "^han", "--param", "coll", "all"];
    let outcome = run(tool("trunkline-info").args(arguments)).quiet_success();
    outcome.assert_stdout_has(&[
        "coll sm (linked in)\n  coll han (linked in)\n      no module: the parameter coll leaves",
        "coll_sm_priority = \"40\"",
    ]);
}
