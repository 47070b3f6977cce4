//! The PML cm over libfabric's tcp provider.

use std::time::Duration;

use trunkline_tests::{
    Job, Plugin, check_collectives, check_imb_program, check_point_to_point, compile, run, tool,
};

fn over_cm(job: Job) -> Job {
    job.mca("pml", "cm")
        .mca("mtl", "ofi")
        .mca("mtl_ofi_provider_include", "tcp")
        .deadline(Duration::from_secs(240))
}

trunkline_tests::tests! {
    point_to_point: check_point_to_point(3, over_cm);
    collectives: check_collectives(3, over_cm);
    imb: check_imb_program("IMB-MPI1", "12:18", over_cm);
}

#[test]
fn a_failed_message_fails_alone_and_a_lost_module_fails_everything() {
    let plugin = Plugin::in_c("brittle", "tests/programs/plugins/brittle.c");
    let file = plugin.file();
    std::fs::rename(&file, file.with_file_name("mca_mtl_brittle.so")).unwrap();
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
