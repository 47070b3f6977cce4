//! Programs that were built for another MPI load Trunkline, and other programs are unharmed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Job, Outcome, have, prefix, program_source, run, scratch, suites, tool};

const GREETINGS: [&str; 2] = ["0 of 2 on Trunkline", "1 of 2 on Trunkline"];

/// A compiler that writes `output`, and gives it an RPATH as conda's and Spack's do.
fn compiler(source: &str, output: &Path, libraries: &Path) -> Command {
    let mut cc = Command::new("cc");
    cc.arg(program_source(source));
    cc.arg("-o").arg(output).arg("-L").arg(libraries);
    cc.arg("-Wl,--disable-new-dtags,-rpath").arg(libraries);
    cc
}

/// `hello.c`, as built for another MPI.
fn hello(mpi: &Path, folder: &TempDir, flags: &[&str]) -> PathBuf {
    let program = folder.path().join("hello");
    let mut cc = compiler("hello.c", &program, &mpi.join("lib"));
    run(cc
        .arg("-I")
        .arg(mpi.join("include"))
        .arg("-lmpi")
        .args(flags))
    .success();
    program
}

fn both_mpis() -> impl Iterator<Item = PathBuf> {
    suites::mpich().into_iter().chain(suites::open_mpi())
}

#[track_caller]
fn assert_greets(outcome: Outcome) {
    outcome.quiet_success().assert_lines(&GREETINGS);
}

#[test]
fn trunkline_wins_over_an_rpath_and_behind_a_script() {
    for mpi in both_mpis() {
        let folder = scratch();
        let program = hello(&mpi, &folder, &[]);
        assert_greets(Job::new(&program).run());
        let script = r#"export LD_LIBRARY_PATH="$1/lib"; "$0"; true"#;
        let job = Job::new("sh").args(["-c", script]);
        assert_greets(job.args([&program, &mpi]).run());
    }
}

#[test]
fn trunkline_wins_when_the_library_is_opened_late() {
    for (mpi, soname) in both_mpis().zip(["libmpi.so.12", "libmpi.so.40"]) {
        let folder = scratch();
        let (program, lib) = (folder.path().join("late"), mpi.join("lib"));
        run(compiler("redirect/late.c", &program, &lib).arg("-ldl")).success();
        let bundled = soname.replace("libmpi", "libmpi-0123abcd") + ".1.2";
        let by_path = lib.join("libmpi.so");
        for name in [soname, "libmpi.so", &bundled, by_path.to_str().unwrap()] {
            let outcome = Job::new(&program).ranks(1).args([name]).run();
            let loaded = outcome.quiet_success().stdout;
            let ours = prefix().join("lib").join(soname).canonicalize().unwrap();
            assert_eq!(Path::new(loaded.trim()), ours, "for {name}");
        }
    }
}

#[test]
fn one_option_leaves_a_program_on_its_own_library() {
    let Some(mpich) = suites::mpich() else { return };
    let folder = scratch();
    let job = Job::new(hello(&mpich, &folder, &[])).options(["--no-redirect"]);
    let outcome = job.env("UCX_TLS", "self,sm").run().success();
    outcome.assert_lines(&["0 of 2 on MPICH Ver", "1 of 2 on MPICH Ver"]);
    outcome.assert_stderr_has(&["--no-redirect"]);
}

#[test]
fn mpirun_says_once_that_ranks_run_on_another_library() {
    for mpi in both_mpis() {
        let folder = scratch();
        let job = Job::new("env").args(["-u", "LD_AUDIT"]);
        let job = job.env("UCX_TLS", "self,sm").env("OMPI_MCA_btl", "self");
        let outcome = job.args([hello(&mpi, &folder, &[])]).run();
        let notices: Vec<_> = (outcome.stderr.lines())
            .filter(|line| line.contains("and not on Trunkline"))
            .collect();
        let library = mpi.canonicalize().unwrap().join("lib/libmpi.so");
        assert!(
            matches!(notices[..], [only] if only.contains(library.to_str().unwrap())),
            "{outcome}"
        );
    }
}

