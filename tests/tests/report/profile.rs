//! The profile's calls, sites and times, for each language, ABI and launcher.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use trunkline_report::Report;
use trunkline_report::profile::{Kind, Profile, Site};
use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Job, compile_with, have, program_source, run, scratch, suites, tool};

use crate::report_of;

const NAME: &str = "</script><b>halo\x1b[2J\n";

fn calls() -> PathBuf {
    compile_with("mpicc", "report/calls.c", &["-g", "-pthread"])
}

fn profile_of(job: Job) -> Profile {
    let folder = scratch();
    let (outcome, report) = report_of(job.current_dir(&folder));
    outcome.quiet_success();
    report.profile.unwrap()
}

/// The site at the line of `source` that ends with the comment `mark`.
#[track_caller]
fn site<'a>(profile: &'a Profile, source: &str, mark: &str) -> &'a Site {
    let text = fs::read_to_string(program_source("report").join(source)).unwrap();
    let is_marked = |line: &str| line.trim_end_matches(" */").ends_with(&format!(" {mark}"));
    let line = text.lines().position(is_marked).unwrap() as u32 + 1;
    let is_there = |site: &&Site| {
        site.place.line == Some(line) && site.place.file.as_ref().unwrap().ends_with(source)
    };
    let found = profile.sites.iter().find(is_there);
    found.unwrap_or_else(|| panic!("no {source}:{line} in {:#?}", profile.sites))
}

/// The MPI function, its caller, the calls and the bytes.
fn counts(site: &Site) -> (&str, &str, u64, u64) {
    let Site {
        call,
        place,
        totals,
        ..
    } = site;
    (call, &place.function, totals.calls, totals.bytes)
}

/// Checks the case `solve` on two ranks.
#[track_caller]
fn assert_solved(profile: &Profile) {
    let at = |mark| site(profile, "calls.c", mark);
    let on = |mark| profile.communicators[at(mark).communicator.unwrap() as usize].describe();
    for (mark, expected, communicator) in [
        ("send", ("MPI_Isend", "halo", 2000, 1_600_000), NAME),
        ("wait", ("MPI_Wait", "halo", 2000, 0), NAME),
        (
            "residual",
            ("MPI_Allreduce", "solve", 2000, 48_000),
            "MPI_COMM_WORLD",
        ),
        ("late", ("MPI_Recv", "solve", 1, 28), "MPI_COMM_WORLD"),
        (
            "write",
            ("MPI_File_write_at_all", "solve", 2, 16_000),
            "out",
        ),
    ] {
        assert_eq!((counts(at(mark)), &*on(mark)), (expected, communicator));
    }
    assert_eq!(on("alone"), format!("from {}", at("split").describe()));
    assert_eq!(at("write").kind, Kind::File);
    let mut functions = profile.functions.iter();
    let allreduce = functions.find(|it| it.name == "MPI_Allreduce").unwrap();
    assert_eq!(
        (allreduce.totals.calls, allreduce.totals.bytes),
        (2002, 48_040)
    );

    let late = at("late").totals;
    assert!(
        late.late_seconds > 0.2_f64.max(late.seconds / 2.0),
        "{late:?}"
    );
    let receives = profile.ranks.iter().map(|rank| {
        let mut shares = rank.sites.iter();
        shares.any(|it| &profile.sites[it.site as usize] == at("late"))
    });
    assert_eq!(Vec::from_iter(receives), [false, true]);
    // Rank 0 sleeps while rank 1 waits.
    let [sleeper, waiter] = [0, 1].map(|rank| &profile.ranks[rank].timeline);
    let mut steps = sleeper.iter().zip(waiter);
    assert!(
        steps.any(|it| it.0[0] < 25 && it.1[1] > 75),
        "{sleeper:?} {waiter:?}"
    );
}

