//! The PML cm over libfabric.

mod provider;
mod real_providers;
mod shimmed_providers;

use provider::Provider;
use trunkline_tests::{
    Job, Plugin, check_collectives, check_imb_program, check_point_to_point, compile, run, tool,
};

fn over_cm(job: Job) -> Job {
    Provider::named("tcp").carry(job.mca("mtl", "ofi"))
}

trunkline_tests::tests! {
    point_to_point: check_point_to_point(3, over_cm);
    collectives: check_collectives(3, over_cm);
    imb: check_imb_program("IMB-MPI1", "12:18", over_cm);
}

fn brittle() -> Plugin {
    let plugin = Plugin::in_c("brittle", "tests/programs/plugins/brittle.c");
    let file = plugin.file();
    std::fs::rename(&file, file.with_file_name("mca_mtl_brittle.so")).unwrap();
    plugin
}

#[test]
fn a_failed_message_fails_alone_and_a_lost_module_fails_everything() {
    let plugin = brittle();
    let job = Job::compiled("p2p/brittle").ranks(1).mca("pml", "cm");
    let job = (job.mca("mtl", "brittle")).mca("mca_base_component_path", plugin.path());
    assert_eq!(job.run().success().stdout, "ok\n");
}

#[test]
fn the_component_and_its_parameter_are_listed() {
    let listing = run(tool("trunkline-info").args(["--param", "mtl"])).quiet_success();
    listing.assert_stdout_has(&["mtl ofi (", "mtl_ofi_provider_include"]);
}

#[test]
fn an_unknown_provider_is_an_error() {
    let job = Job::compiled("hello.c").mca("pml", "cm");
    job.mca("mtl_ofi_provider_include", "nonesuch")
        .assert_fails(&["mtl_ofi_provider_include", "tcp"]);
}

#[test]
fn an_unknown_domain_or_tag_mode_is_an_error() {
    let job = || over_cm(Job::compiled("hello.c"));
    (job().mca("mtl_ofi_domain_include", "nonesuch")).assert_fails(&["is nonesuch", "\"lo\""]);
    (job().mca("mtl_ofi_tag_mode", "nonesuch")).assert_fails(&["is nonesuch", "ofi_tag_full"]);
}

#[test]
fn the_kit_finds_an_mtl_that_matches_nothing() {
    let plugin = brittle();
    let file = plugin.file().with_file_name("mca_mtl_brittle.so");
    let outcome = run(tool("trunkline-info").arg("--check-plugin").arg(file));
    outcome.failure(&["FAILED   sizes", "completed as failed"]);
}

#[test]
fn ranks_that_disagree_on_the_pml_get_an_error() {
    let hello = compile("hello.c");
    let job = Job::new(&hello)
        .ranks(1)
        .mca("mtl_ofi_provider_include", "tcp");
    let job = job
        .args([":", "-n", "1", "env", "TRUNKLINE_MCA_pml=cm"])
        .args([&hello]);
    job.assert_fails(&["PML cm", "PML ob1"]);
}

#[test]
fn libfabric_is_not_loaded_unasked() {
    let outcome = Job::compiled("hello.c")
        .env("LD_DEBUG", "files")
        .run()
        .success();
    assert!(outcome.stderr.contains("mca_mtl_ofi.so") && !outcome.stderr.contains("libfabric"));
}
