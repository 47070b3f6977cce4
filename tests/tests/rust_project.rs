//! A Rust project that has nothing of Trunkline but its git URL.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use trunkline_tests::{Cargo, Job, Plugin, Repository, program_source, root, run, scratch};

/// The program with which the manual begins.
fn first_sample() -> String {
    let page = fs::read_to_string(root().join("docs/rust.md")).unwrap();
    let (_, rest) = page.split_once("```rust\n").unwrap();
    rest.split_once("```").unwrap().0.to_owned()
}

/// Removes the sources that cargo fetched, given the messages of a build.
fn remove_cargos_copy(messages: &str) {
    let parse = |line| serde_json::from_str::<serde_json::Value>(line).unwrap();
    let mut messages = messages.lines().map(parse);
    let ours = messages.find(|message| message["target"]["name"] == "trunkline");
    let manifest = PathBuf::from(ours.unwrap()["manifest_path"].as_str().unwrap());
    // It is git/checkouts/REPOSITORY/COMMIT/mpi/Cargo.toml, and the history is git/db/REPOSITORY.
    let copies = manifest.ancestors().nth(3).unwrap();
    let checkouts = copies.parent().unwrap();
    assert!(checkouts.ends_with("git/checkouts"), "{manifest:?}");
    let history = checkouts.with_file_name("db");
    fs::remove_dir_all(history.join(copies.file_name().unwrap())).unwrap();
    fs::remove_dir_all(copies).unwrap();
}

#[test]
fn it_builds_tests_and_runs_without_a_prefix() {
    let cargo = Cargo::in_folder("outside-project");
    let Some(repository) = Repository::at(cargo.output("trunkline")) else {
        return;
    };
    let (folder, url) = (scratch(), repository.url());
    let (project, tools) = (folder.path().join("app"), folder.path().join("tools"));
    cargo.run(folder.path(), &["new", "--vcs", "none", "app"]);
    let source = program_source("outside/main.rs");
    fs::copy(source, project.join("src/main.rs")).unwrap();
    fs::create_dir(project.join("src/bin")).unwrap();
    fs::write(project.join("src/bin/manual.rs"), first_sample()).unwrap();
    // The workspace's versions are downloaded already.
    fs::copy(root().join("Cargo.lock"), project.join("Cargo.lock")).unwrap();

    cargo.run(&project, &["add", "trunkline", "--git", &url]);
    let built = cargo.run(&project, &["build", "--message-format=json"]);
    // Without the commit, cargo would take the crates that it has built from an earlier one.
    let commit = format!("--rev={}", repository.commit());
    let install = ["install", "--git", &url, &commit, "trunkline-mpirun"];
    let cheaply = ["--debug", "--locked", "--root", "../tools"];
    // Without the workspace's optimised packages, the project's builds of them serve.
    let plainly = [
        "--config=profile.dev.package.curve25519-dalek.opt-level=0",
        "--config=profile.dev.package.snow.opt-level=0",
    ];
    cargo.run(&project, &[&install[..], &cheaply, &plainly].concat());
    drop(repository);
    let tested = cargo.run(&project, &["test"]);
    tested.assert_stdout_has(&["1 passed"]);

    let app = project.join("app");
    fs::copy(cargo.output("debug/app"), &app).unwrap();
    remove_cargos_copy(&built.stdout);
    let libraries = run(Command::new("ldd").arg(&app)).success();
    assert!(!libraries.stdout.contains("libmpi"), "{libraries}");

    let sample = Job::under(&tools, cargo.output("debug/manual"));
    let outcome = sample.run().quiet_success();
    let heard = ["rank 0 heard from 1", "rank 1 heard from 0"];
    assert_eq!(outcome.sorted_lines(), heard);

    let plugin = Plugin::in_c("pipe", "examples/plugins/pipe/pipe.c");
    let plugins = plugin.path().to_str().unwrap();
    let from_file = ["btl", "self,pipe", "mca_base_component_path", plugins];
    for (parameters, transport) in [
        (&[][..], "sm"),
        (&["btl", "self,tcp"], "tcp"),
        (&from_file, "pipe"),
    ] {
        let job = Job::under(&tools, &app).current_dir(&project);
        let outcome = job.ranks(3).args(parameters).run().quiet_success();
        let line = |rank| format!("{rank} heard {} over {transport}", (rank + 2) % 3);
        assert_eq!(outcome.sorted_lines(), [0, 1, 2].map(line));
    }
}
