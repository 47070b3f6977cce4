//! The providers that take minutes or a large download, for `cargo xtask suites`.

#[expect(dead_code, reason = "the quick tests use the rest")]
mod provider;

use provider::Provider;
use trunkline_tests::{Guest, compile, quoted, suites};

/// Neither Debian nor conda-forge builds psm3, and later releases of Intel MPI lack it too.
fn psm3(devices: &str, layer: &str) -> Provider {
    let folder = suites::python("intel-psm3", &["impi-rt==2021.14.*"]).unwrap();
    let folder = folder.join("lib/libfabric");
    Provider::named("psm3")
        .env("PSM3_DEVICES", devices)
        .env("PSM3_HAL", layer)
        .env("FI_PROVIDER_PATH", folder.join("prov"))
        .env("LD_LIBRARY_PATH", folder)
}

trunkline_tests::tests! {
    provider_psm3_over_shared_memory: psm3("self,shm", "any").check("psm3");
    provider_psm3_between_hosts: psm3("self,shm,nic", "sockets").meet_strangers().unwrap();
}

#[test]
fn provider_verbs_under_rxm_on_soft_roce() {
    let settings = "--mca mtl_ofi_provider_include verbs";
    // The default of 1,024 peers needs a longer completion queue than Soft-RoCE has.
    let peers = "FI_UNIVERSE_SIZE=16";
    let mut guest = Guest::default();
    for (name, arguments) in [("sizes", "262144"), ("matching", ""), ("modes", "")] {
        let program = quoted(compile(format!("p2p/{name}")));
        let script = format!("{peers} mpirun -n 2 --mca pml cm {settings} {program} {arguments}");
        guest = guest.step_ending(script, "ok");
    }
    guest.run();
}
