//! Files that a job must skip and `--check-plugin` must refuse, and those that both must accept.

use std::fs;
use std::process::Command;

use trunkline_tests::{Job, run};

use crate::{Plugin, assert_runs_over, check_plugin};

#[track_caller]
fn assert_skipped_unless_named(plugin: &Plugin, fault: &str, cause: &str) {
    let outcome = plugin.job().env("FAULT", fault).run().success();
    assert_eq!(outcome.stdout, "ok over sm\n");
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
    let file = plugin.file().display().to_string();
    outcome.assert_stderr_has(&[cause, &file]);

    let (_, reason) = outcome.stderr.trim_end().split_once(".so): ").unwrap();
    check_plugin(&plugin.file(), fault).failure(&[&format!("FAILED   tables: {reason}. Rule:")]);

    let named = plugin.job().mca("btl", format!("self,sm,{}", plugin.name));
    named.env("FAULT", fault).assert_fails(&[&file, cause]);
}

#[test]
fn a_file_that_is_no_plugin() {
    let plugin = Plugin::missing("other");
    fs::write(plugin.file(), "not a library").unwrap();
    assert_skipped_unless_named(&plugin, "", "cannot be loaded");
    let empty_library = ["-shared", "-x", "c", "/dev/null", "-o"];
    run(Command::new("cc").args(empty_library).arg(plugin.file())).success();
    assert_skipped_unless_named(&plugin, "", "no Trunkline plugin");
}

#[test]
fn a_wrong_version_or_a_failure() {
    let plugin = Plugin::faulty();
    for (fault, cause) in [
        ("no_table", "returned no table"),
        (
            "cut_component",
            "component table has 8 bytes and needs at least 24",
        ),
        ("version", "version 99"),
        ("no_query", "lacks open or query"),
        ("misnamed", "name the file mca_btl_tube.so"),
        ("open", "the driver is too old"),
        ("query", "the device is on fire"),
        ("status", "returned the status 7"),
        (
            "cut_module",
            "module table has 32 bytes and needs at least 88",
        ),
        ("incomplete", "lacks progress"),
        ("narrow", "max_inline is 255, below 256"),
        (
            "cut_extension",
            "packing table has 12 bytes and needs at least 16",
        ),
    ] {
        assert_skipped_unless_named(&plugin, fault, cause);
    }
}

#[test]
fn a_wrong_layout_or_a_panic() {
    let plugin = Plugin::in_rust("unruly", "tests/programs/plugins/unruly");
    assert_skipped_unless_named(&plugin, "layout", "layout");
    assert_skipped_unless_named(&plugin, "open", "panicked: open went wrong");
    assert_skipped_unless_named(&plugin, "query", "panicked: query went wrong");
}

#[test]
fn shorter_and_longer_tables_keep_working() {
    let plugin = Plugin::faulty();
    for release in ["older", "newer"] {
        let job = plugin.job().env("FAULT", release);
        assert_runs_over(job.mca("btl", "self,pipe"), "pipe");
        check_plugin(&plugin.file(), release).quiet_success();
    }
}

#[test]
fn the_working_directory_is_not_searched() {
    let plugin = Plugin::faulty();
    let job = Job::compiled("network/traffic.c").current_dir(plugin.path());
    let job = job
        .mca("mca_base_component_path", ":")
        .mca("btl", "self,pipe");
    job.assert_fails(&["no component pipe"]);
}
