//! `mpirun --report`, after good jobs and failed ones.

mod advice;
mod profile;
mod traffic;

use std::fs;

use trunkline_report::{Report, VERSION};
use trunkline_tests::{Job, Outcome, scratch};

/// Runs the job with both kinds of report.
fn report_of(job: Job) -> (Outcome, Report) {
    let folder = scratch();
    let [json, html] = ["r.json", "r.html"].map(|name| folder.path().join(name));
    let options = ["--report".as_ref(), &*json, "--report".as_ref(), &*html];
    let outcome = job.options(options).run();
    let read = |file| fs::read_to_string(file).unwrap_or_else(|_| panic!("{outcome}"));
    assert!(read(html).contains("<canvas"));
    let report: Report = serde_json::from_str(&read(json)).unwrap();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    assert_eq!(report.version, VERSION);
    assert_eq!(Some(report.status.into()), outcome.status.code());
    (outcome, report)
}
