//! The page, in a real browser.

mod common;

use std::fs;
use std::process::Command;
use std::time::Duration;

use common::{chain, event, job, profiled, rail, rejection};
use serde_json::{Value, json};
use trunkline_report::profile::{Communicator, Place};
use trunkline_report::{Pair, Parameter, Rank, Report, Volume};
use trunkline_tests::{DEADLINE, Job, compile_with, have, run_within, scratch};

const HOSTILE: &str = "</script><!--<script><img src=x onerror=document.write(1)>\"`\\&amp;\
                       \u{2028}/* SCRIPT */${x}é";

fn html(report: &Report) -> String {
    let mut page = Vec::new();
    report.write_html(&mut page).unwrap();
    String::from_utf8(page).unwrap()
}

/// What `probe.js` sees of `page`, whose script must have run without error.
fn browse(page: &str) -> Option<Value> {
    if !have("chromium") {
        return None;
    }
    let folder = scratch();
    let file = folder.path().join("report.html");
    let probe = format!("<script>{}</script></body>", include_str!("probe.js"));
    fs::write(&file, page.replace("</body>", &probe)).unwrap();
    let mut chromium = Command::new("chromium");
    chromium
        .args(["--headless", "--disable-gpu", "--disable-quic"])
        .args([
            "--no-first-run",
            "--disable-sync",
            "--disable-dev-shm-usage",
        ])
        .args([
            "--disable-background-networking",
            "--disable-component-update",
        ])
        .args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"))
        .args(["--enable-logging=stderr", "--window-size=1280,900"])
        .arg(format!("--user-data-dir={}", folder.path().display()))
        .arg("--dump-dom")
        .arg(format!("file://{}", file.display()))
        .env("HOME", folder.path());
    let outcome = run_within(&mut chromium, Duration::from_secs(300));
    let output = (outcome.stdout.split_once("<output>"))
        .and_then(|(_, rest)| rest.split_once("</output>"))
        .unwrap_or_else(|| panic!("the probe did not finish\n{}", outcome.stderr));
    let seen: Value = serde_json::from_str(output.0).unwrap();
    assert_eq!(seen["state"], "drawn", "{}", outcome.stderr);
    assert_eq!(seen["errors"], json!([]));
    assert_eq!(seen["foreign"], 0);
    for mistake in ["NaN", "undefined", "Infinity"] {
        assert!(!output.0.contains(mistake), "{mistake} in {seen:#}");
    }
    Some(seen)
}

#[track_caller]
fn assert_shows(seen: &Value, phrases: &[&str]) {
    for phrase in phrases {
        let text = seen.as_str().unwrap();
        assert!(text.contains(phrase), "no {phrase:?} in {text:?}");
    }
}

#[test]
fn a_small_job_is_drawn_and_answers_the_reader() {
    let Some(seen) = browse(&html(&chain(4, 2))) else {
        return;
    };
    let (sections, map) = (&seen["sections"], &seen["map"]);
    assert_shows(&sections["outcome"], &["Succeeded", "58.6 MiB", "6,000"]);
    assert_shows(&sections["heaviest"], &["3 → 2", "15.6 MiB", "26.7%"]);
    assert_shows(&sections["routes"], &["4 pairs", "2 pairs", "10 Gbit/s"]);
    assert_shows(&sections["sizes"], &["over 2 KiB, up to 4 KiB"]);
    assert_shows(&sections["waiting"], &["Most: rank 3", "15 s (25.0%)"]);
    assert_eq!(seen["bars"], 4);

    // The probe looks at two pairs that differ only in bytes, and at one without traffic.
    assert_eq!(map["bytes"]["colours"], 3);
    assert_eq!(map["messages"]["colours"], 2);
    assert_eq!(map["transport"]["colours"], 2);
    assert_shows(&map["bytes"]["legend"], &["3.91 MiB", "15.6 MiB"]);
    assert_shows(&map["messages"]["legend"], &["1,000 messages"]);
    assert_shows(&map["transport"]["legend"], &["sm", "tcp"]);
    let route = ["8,192,000 bytes", "tcp:eth0 + tcp:eth1", "another host"];
    assert_shows(&map["typed"], &route);
    assert_shows(&map["mistyped"], &["from 0 to 3"]);
    assert_shows(&map["hovered"], &["Rank 2 to rank 3", "Route: sm"]);
    assert_shows(&map["clicked"], &["Rank 3 to rank 2"]);
}

