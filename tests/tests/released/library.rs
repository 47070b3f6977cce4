//! The tests that compile the released library, which takes minutes. Only `cargo xtask suites`
//! runs them.

mod probes;
mod programs;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;
use trunkline_tests::{Cargo, Job, check_collectives, check_point_to_point};
use trunkline_tests::{release, root, run_within, scratch, target, write_manifest};

const DEADLINE: Duration = Duration::from_secs(900);

/// The compiler's codes for a type that it cannot infer. The probes leave generics open.
const AMBIGUOUS: [&str; 4] = ["E0282", "E0283", "E0284", "E0790"];

#[test]
fn released_binaries_run_under_todays_launcher_and_join_todays_jobs() {
    let Some(release) = release() else { return };
    let old = Cargo::in_folder("released-build");
    // As one of the release's examples, it is built on both libraries.
    let merge = include_str!("../../programs/released/merge.rs");
    fs::write(release.join("examples/rust/src/bin/merge.rs"), merge).unwrap();
    old.run(&release, &["build", "--package=trunkline-examples"]);
    programs::check_examples(&old);

    let new = Cargo::in_folder("outside-project");
    new.run(&programs::project(&release), &["build"]);
    programs::check_joining(&old, &new);
    programs::check_joining(&new, &old);
    for selection in ["", "^sm"] {
        check_merging((&old, ""), (&new, selection));
        check_merging((&new, selection), (&old, ""));
    }
}

#[test]
fn the_released_mtl_carries_todays_jobs() {
    let Some(release) = release() else { return };
    let (old, folder) = (Cargo::in_folder("released-build"), scratch());
    old.run(&release, &["build", "--package=trunkline-mtl-ofi"]);
    let plugin = folder.path().join("mca_mtl_ofi.so");
    fs::copy(old.output("debug/libmca_mtl_ofi.so"), plugin).unwrap();
    let carry = |job: Job| {
        let job = job.mca("mca_base_component_path", folder.path().to_str().unwrap());
        job.mca("pml", "cm").mca("mtl_ofi_provider_include", "tcp")
    };
    // Only today's plugin describes itself.
    let explained = carry(Job::compiled("hello.c")).options(["--explain"]).run();
    assert!(!explained.success().stderr.contains("provider:"));
    check_point_to_point(3, carry);
    check_collectives(3, carry);
}

/// Runs collectives among the jobs of two builds, each with its value of the parameter `coll`.
fn check_merging(server: (&Cargo, &str), client: (&Cargo, &str)) {
    let name = format!("merging-{}", std::process::id());
    let job = |(cargo, selection): (&Cargo, &str), role: &str| {
        let job = Job::new(cargo.output("debug/merge")).mca("coll", selection);
        job.args([role, &name])
    };
    let mut server = job(server, "serve").ranks(1).start();
    server.wait_for_line("serving");
    job(client, "ask").ranks(2).run().quiet_success();
    server.wait().quiet_success();
}

/// The published libraries of a workspace, by the names of their packages.
fn libraries(cargo: &Cargo, workspace: &Path) -> BTreeMap<String, Value> {
    let json = cargo.run(workspace, &["metadata", "--no-deps", "--format-version=1"]);
    let metadata: Value = serde_json::from_str(&json.stdout).unwrap();
    let is_library = |package: &&Value| {
        let kinds = package["targets"][0]["kind"].as_array().unwrap();
        package["publish"].is_null() && kinds.iter().any(|kind| kind == "lib" || kind == "rlib")
    };
    let packages = metadata["packages"].as_array().unwrap().iter();
    let named = |package: &Value| (package["name"].as_str().unwrap().into(), package.clone());
    packages.filter(is_library).map(named).collect()
}

/// The errors from compiling `probes` against the libraries called `names` in `workspace`.
fn failures(
    cargo: &Cargo,
    workspace: &Path,
    names: &[&String],
    probes: &BTreeSet<String>,
) -> BTreeSet<String> {
    let mut manifest = "package = { name = 'probes', edition = '2024' }\n[workspace]\n".to_owned();
    let libraries = libraries(cargo, workspace);
    for &name in names {
        let package = libraries
            .get(name)
            .unwrap_or_else(|| panic!("{name} is gone"));
        let file = Path::new(package["manifest_path"].as_str().unwrap());
        manifest += &format!(
            "[dependencies.{name}]\npath = {:?}\n",
            file.parent().unwrap()
        );
    }
    let mut source = "#![allow(warnings)]\nfn any<T>() -> T { loop {} }\n".to_owned();
    for (number, probe) in probes.iter().enumerate() {
        source += &format!("unsafe fn probe_{number}() {{ {probe} }}\n");
    }
    let project = target().join("released/probes");
    write_manifest(&project, &manifest);
    fs::write(project.join("src/lib.rs"), source).unwrap();

    let mut check = cargo.command(&project);
    let outcome = run_within(check.args(["check", "--message-format=json"]), DEADLINE);
    let parse = |line| serde_json::from_str::<Value>(line).unwrap();
    let lines: Vec<Value> = outcome.stdout.lines().map(parse).collect();
    let is_reached = lines.iter().any(|line| line["target"]["name"] == "probes");
    assert!(is_reached, "{outcome}");
    let describe = |error: &Value| {
        let probe = error["spans"][0]["text"][0]["text"]
            .as_str()
            .unwrap_or_default();
        format!("{}\n    {probe}\n", error["message"])
    };
    (lines.iter().map(|line| &line["message"]))
        .filter(|message| message["level"] == "error")
        .filter(|error| !AMBIGUOUS.iter().any(|code| error["code"]["code"] == *code))
        .map(describe)
        .collect()
}

#[test]
fn released_public_items_are_all_still_there() {
    let Some(release) = release() else { return };
    let cargo = Cargo::in_folder("released-api");
    let released = libraries(&cargo, &release);
    let names: Vec<_> = released.keys().collect();

    let mut document = cargo.command(&release);
    document.args(["doc", "--no-deps", "--lib"]);
    document.args(names.iter().map(|name| format!("--package={name}")));
    // The JSON format is not stable yet.
    document.env("RUSTC_BOOTSTRAP", "1");
    document.env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json");
    run_within(&mut document, DEADLINE).success();
    let read = |package: &Value| {
        let name = package["targets"][0]["name"].as_str().unwrap();
        let json = fs::read(cargo.output(&format!("doc/{name}.json"))).unwrap();
        serde_json::from_slice(&json).unwrap()
    };
    let mut probes = probes::probes(&Vec::from_iter(released.values().map(read)));
    assert!(
        probes.contains("trunkline::Communicator::barrier(any());"),
        "rustdoc's format has changed; adapt probes.rs"
    );
    println!("{} probes of {} crates", probes.len(), names.len());

    // This one must fail, which shows that the compiler has got as far as methods.
    probes.insert("trunkline::Communicator::never_released();".to_owned());
    let failures = failures(&Cargo::in_folder("released-check"), root(), &names, &probes);
    let (control, broken): (Vec<_>, Vec<_>) =
        (failures.into_iter()).partition(|failure| failure.contains("never_released"));
    assert!(
        broken.is_empty(),
        "released items have broken:\n{}",
        broken.concat()
    );
    assert_eq!(control.len(), 1);
}
