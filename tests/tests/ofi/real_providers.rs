//! The providers of Debian's and conda-forge's libfabric that run without hardware.

use crate::provider::{Provider, is_whole};
use trunkline_tests::hosts::Hosts;
use trunkline_tests::suites;

fn debian(name: &str) -> Option<Provider> {
    Some(Provider::named(name))
}

fn conda(name: &str) -> Option<Provider> {
    let folder = suites::conda("libfabric", &["libfabric1=2.6"])?;
    Some(Provider::named(name).env("LD_LIBRARY_PATH", folder.join("lib")))
}

/// It works over shared memory alone, once it has seen the files of an Omni-Path adapter.
fn psm2() -> Option<Provider> {
    let hosts = Hosts::unconnected(1)?;
    hosts[0].sh(
        "mkdir -p /run/dev/shm; cd /dev; cp -a fd null urandom zero /run/dev
        touch /run/dev/hfi1_0; mount --bind /run/dev /dev
        mount -t tmpfs none /sys/class; mkdir -p /sys/class/infiniband/hfi1_0/ports/1
        cd /sys/class/infiniband/hfi1_0; echo 16 >nctxts; echo 16 >nfreectxts
        cd ports/1; echo '5: LinkUp' >phys_state; echo '4: ACTIVE' >state; echo 0x1 >lid",
    );
    Some(debian("psm2")?.env("PSM2_DEVICES", "self,shm").on(hosts))
}

fn check(provider: Option<Provider>, name: &str) {
    provider.inspect(|provider| provider.check(name));
}

trunkline_tests::tests! {
    debians_psm2_over_shared_memory: check(psm2(), "psm2");
    debians_tcp_under_rxm: check(debian("tcp"), "tcp;ofi_rxm");
    debians_net_under_rxm: check(debian("net"), "net;ofi_rxm");
    condas_tcp: check(conda("tcp"), "tcp");
    condas_tcp_under_rxm: check(conda("ofi_rxm"), "tcp;ofi_rxm");
}

#[test]
fn messages_come_from_strangers_on_other_hosts() {
    let mut providers = vec![conda("ofi_rxm")];
    if is_whole() {
        providers.extend([debian("tcp"), debian("net"), conda("tcp")]);
    }
    for provider in providers.iter().flatten() {
        provider.meet_strangers();
    }
}

#[test]
fn the_faulty_draw_a_notice_and_the_kit_finds_their_fault() {
    let net = debian("net").map(|it| it.env("FI_PROVIDER", "^ofi_rxm"));
    let lnx = conda("lnx").map(|it| it.env("FI_LNX_PROV_LINKS", "shm+tcp:lo"));
    for (provider, fault, check) in [
        (debian("shm"), "to the wrong receives", "matching"),
        (debian("sockets"), "its probes find", "probing"),
        (debian("udp"), "its probes describe", "probing"),
        (net, "it stops reading", "sizes"),
        (conda("shm"), "it loses the tag", "truncation"),
        (conda("sm2"), "it loses the tag", "truncation"),
        (conda("sockets"), "its probes find", "probing"),
        (conda("udp"), "its probes describe", "probing"),
        (lnx, "a receive is cancelled", "cancelling"),
    ] {
        let Some(provider) = provider else { continue };
        let outcome = provider.job("hello.c").run().success();
        outcome.assert_stderr_has(&["may hang this job", fault]);
        if is_whole() {
            provider.run_kit().failure(&[&format!("FAILED   {check}")]);
        }
    }
}
