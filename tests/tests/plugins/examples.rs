//! The example transports, built and used as a third party would.

use trunkline_tests::{check_collectives, check_imb, check_point_to_point, run, tool};

use crate::{Plugin, assert_runs_over, check_plugin};

fn behaves_like_ours(plugin: &Plugin, parameter: &str) {
    let name = plugin.name;
    check_plugin(&plugin.file(), "").quiet_success();

    assert_runs_over(
        plugin.job().ranks(3).mca("btl", format!("self,{name}")),
        name,
    );
    check_point_to_point(3, |job| plugin.carry(job));
    check_collectives(3, |job| plugin.carry(job));
    check_imb(2, |job| plugin.carry(job));

    assert_runs_over(plugin.job(), "sm");
    assert_runs_over(plugin.job().mca("btl", "^sm"), name);
    let outranked = plugin.job().mca(&format!("btl_{name}_exclusivity"), "10");
    assert_runs_over(outranked.mca("btl", "^sm"), "tcp");

    let variable = format!("TRUNKLINE_MCA_{parameter}");
    plugin.job().mca(parameter, "1").assert_fails(&[parameter]);
    plugin
        .job()
        .env(&variable, "much")
        .assert_fails(&[parameter, "much"]);
    let mut info = tool("trunkline-info");
    info.args([
        "--param",
        "btl",
        name,
        "--changed",
        "--mca",
        "mca_base_component_path",
    ]);
    let listing = run(info.arg(plugin.path()).env(&variable, "8k")).quiet_success();
    listing.assert_stdout_has(&[&variable]);
}

#[test]
fn the_example_in_c() {
    behaves_like_ours(
        &Plugin::in_c("pipe", "examples/plugins/pipe/pipe.c"),
        "btl_pipe_capacity",
    );
}

#[test]
fn the_example_in_rust() {
    behaves_like_ours(
        &Plugin::in_rust("dgram", "examples/plugins/dgram"),
        "btl_dgram_max_payload",
    );
}
