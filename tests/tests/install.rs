//! A prefix works wherever it is put, and holds exactly the transports whose files it has.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{
    Job, Repository, TRANSPORTS, compile, compile_under, copy_prefix, have, prefix, program_source,
    root, run, scratch, suites, tool, xtask,
};

const THREE_RANKS: [&str; 3] = [
    "0 of 3 on Trunkline",
    "1 of 3 on Trunkline",
    "2 of 3 on Trunkline",
];

/// Compiles a program with `prefix`'s wrapper, and checks that it loads `prefix`'s library.
fn build_hello(prefix: &Path) -> PathBuf {
    let program = compile_under(prefix, "hello.c");
    let loaded = run(Command::new("ldd")
        .arg(&program)
        .env_remove("LD_LIBRARY_PATH"));
    let in_wheel = Some(prefix.join("libexec/trunkline-wheel")).filter(|it| it.exists());
    let library = (in_wheel.as_deref().unwrap_or(prefix)).join("lib/libmpi.so.12");
    loaded.assert_stdout_has(&[library.to_str().unwrap()]);
    program
}

fn assert_works(prefix: &Path) {
    let program = build_hello(prefix);
    for btl in TRANSPORTS {
        Job::under(prefix, &program)
            .ranks(3)
            .mca("btl", btl)
            .assert_prints_lines(&THREE_RANKS);
    }
}

#[test]
fn a_prefix_works_after_moving_to_a_name_with_spaces() {
    let folder = scratch();
    let moved = folder.path().join("my tools, it's $here");
    copy_prefix(&moved);
    assert_works(&moved);

    let listing = run(&mut Command::new(moved.join("bin/trunkline-info"))).success();
    let plugin = moved.join("lib/trunkline/mca_btl_sm.so");
    listing.assert_stdout_has(&[plugin.to_str().unwrap()]);

    let shown = run(Command::new(moved.join("bin/mpicc")).args(["-show", "hello.c"])).success();
    fs::copy(program_source("hello.c"), folder.path().join("hello.c")).unwrap();
    run(Command::new("sh")
        .current_dir(&folder)
        .arg("-c")
        .arg(shown.stdout))
    .quiet_success();
    run(&mut Command::new(folder.path().join("a.out"))).quiet_success();
}

#[test]
fn removing_a_plugin_removes_its_transport() {
    let folder = scratch();
    let copy = folder.path().join("prefix");
    copy_prefix(&copy);
    let program = build_hello(&copy);
    let job = || Job::under(&copy, &program).ranks(3);

    fs::remove_file(copy.join("lib/trunkline/mca_btl_sm.so")).unwrap();
    job()
        .mca("btl", "self,sm")
        .assert_fails(&["self,sm", "the command line"]);
    job().assert_prints_lines(&THREE_RANKS);

    fs::remove_file(copy.join("lib/trunkline/mca_btl_tcp.so")).unwrap();
    job().mca("btl", "^sctp,openib").assert_fails(&["no route"]);
}

#[test]
fn a_program_started_without_mpirun_is_a_job_of_one() {
    let outcome = run(&mut Command::new(compile("hello.c"))).quiet_success();
    assert_eq!(outcome.stdout, "0 of 1 on Trunkline\n");
}

#[test]
fn the_tarball_works_wherever_it_is_unpacked() {
    let folder = scratch();
    let mut dist = xtask();
    dist.args(["dist", "--prefix"]).arg(prefix());
    let tarball = run(dist.arg("--output").arg(folder.path()))
        .success()
        .stdout;

    let unpacked = folder.path().join("unpacked");
    fs::create_dir(&unpacked).unwrap();
    let mut tar = Command::new("tar");
    run(tar
        .current_dir(&unpacked)
        .args(["--strip-components=1", "-xf", tarball.trim()]))
    .success();
    assert_works(&unpacked);
}