#[test]
fn mpirun_says_that_a_program_never_joined() {
    let folder = scratch();
    let (source, program) = (folder.path().join("serial.c"), folder.path().join("serial"));
    fs::write(
        &source,
        "int MPI_Init(void) { return 0; } int main(void) { return MPI_Init(); }",
    )
    .unwrap();
    run(Command::new("cc").arg(source).arg("-o").arg(&program)).success();
    let outcome = Job::new(program).run().success();
    let notices = outcome.stderr.matches("ended without joining the job");
    assert_eq!(notices.count(), 1, "{outcome}");
    Job::new("true").run().quiet_success();
}

#[test]
fn the_tools_of_other_mpis_still_work() {
    let (Some(mpich), Some(open_mpi)) = (suites::mpich(), suites::open_mpi()) else {
        return;
    };
    for (program, option, phrase) in [
        (mpich.join("bin/mpichversion"), "--version", "MPICH Version"),
        (open_mpi.join("bin/ompi_info"), "--parsable", "ompi:version"),
        (open_mpi.join("bin/mpicc"), "--showme:link", "-lmpi"),
    ] {
        let outcome = Job::new(program).ranks(1).args([option]).run().success();
        outcome.assert_stdout_has(&[phrase]);
        assert!(!outcome.stderr.contains("not on Trunkline"), "{outcome}");
    }
}

/// Builds `library.c` as `folder/libmpi.so.12`.
fn build_library(folder: &Path, name: &str, bytes: usize, flags: &[String]) {
    fs::create_dir_all(folder).unwrap();
    let mut cc = compiler("redirect/library.c", &folder.join("libmpi.so.12"), folder);
    cc.args(["-shared", "-fPIC", "-Wl,-soname,libmpi.so.12"]);
    cc.args([format!("-DNAME={name:?}"), format!("-DBYTES={bytes}")]);
    run(cc.args(flags)).success();
}

/// What `caller.c` prints with the audit library, if the library that it was linked to and the
/// one that stands for Trunkline's have `bytes` of static TLS.
fn call(bytes: usize, flags: &[String]) -> String {
    let folder = scratch();
    let [ours, theirs, program] = ["lib", "theirs", "caller"].map(|it| folder.path().join(it));
    build_library(&ours, "ours", bytes, flags);
    build_library(&theirs, "theirs", bytes, flags);
    let auditor = ours.join("trunkline/redirect.so");
    fs::create_dir(ours.join("trunkline")).unwrap();
    fs::copy(prefix().join("lib/trunkline/redirect.so"), &auditor).unwrap();
    let mut cc = compiler("redirect/caller.c", &program, &theirs);
    run(cc.args(["-l:libmpi.so.12", "-ldl"]).args(flags)).success();
    let mut caller = Command::new(program);
    let outcome = run(caller.arg("two words").env("LD_AUDIT", auditor));
    outcome.quiet_success().stdout
}

#[test]
fn calls_stay_direct_and_any_amount_of_static_tls_fits() {
    for bytes in [8, 1500, 1 << 20] {
        assert_eq!(call(bytes, &[]), "ours, called directly, with two words\n");
    }
}

#[test]
fn large_static_tls_fits_in_shells_and_under_valgrind() {
    let folder = scratch();
    build_library(folder.path(), "large", 20_000, &[]);
    let library = folder.path().join("allocator.so");
    fs::rename(folder.path().join("libmpi.so.12"), &library).unwrap();
    let script =
        r#"LD_PRELOAD=$0 "$@" bash -c 'bash -c "echo a b; printenv GLIBC_TUNABLES"; true'"#;
    let job = || {
        Job::new("sh")
            .ranks(1)
            .args(["-c", script])
            .args([&library])
    };
    job().assert_prints("a b\n");
    if have("valgrind") {
        job()
            .args(["valgrind", "--quiet", "--tool=none"])
            .assert_prints("a b\n");
    }
}

