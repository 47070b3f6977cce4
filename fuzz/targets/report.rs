//! A rank's traffic counters and a stored report, and the advice and the page that follow from them.

#![no_main]

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use trunkline_bootstrap::traffic::{PeerCounters, RankCounters};
use trunkline_report::Report;

/// Where the journal starts in the traffic file of a world of two.
const COUNTERS: usize = size_of::<RankCounters>() + 3 * size_of::<PeerCounters>();

static FILE: LazyLock<File> = LazyLock::new(|| tempfile::tempfile().unwrap());

/// The first `split` bytes are repeated to fill the counters, and the rest is the journal.
fn from_counters(bytes: &[u8], split: u8) -> Report {
    let (pattern, journal) = bytes.split_at(bytes.len().min(split.into()));
    let counters = pattern.iter().cycle().take(COUNTERS);
    let traffic_file: Vec<u8> = counters.chain(journal).copied().collect();
    FILE.write_all_at(&traffic_file, 0).unwrap();
    FILE.set_len(traffic_file.len() as u64).unwrap();
    trunkline_mpirun::fuzz_traffic(&FILE)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let report = match bytes {
        [b'{', ..] => serde_json::from_slice(bytes).ok(),
        // The same fields, in a form that mutations seldom spoil.
        [0, rest @ ..] => postcard::from_bytes(rest).ok(),
        [split, rest @ ..] => Some(from_counters(rest, *split)),
        [] => None,
    };
    if let Some(mut report) = report {
        report.advise();
        report.write_html(io::sink()).unwrap();
        report.write_text(io::sink()).unwrap();
    }
});