#[test]
fn pip_installs_a_prefix_that_mpi4py_finds() {
    let folder = scratch();
    let repository = Repository::at(folder.path().join("trunkline"));
    let Some(repository) = repository.filter(|_| have("python3")) else {
        return;
    };
    let environment = folder.path().join("venv");
    suites::download(
        Command::new("python3")
            .args(["-m", "venv"])
            .arg(&environment),
    );
    let mut pip = Command::new(environment.join("bin/pip"));
    pip.env("TRUNKLINE_WHEEL_PREFIX", prefix()).args([
        "install",
        "--no-cache-dir",
        "mpi4py==4.1.2",
    ]);
    suites::download(pip.arg(format!("git+{}", repository.url())));
    drop(repository);
    assert_works(&environment);

    let script = "from mpi4py import MPI; world = MPI.COMM_WORLD; \
                  print(world.rank, 'of', world.allreduce(1), 'on', MPI.Get_library_version()[:9])";
    let job = |program: &Path| Job::under(&environment, program).current_dir(&folder);
    let python = || job(&environment.join("bin/python")).args(["-c", script]);
    let assert_greets = |job: Job| job.ranks(3).assert_prints_lines(&THREE_RANKS);
    assert_greets(python());
    let mut alone = Command::new(environment.join("bin/python"));
    let alone = run(alone.args(["-c", script]).env_remove("LD_LIBRARY_PATH"));
    assert_eq!(alone.quiet_success().stdout, "0 of 1 on Trunkline\n");
    fs::create_dir(environment.join("etc")).unwrap();
    let parameters = environment.join("etc/mca-params.toml");
    fs::write(&parameters, "btl = 'pigeon'").unwrap();
    python().assert_fails(&["pigeon"]);
    fs::remove_file(parameters).unwrap();

    let Some(hosts) = Hosts::unconnected(1) else {
        return;
    };
    let source = folder.path().join("app.c");
    fs::copy(program_source("hello.c"), source).unwrap();
    // This host sees neither the packed prefix nor the checkout.
    for gone in [prefix(), root()] {
        let mut mount = hosts[0].command("mount");
        run(mount
            .current_dir("/")
            .args(["-t", "tmpfs", "none"])
            .arg(gone))
        .success();
    }
    let mut mpicc = hosts[0].command(environment.join("bin/mpicc"));
    run(mpicc.current_dir(&folder).arg("app.c")).quiet_success();
    assert_greets(job(Path::new("./a.out")).on(&hosts[0]));
    assert_greets(python().on(&hosts[0]));
}

#[test]
fn pip_changes_no_file_of_a_conda_environment() {
    let folder = scratch();
    let environment = folder.path().join("conda");
    if !have("micromamba") {
        return;
    }
    suites::create_conda(&environment, &["mpich=5", "mpi4py", "pip"]);
    let files = || {
        let mut find = Command::new("find");
        find.arg(&environment).args(["!", "-type", "d"]);
        find.args(["!", "-name", "*.pyc", "-printf", "%p %i %s %l\\n"]);
        let listing = run(&mut find).success().stdout;
        listing.lines().map(String::from).collect::<HashSet<_>>()
    };
    let before = files();
    let mut pip = Command::new(environment.join("bin/pip"));
    pip.env("TRUNKLINE_WHEEL_PREFIX", prefix());
    suites::download(pip.args(["install", "--no-cache-dir"]).arg(root()));
    let changed: Vec<_> = before.difference(&files()).cloned().collect();
    assert!(changed.is_empty(), "{changed:?}");

    let script = "from mpi4py import MPI; MPI.COMM_WORLD.rank or \
                  print(MPI.COMM_WORLD.size, MPI.Get_library_version().split()[0])";
    for (launcher, library) in [("mpirun", "MPICH"), ("trunkline-mpirun", "Trunkline")] {
        let mut mpirun = Command::new(environment.join("bin").join(launcher));
        mpirun.args(["-n", "2"]).arg(environment.join("bin/python"));
        let outcome = run(mpirun.args(["-c", script])).success();
        assert_eq!(outcome.stdout, format!("2 {library}\n"));
    }
}

#[test]
fn every_tool_has_help_a_man_page_and_completions() {
    for entry in fs::read_dir(prefix().join("bin")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let help = run(tool(&name).arg("--help")).quiet_success();
        help.assert_stdout_has(&["Usage:"]);
        let page = fs::read_to_string(prefix().join(format!("share/man/man1/{name}.1"))).unwrap();
        assert!(page.contains(".SH OPTIONS"), "{page}");
        let completions = prefix().join(format!("share/bash-completion/completions/{name}.bash"));
        run(Command::new("bash").arg("-n").arg(completions)).quiet_success();
    }
}