#[test]
fn c_in_every_abi() {
    let standard = compile_with("mpicc_abi", "report/calls.c", &["-g", "-pthread"]);
    for program in [calls(), standard] {
        assert_solved(&profile_of(Job::new(program).args(["solve", NAME])));
    }
    let Some(open_mpi) = suites::open_mpi() else {
        return;
    };
    let folder = scratch();
    let mut mpicc = Command::new(open_mpi.join("bin/mpicc"));
    mpicc.env("OMPI_CC", "cc").current_dir(&folder);
    run(mpicc.arg("-g").arg(program_source("report/calls.c"))).success();
    let job = Job::new(folder.path().join("a.out")).args(["solve", NAME]);
    assert_solved(&profile_of(job));
}

#[test]
fn fortran_has_its_own_lines() {
    if !have("gfortran") {
        return;
    }
    let profile = profile_of(Job::new(compile_with(
        "mpifort",
        "report/calls.f90",
        &["-g"],
    )));
    let at = |mark| counts(site(&profile, "calls.f90", mark));
    assert_eq!(at("old"), ("MPI_Bcast", "smooth", 20, 480));
    assert_eq!(at("first"), ("MPI_Allreduce", "calls", 20, 480));
    assert_eq!(at("second"), ("MPI_Allreduce", "calls", 20, 160));
}

fn h5py() -> Option<PathBuf> {
    let folder = suites::conda("apps-h5py-mpich", &["mpich", "h5py=*=mpi_mpich*"])?;
    Some(folder.join("bin/python3"))
}

#[test]
fn python_has_its_own_lines() {
    let Some(python) = h5py() else { return };
    let profile = profile_of(Job::new(python).args([program_source("report/calls.py")]));
    let at = |mark| counts(site(&profile, "calls.py", mark));
    assert_eq!(at("first"), ("MPI_Allreduce_c", "solve", 20, 480));
    assert_eq!(at("second"), ("MPI_Allreduce_c", "solve", 20, 160));
}

#[test]
fn totals_agree_with_a_pmpi_tool() {
    let Some(python) = h5py() else { return };
    let (tool, folder) = (
        compile_with("mpicc", "report/tool.c", &["-shared", "-fPIC"]),
        scratch(),
    );
    let job = Job::new(python).args([&*program_source("applications/files.py"), "h5py".as_ref()]);
    let job = job.options(["-x", &format!("LD_PRELOAD={}", tool.display())]);
    let (outcome, report) = report_of(job.current_dir(&folder));
    let (stdout, profile) = (outcome.success().stdout, report.profile.unwrap());
    let mut theirs = BTreeMap::<_, [f64; 3]>::new();
    for line in stdout.lines().filter_map(|line| line.strip_prefix("tool ")) {
        let mut words = line.split(' ');
        let sums = theirs.entry(words.next().unwrap()).or_default();
        (sums.iter_mut().zip(words)).for_each(|(sum, word)| *sum += word.parse::<f64>().unwrap());
    }
    assert!(
        theirs.len() >= 4 && theirs.contains_key("MPI_File_write_at"),
        "{stdout}"
    );
    for (name, [calls, bytes, seconds]) in theirs {
        let ours = profile.functions.iter().find(|it| it.name == name);
        let ours = ours.unwrap().totals;
        assert_eq!(
            [ours.calls as f64, ours.bytes as f64],
            [calls, bytes],
            "{name}"
        );
        // The tool's clock runs around ours, for however long the rank loses its processor there.
        assert!(
            0.0 < ours.seconds && ours.seconds <= seconds,
            "{name}: {ours:?} {seconds}"
        );
    }
    // The sites are the application's, and not the tool's.
    let is_tools = |site: &Site| Path::new(&site.place.object) == tool;
    assert!(!profile.sites.iter().any(is_tools), "{:#?}", profile.sites);
}

#[test]
fn a_long_transfer_is_not_a_late_partner() {
    for transports in trunkline_tests::TRANSPORTS {
        let profile = profile_of(Job::new(calls()).args(["bulk"]).mca("btl", transports));
        let bulk = site(&profile, "calls.c", "bulk").totals;
        assert_eq!(bulk.bytes, 64 << 20);
        assert!(
            bulk.late_seconds < bulk.seconds / 2.0,
            "{transports}: {bulk:?}"
        );
    }
}

