//! Plugins from third parties: the examples, the conformance kit and the loader.

mod conformance;
mod examples;
mod growth;
mod loader;

use std::path::Path;

use trunkline_tests::{Job, Outcome, Plugin, run, tool};

fn faulty_plugin() -> Plugin {
    Plugin::in_c("pipe", "tests/programs/plugins/faulty.c")
}

fn check_plugin(file: &Path, fault: &str) -> Outcome {
    run(tool("trunkline-info")
        .env("FAULT", fault)
        .arg("--check-plugin")
        .arg(file))
}

#[track_caller]
fn assert_runs_over(job: Job, transport: &str) {
    assert_eq!(
        job.run().quiet_success().stdout,
        format!("ok over {transport}\n")
    );
}