#[test]
fn the_profile_of_a_real_job_of_two_hundred_ranks_answers_the_reader() {
    let folder = scratch();
    let program = compile_with("mpicc", "report/calls.c", &["-g", "-pthread"]);
    let job = Job::new(program).args(["phases"]).ranks(200);
    let job = job.options(["--report", "r.html"]).current_dir(&folder);
    job.deadline(4 * DEADLINE).assert_prints("ok\n");
    let Some(seen) = browse(&fs::read_to_string(folder.path().join("r.html")).unwrap()) else {
        return;
    };
    let (sections, profile) = (&seen["sections"], &seen["profile"]);
    assert_shows(&sections["time"], &["Waiting for late partners"]);
    assert_shows(&sections["timeline"], &["rank 180", "collectives"]);
    assert_shows(
        &profile["site"],
        &["MPI_Isend", "halo calls.c:", "1.53 MiB"],
    );
    assert_shows(&profile["function"], &["MPI_Wait", "4,000"]);
    assert_shows(&profile["communicator"], &["MPI_COMM_WORLD 200 ranks"]);
    assert_shows(&profile["rank"], &["185 more"]);
    assert_shows(&profile["busiest"], &["Rank 77 ran on", "7.81 KiB"]);
    assert_shows(&profile["mistyped"], &["no profile of that rank"]);
    assert_shows(&profile["hovered"], &["Rank 0 at 0 s"]);
    assert_shows(&profile["clicked"], &["Rank 0 ran on"]);
}

#[test]
fn a_million_different_pairs_fit_and_stay_exact() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut report = job(1000, 50, |_, _| {
        Some((random.u64(1..100_000), random.u64(1..100_000)))
    });
    report.pairs[1002].bytes = 1_234_567_890_123_456;
    report.pairs[999_998].bytes = 1 << 52;
    let page = html(&report);
    assert!(page.len() < 10 << 20, "{} bytes", page.len());
    let Some(seen) = browse(&page) else { return };
    let (sections, map) = (&seen["sections"], &seen["map"]);
    let heaviest = ["999 → 998", "4 PiB", "1,000,000 pairs"];
    assert_shows(&sections["heaviest"], &heaviest);
    assert_shows(&sections["routes"], &["950,000 pairs", "50,000 pairs"]);
    assert_shows(&map["typed"], &["1,234,567,890,123,456 bytes"]);
    assert_shows(&map["transport"]["legend"], &["sm", "tcp"]);
    assert_shows(&map["note"], &["Each square shows the heaviest"]);
    assert!(!map["zoomed"].as_str().unwrap().contains("heaviest"));
    assert_eq!(seen["bars"], 250);
}

#[test]
fn a_job_of_a_hundred_thousand_ranks_is_drawn() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut report = chain(4, 2);
    let rank = |rank| Rank {
        rank,
        host: format!("node{:03}", rank / 256),
        measured: true,
        seconds: 60.0 + random.f64(),
        waiting_seconds: random.f64(),
        unlisted: Volume {
            messages: 1000,
            bytes: 1 << 20,
        },
        ..Rank::default()
    };
    report.ranks = (0..100_000).map(rank).collect();
    let pair = |at: u32| Pair {
        from: at / 3,
        to: at / 3 + 46u32.pow(at % 3),
        messages: random.u64(1..100_000),
        bytes: random.u64(1..1 << 30),
        route: Some(1),
    };
    report.pairs = (0..1 << 18).map(pair).collect();
    (report.events, report.unlisted_events) = (vec![event(7, "failover", "lost"); 10_000], 5);
    let page = html(&report);
    assert!(page.len() < 16 << 20, "{} bytes", page.len());
    let Some(seen) = browse(&page) else { return };
    let sections = &seen["sections"];
    assert_shows(&sections["outcome"], &["100,000", "391"]);
    assert_shows(&sections["heaviest"], &["room for only 262,144 pairs"]);
    assert_shows(&sections["events"], &["no room for 5 later events"]);
    assert_eq!(seen["bars"], 256);
}

