//! The PML cm over libfabric's tcp provider.

use trunkline_tests::{Job, compile};

fn over_cm(program: &str) -> Job {
    Job::new(compile(program))
        .mca("pml", "cm")
        .mca("mtl", "ofi")
        .mca("mtl_ofi_provider_include", "tcp")
}

#[test]
fn point_to_point_programs_pass() {
    for name in ["sizes", "modes", "communicators", "threads"] {
        over_cm(&format!("p2p/{name}.c"))
            .ranks(3)
            .run()
            .quiet_success();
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
    job.run().failure(&["PML cm", "ob1"]);
}

#[test]
fn libfabric_is_not_loaded_unasked() {
    let outcome = Job::new(compile("hello.c"))
        .env("LD_DEBUG", "files")
        .run()
        .success();
    assert!(outcome.stderr.contains("mca_mtl_ofi.so") && !outcome.stderr.contains("libfabric"));
}