#[test]
fn libraries_that_the_machine_lacks_are_supplied() {
    let folder = scratch();
    let program = folder.path().join("late");
    run(compiler("redirect/late.c", &program, folder.path()).arg("-ldl")).success();
    let job = Job::new(program).args(["libopen-pal.so.80", "libmpi.so", "libmpi.so.2"]);
    let outcome = job.ranks(1).run().quiet_success();
    let lines: Vec<_> = outcome.stdout.lines().collect();
    let is_ours = |path| Path::new(path).starts_with(prefix().canonicalize().unwrap());
    assert!(
        matches!(lines[..], [pal, mpi, "none"] if pal != "none" && is_ours(mpi)),
        "{outcome}"
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_same_holds_under_an_old_glibc() {
    let Some(glibc) = suites::conda("glibc-2.17", &["sysroot_linux-64=2.17"]) else {
        return;
    };
    let sysroot = glibc.join("x86_64-conda-linux-gnu/sysroot");
    let sysroot = sysroot.display();
    for binding in ["lazy", "now"] {
        let flags = [
            format!("--sysroot={sysroot}"),
            format!("-B{sysroot}/usr/lib64"),
            format!("-L{sysroot}/usr/lib64"),
            format!("-Wl,-rpath,{sysroot}/lib64,-z,relro,-z,{binding}"),
            format!("-Wl,--dynamic-linker={sysroot}/lib64/ld-linux-x86-64.so.2"),
        ];
        assert_eq!(call(8, &flags), "ours, called directly, with two words\n");
        // This loader cannot reserve more, so the program goes without the audit library.
        let large = call(1 << 20, &flags);
        assert_eq!(large, "theirs, called directly, with two words\n");
    }
}

#[test]
fn under_sanitizers() {
    let Some(mpich) = suites::mpich() else { return };
    for sanitizer in ["address,undefined", "leak", "thread"] {
        let folder = scratch();
        let program = hello(&mpich, &folder, &[&format!("-fsanitize={sanitizer}")]);
        assert_greets(Job::new(program).run());
    }
}

#[test]
fn under_valgrind_and_gdb() {
    let Some(mpich) = suites::mpich().filter(|_| have("valgrind") && have("gdb")) else {
        return;
    };
    let folder = scratch();
    let program = hello(&mpich, &folder, &[]);
    let valgrind = Job::new("valgrind").args(["--quiet", "--error-exitcode=9"]);
    assert_greets(valgrind.args([&program]).run());

    let commands = ["break MPI_Finalize", "run", "backtrace", "continue"];
    let gdb = Job::new("gdb").args(commands.iter().flat_map(|it| ["-ex", it]));
    let outcome = gdb.args(["-batch"]).args([&program]).run().success();
    let frame = format!("from {}", prefix().canonicalize().unwrap().display());
    outcome.assert_stdout_has(&[GREETINGS[0], GREETINGS[1], &frame]);
}

#[test]
fn on_other_hosts_and_under_srun() {
    let Some(hosts) = Hosts::new(2).filter(Hosts::start_slurm) else {
        return;
    };
    for mpi in both_mpis() {
        let folder = scratch();
        let program = hello(&mpi, &folder, &[]);
        assert_greets(Job::new(&program).across(&hosts).run());

        let mut srun = hosts.slurm("srun");
        srun.args(["--mpi=pmi2", "-N2", "-n2"]);
        assert_greets(run(srun
            .arg(prefix().join("bin/trunkline-run"))
            .arg(&program)));
    }
}

#[test]
fn the_module_file_serves_another_launcher() {
    let Some(mpich) = suites::mpich().filter(|_| have("modulecmd")) else {
        return;
    };
    let folder = scratch();
    let script = r#"eval "$(modulecmd sh load trunkline)" && "$0" -n 2 "$1""#;
    let mut shell = Command::new("sh");
    shell.env("MODULEPATH", prefix().join("share/modulefiles"));
    shell.args(["-c", script]).arg(mpich.join("bin/mpiexec"));
    assert_greets(run(shell.arg(hello(&mpich, &folder, &[]))));
}

#[test]
fn trunkline_run_fails_as_a_shell_does() {
    let outcome = run(tool("trunkline-run").arg("no such program"));
    let status = outcome.failure(&["no such program"]).status;
    assert_eq!(status.code(), Some(127));
}