#[test]
fn users_text_stays_text() {
    let text = || HOSTILE.to_owned();
    let mut report = profiled(chain(4, 2), |_, _| {});
    let profile = report.profile.as_mut().unwrap();
    profile.ranks[0].processors = text();
    profile.communicators = vec![Communicator {
        name: text(),
        ..Communicator::default()
    }];
    let site = &mut profile.sites[0];
    (site.call, site.communicator) = (text(), Some(0));
    site.place = Place {
        function: text(),
        file: Some(text()),
        line: Some(1),
        ..Place::default()
    };
    report.trunkline = text();
    report.programs = vec![vec![text()]];
    (report.failure, report.stuck) = (Some(text()), Some(text()));
    report.ranks.iter_mut().for_each(|rank| rank.host = text());
    for route in &mut report.routes {
        route.chosen = vec![rail(HOSTILE, HOSTILE)];
        route.standby = route.chosen.clone();
        route.rejected = vec![rejection(HOSTILE, HOSTILE)];
    }
    report.events = vec![event(0, HOSTILE, HOSTILE)];
    report.parameters = vec![Parameter {
        name: text(),
        value: text(),
        default: text(),
        source: text(),
        ranks: text(),
    }];
    report.advice = vec![text()];

    let page = html(&report);
    let plain = html(&Report::default());
    assert_eq!(page.matches('<').count(), plain.matches('<').count());
    let Some(seen) = browse(&page) else { return };
    assert_shows(&seen["title"], &[HOSTILE]);
    for (section, times) in [
        ("outcome", 4),
        ("advice", 1),
        ("calls", 3),
        ("routes", 16),
        ("events", 3),
        ("parameters", 5),
    ] {
        let shown = seen["sections"][section].as_str().unwrap();
        assert_eq!(shown.matches(HOSTILE).count(), times, "{shown}");
    }
    for grouping in ["function", "communicator", "rank"] {
        assert_shows(&seen["profile"][grouping], &[HOSTILE]);
    }
    assert_shows(&seen["map"]["typed"], &[HOSTILE]);
    assert_shows(&seen["map"]["transport"]["legend"], &[HOSTILE]);
}

#[test]
fn a_failed_job_with_a_spawned_world_is_shown() {
    let report = serde_json::from_str(include_str!("version-1.json")).unwrap();
    let Some(seen) = browse(&html(&report)) else {
        return;
    };
    let sections = &seen["sections"];
    let outcome = ["status 124", "time limit", "MPI_Recv", "2 + 1 spawned"];
    assert_shows(&sections["outcome"], &outcome);
    assert_shows(&sections["traffic"], &["without figures", "other worlds"]);
    assert_shows(&sections["routes"], &["no route"]);
    assert_shows(&seen["map"]["mistyped"], &["from 0 to 1:0"]);
}

#[test]
fn jobs_without_traffic_say_so() {
    for (report, phrase) in [
        (chain(1, 1), "No rank sent anything"),
        (Report::default(), "No rank was measured"),
    ] {
        let Some(seen) = browse(&html(&report)) else {
            return;
        };
        assert_shows(&seen["sections"]["traffic"], &[phrase]);
        assert_eq!(seen["bars"], report.ranks.len());
    }
}