#[track_caller]
fn assert_unfinished(report: &Report) {
    let profile = report.profile.as_ref().unwrap();
    let forever = site(profile, "calls.c", "forever").totals;
    assert!(
        forever.calls == 1 && forever.late_seconds > 0.2,
        "{forever:?}"
    );
    assert!(report.status != 0 && profile.ranks[1].unfinished_seconds > 0.2);
}

#[test]
fn the_call_in_which_a_rank_dies_is_counted() {
    assert_unfinished(&report_of(Job::new(calls()).args(["kill"])).1);
    let job = Job::new(calls()).args(["hang"]).options(["--timeout", "3"]);
    assert_unfinished(&report_of(job).1);
}

#[test]
fn memory_is_bounded_however_many_threads_and_names_come_and_go() {
    let profile = profile_of(Job::new(calls()).args(["long"]).ranks(1));
    let barrier = profile.functions.iter().find(|it| it.name == "MPI_Barrier");
    assert_eq!(barrier.unwrap().totals.calls, 20_000);
    assert!(profile.communicators.len() < 300 && profile.timeline.len() <= 128);
}

#[test]
fn the_text_follows_the_output_and_keeps_names_harmless() {
    let folder = scratch();
    let job = Job::new(calls()).args(["solve", NAME]).current_dir(&folder);
    let outcome = job.options(["--report", "-", "--report", "r.txt"]).run();
    let text = fs::read_to_string(folder.path().join("r.txt")).unwrap();
    let outcome = outcome.quiet_success();
    assert_eq!(outcome.stdout, format!("ok\n{text}"));
    outcome.assert_stdout_has(&["Advice", "MPI_Recv in solve (calls.c:", r"halo\u{1b}[2J\n"]);
    assert!(
        text.lines().count() < 40 && !text.contains('\x1b'),
        "{text}"
    );
}

#[test]
fn under_srun() {
    let Some(hosts) = Hosts::new(2).filter(Hosts::start_slurm) else {
        return;
    };
    let srun = |folder: &Path, interface, arguments: &[&str]| {
        let mut srun = hosts.slurm("srun");
        srun.args([interface, "-N2", "-n2", "--kill-on-bad-exit", "--chdir"])
            .arg(folder);
        srun.env_remove("LD_LIBRARY_PATH")
            .env("TRUNKLINE_MCA_mpi_report", "r.json");
        run(srun.arg(calls()).args(arguments))
    };
    let read = |folder: &Path| -> Report {
        serde_json::from_slice(&fs::read(folder.join("r.json")).unwrap()).unwrap()
    };
    let counters = |folder: &Path| {
        let mut paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
        paths.find(|path| path.is_dir())
    };

    let folder = scratch();
    srun(folder.path(), "--mpi=pmix", &["solve", NAME]).quiet_success();
    let report = read(folder.path());
    assert_eq!((report.status, &*report.ranks[1].host), (0, "host1"));
    assert_solved(&report.profile.unwrap());
    assert_eq!(counters(folder.path()), None);

    let folder = scratch();
    srun(folder.path(), "--mpi=pmi2", &["abort"]).failure(&[]);
    assert_unfinished(&read(folder.path()));
    assert_eq!(read(folder.path()).status, 7);

    let folder = scratch();
    srun(folder.path(), "--mpi=pmi2", &["kill"]).failure(&[]);
    let mut merge = tool("mpirun");
    run(merge
        .arg("--merge-report")
        .arg(counters(folder.path()).unwrap()))
    .quiet_success();
    assert_unfinished(&read(folder.path()));
}

#[test]
fn a_folder_without_counters_is_refused() {
    let folder = scratch();
    let merge = || run(tool("mpirun").arg("--merge-report").arg(folder.path()));
    merge().failure(&["no rank has left its counters"]);
    fs::write(folder.path().join("rank-0-of-2"), [0xfe; 1 << 20]).unwrap();
    merge().failure(&["no rank has left its counters"]);
}
