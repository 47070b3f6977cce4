//! The stock mpi4py wheel under its own test suite: a part of it, or all under `cargo xtask suites`.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use trunkline_tests::{Job, Outcome, run, scratch, suites};

const VERSION: &str = "4.1.2";

/// The modules that take little time.
const QUICK: &str = "test_(attributes|cco_obj|comm|comm_inter|comm_topo|errhandler|errorcode|\
    exceptions|file|grequest|group|info|mpiabi|op|p2p_obj_matched|request|session|status|threads|\
    ulfm|win)\\.py";

fn whole() -> bool {
    env::var_os("TRUNKLINE_WHOLE_SUITES").is_some()
}

/// An interpreter that has the wheel, and the source release, which alone has the tests.
fn install() -> Option<(PathBuf, PathBuf)> {
    let release = format!("mpi4py=={VERSION}");
    let environment = suites::python("mpi4py", &[&release, "numpy", "cffi", "setuptools"])?;
    let sources = suites::install("mpi4py-sources", "tar", &[&release], |folder| {
        fs::create_dir_all(folder).unwrap();
        let mut pip = Command::new(environment.join("bin/pip"));
        pip.args(["download", "--no-deps", "--no-binary", "mpi4py", &release]);
        suites::download(pip.current_dir(folder));
        let mut tar = Command::new("tar");
        tar.args(["--strip-components=1", "-xf"]);
        run(tar
            .arg(format!("mpi4py-{VERSION}.tar.gz"))
            .current_dir(folder))
        .success();
    })?;
    Some((environment.join("bin/python"), sources))
}

/// Prints the counts of the rank that did worst, and returns the share of the tests that ran.
fn judge(title: &str, outcome: Outcome) -> f64 {
    let most = |lines: &[&str], label: &str| {
        let summaries = (outcome.stderr.lines())
            .filter(|line| lines.iter().any(|start| line.starts_with(start)));
        let numbers = summaries.filter_map(|line| {
            let mut after = line.split_once(label)?.1.split([' ', ',', ')']);
            after.next()?.parse::<u32>().ok()
        });
        numbers.max().unwrap_or(0)
    };
    let total = most(&["Ran "], "Ran ");
    let skipped = most(&["OK (", "FAILED ("], "skipped=");
    let failed = most(&["FAILED ("], "failures=") + most(&["FAILED ("], "errors=");
    let ran = total.saturating_sub(skipped);
    let share = f64::from(ran) / f64::from(total);
    println!(
        "{title}: {ran} run ({:.1}%), {skipped} skipped, {failed} failed, in {:.0?}",
        share * 100.0,
        outcome.elapsed
    );
    assert!(ran > 0 && failed == 0, "{outcome}");
    outcome.success();
    share
}

/// mpi4py's name for an ABI, and its library.
type Abi = (&'static str, &'static str);
const MPICH: Abi = ("mpich", "libmpi.so.12");
const OPEN_MPI: Abi = ("openmpi", "libmpi.so.40");

fn suite_passes(ranks: usize, transport: &str, (abi, library): Abi) {
    let Some((python, sources)) = install() else {
        return;
    };
    let (modules, minutes) = if whole() { (".", 60) } else { (QUICK, 5) };
    let folder = scratch();
    let job = || Job::new(&python).env("MPI4PY_LIBMPI", library);
    let script = "from mpi4py import MPI; print(MPI.__file__, MPI.Get_library_version())";
    let loaded = job().ranks(1).args(["-c", script]).run().quiet_success();
    let has = |phrase: &str| loaded.stdout.contains(phrase);
    assert!(has(&format!("MPI.{abi}.")) && has("Trunkline"), "{loaded}");

    let job = job()
        .ranks(ranks)
        .mca("btl", format!("self,{transport}"))
        .current_dir(&folder)
        .deadline(Duration::from_secs(60 * minutes))
        .args([sources.join("test/main.py")])
        .args(["--no-builddir", "-i", modules]);
    let title = format!("mpi4py on {library}, -n {ranks} over {transport}");
    let share = judge(&title, job.run());
    assert!(!whole() || share >= 0.9, "too many tests were skipped");
}

trunkline_tests::tests! {
    one_rank: suite_passes(1, "sm", MPICH);
    two_ranks_over_sm: suite_passes(2, "sm", MPICH);
    three_ranks_over_sm: suite_passes(3, "sm", MPICH);
    two_ranks_over_tcp: suite_passes(2, "tcp", MPICH);
    open_mpis_abi_over_sm: suite_passes(2, "sm", OPEN_MPI);
    open_mpis_abi_over_tcp: suite_passes(3, "tcp", OPEN_MPI);
}

#[test]
fn futures() {
    let Some((python, sources)) = install() else {
        return;
    };
    let tests = sources.join("demo/futures/test_futures.py");
    let job = || Job::foreign(&python).deadline(Duration::from_secs(600));
    let part = (!whole()).then_some("ProcessPoolExecutorTest");
    let shared = job().ranks(3).args(["-m", "mpi4py.futures"]);
    judge(
        "mpi4py.futures on the job's ranks",
        shared.args([&tests]).args(part).run(),
    );
    if whole() {
        judge(
            "mpi4py.futures on spawned workers",
            job().ranks(1).args([&tests]).run(),
        );
    }
}
