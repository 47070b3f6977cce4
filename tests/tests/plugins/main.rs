//! Plugins from third parties: the examples, the conformance kit and the loader.

mod conformance;
mod examples;
mod growth;
mod loader;

use std::path::Path;

use trunkline_tests::{Job, Outcome, Plugin, run, tool};

fn check_plugin(file: &Path, fault: &str) -> Outcome {
    run(tool("trunkline-info")
        .env("FAULT", fault)
        .arg("--check-plugin")
        .arg(file))
}

#[track_caller]
fn assert_runs_over(job: Job, transport: &str) {
    job.assert_prints(format!("ok over {transport}\n"));
}
