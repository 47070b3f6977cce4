//! The PML cm over libfabric's tcp provider.

use std::time::Duration;

use trunkline_tests::{
    Job, Plugin, assert_imb_completed, check_collectives, check_point_to_point, compile, run,
    suites, tool,
};

fn over_cm(job: Job) -> Job {
    job.mca("pml", "cm")
        .mca("mtl", "ofi")
        .mca("mtl_ofi_provider_include", "tcp")
        .deadline(Duration::from_secs(240))
}

#[test]
fn point_to_point() {
    check_point_to_point(3, over_cm);
}

#[test]
fn collectives() {
    check_collectives(3, over_cm);
}

#[test]
fn a_failed_message_fails_alone_and_a_lost_module_fails_everything() {
    let plugin = Plugin::in_c("brittle", "tests/programs/plugins/brittle.c");
    let file = plugin.file();
    std::fs::rename(&file, file.with_file_name("mca_mtl_brittle.so")).unwrap();
    let job = Job::new(compile("p2p/brittle")).ranks(1).mca("pml", "cm");
    let job = (job.mca("mtl", "brittle")).mca("mca_base_component_path", plugin.path());
    assert_eq!(job.run().success().stdout, "ok\n");
}

#[test]
fn imb() {
    let Some(intel) = suites::intel() else { return };
    let job = over_cm(Job::foreign(intel.join("bin/IMB-MPI1")));
    assert_imb_completed(job.args(["-iter", "2", "-msglog", "12:18"]).run());
}

#[test]
fn the_component_and_its_parameter_are_listed() {
    let listing = run(tool("trunkline-info").args(["--param", "mtl"])).quiet_success();
    for phrase in ["mtl ofi (", "mtl_ofi_provider_include"] {
        assert!(listing.stdout.contains(phrase), "{listing}");
    }
}

#[test]
fn an_unknown_provider_is_an_error() {
    let job = Job::new(compile("hello.c")).mca("pml", "cm");
    job.mca("mtl_ofi_provider_include", "nonesuch")
        .run()
        .failure(&["mtl_ofi_provider_include", "tcp"]);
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
    job.run().failure(&["PML cm", "PML ob1"]);
}

#[test]
fn libfabric_is_not_loaded_unasked() {
    let outcome = Job::new(compile("hello.c"))
        .env("LD_DEBUG", "files")
        .run()
        .success();
    assert!(outcome.stderr.contains("mca_mtl_ofi.so") && !outcome.stderr.contains("libfabric"));
}
