//! The providers that need hardware, as `programs/ofi/shim.c` imitates them.

use crate::provider::Provider;
use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Outcome, compile_with, run};

/// The shim's provider of this row, which nothing has asked for yet.
fn installed(row: &str) -> Provider {
    let flags = ["-shared", "-fPIC", "-Wl,-Bsymbolic", "-Wall", "-Werror"];
    let shim = compile_with("mpicc", "ofi/shim.c", &flags);
    let _there_already = std::os::unix::fs::symlink(&shim, shim.with_file_name("libfabric.so.1"));
    let real = run(Command::new("cc").arg("-print-file-name=libfabric.so.1")).success();
    Provider::default()
        .env("LD_LIBRARY_PATH", shim.parent().unwrap())
        .env(
            "SHIM_LIBRARY",
            fs::canonicalize(real.stdout.trim()).unwrap(),
        )
        .env("SHIM_PROVIDER", row)
}

fn with_vni(provider: Provider) -> Provider {
    (provider.env("SLINGSHOT_VNIS", "234")).env("SLINGSHOT_DEVICES", "cxi0,cxi1,cxi2,cxi3")
}

fn shim(row: &str) -> Provider {
    with_vni(installed(row)).mca("pml", "cm")
}

/// What each rank's shim has said of `name`, sorted.
fn reported<'a>(outcome: &'a Outcome, name: &str) -> Vec<&'a str> {
    let words = outcome.stderr.split_whitespace();
    let mut values =
        Vec::from_iter(words.filter_map(|it| it.strip_prefix(name)?.strip_prefix('=')));
    values.sort();
    values
}

fn counts(outcome: &Outcome, name: &str) -> Vec<u32> {
    let counts = reported(outcome, name)
        .into_iter()
        .map(|it| it.parse().unwrap());
    let counts = Vec::from_iter(counts);
    assert!(!counts.is_empty(), "{outcome}");
    counts
}

fn check(row: &str, lines: &[&str]) {
    let explained = shim(row).explain().to_string();
    for line in lines {
        assert!(explained.contains(line), "{line} is not in {explained}");
    }
    assert!(!explained.contains("latency"), "{explained}");
    shim(row).check_semantics();
}

trunkline_tests::tests! {
    psm2: check("psm2", &[
        "the provider picks the adapter",
        "tags: 60 bits, with 31 bits of tag, 24 of context and the source in completion data",
    ]);
    opx: check("opx", &["provider: opx", "tags: 64 bits"]);
    cxi: check("cxi", &[
        "release 9.0, API version 2.1",
        "tags: 48 bits, with 31 bits of tag, 15 of context and the source in completion data",
        "queues: up to 8192 receives",
    ]);
    cxi_without_completion_data: check("cxi-without-data", &[
        "tags: 48 bits, with 31 bits of tag, 14 of context and 1 of source",
    ]);
    efa: check("efa", &["release 1.22, API version 1.22", "registration: left to the provider"]);
    strict: check("strict", &["release 2.1, API version 1.18", "FI_MR_LOCAL", "21 bits of tag"]);
}

#[test]
fn tags_communicators_ranks_and_lengths_end_where_the_provider_does() {
    let job = shim("strict").job("ofi/limits").args(["67108864"]);
    // 1,023 of its 4,096 contexts are set aside, and three communicators exist from the start.
    let limits = "tags up to 2097151, 1533 communicators\nok\n";
    assert_eq!(job.run().success().stdout, limits);
    let job = shim("strict").job("hello.c").ranks(5);
    job.assert_fails(&["the job has 5 ranks", "serve 4", "PML ob1"]);
    let job = shim("cxi-without-data").mca("mtl_ofi_tag_mode", "ofi_tag_full");
    job.job("hello.c")
        .assert_fails(&["ofi_tag_full needs", "cxi lacks"]);
}

#[test]
fn small_messages_are_injected_and_buffers_are_registered_once() {
    let run = |row| shim(row).job("ofi/repeat").run().success();
    let efa = run("efa");
    assert!(
        counts(&efa, "injected").iter().all(|&count| count >= 90),
        "{efa}"
    );
    assert_eq!(counts(&efa, "registered"), [0, 0]);
    let strict = run("strict");
    let is_cached = shim("strict")
        .explain()
        .to_string()
        .contains("through a cache");
    for count in counts(&strict, "registered") {
        assert!(
            if is_cached { count < 10 } else { count >= 400 },
            "{strict}"
        );
    }
}

#[test]
fn a_receive_that_the_provider_cancels_unasked_fails() {
    let job = shim("efa").env("SHIM_FLUSH", "4").job("ofi/repeat");
    job.assert_fails(&["the fabric failed a message"]);
}

#[test]
fn each_job_has_its_own_key_unless_the_user_gives_one() {
    let keys = |provider: Provider| {
        let outcome = provider.job("hello.c").run().success();
        Vec::from_iter(reported(&outcome, "key").into_iter().map(str::to_owned))
    };
    let jobs = [keys(shim("psm2")), keys(shim("psm2"))];
    assert!(
        jobs.iter().all(|keys| keys[0] == keys[1]) && jobs[0] != jobs[1],
        "{jobs:?}"
    );
    let own = "0123456789abcdef0123456789abcdef";
    assert_eq!(keys(shim("opx").env("FI_OPX_UUID", own)), [own, own]);
}

#[test]
fn a_rank_fetches_only_the_addresses_that_it_needs() {
    let Some(outcome) = shim("cxi").meet_strangers() else {
        return;
    };
    // Each has its own and rank 0's. Ranks 1 to 3 send to the last one.
    assert_eq!(counts(&outcome, "inserted"), [1, 2, 3, 3, 3, 5]);
}

#[test]
fn ranks_with_different_layouts_get_an_error() {
    let hello = trunkline_tests::compile("hello.c");
    let job = shim("psm2").carry(trunkline_tests::Job::new("sh")).args([
        "-c",
        "[ $MPI_LOCALRANKID = 0 ] || export TRUNKLINE_MCA_mtl_ofi_tag_mode=ofi_tag_1; exec $0",
    ]);
    job.args([hello])
        .assert_fails(&["psm2 31/24/data", "psm2 31/24/1", "mtl_ofi_tag_mode"]);
}

/// Hosts whose sysfs has only what `script` makes.
fn hosts_with(count: usize, script: &str) -> Option<Hosts> {
    let hosts = Hosts::new(count)?;
    for index in 0..count {
        hosts[index].sh(&format!(
            "mount -t tmpfs none /sys/class; mount -t tmpfs none /sys/bus; cd /sys; {script}"
        ));
    }
    Some(hosts)
}

#[test]
fn a_hosts_adapter_selects_its_provider_and_no_other() {
    let script =
        "mkdir -p class/infiniband/x/device; ln -s drivers/efa class/infiniband/x/device/driver";
    let Some(hosts) = hosts_with(2, script) else {
        return;
    };
    let explain = |provider: Provider| provider.job("hello.c").options(["--explain"]);
    let spread = |provider| {
        let job = explain(provider)
            .across(&hosts)
            .options(["--map-by", "node"]);
        job.run().success().to_string()
    };
    assert!(spread(installed("efa")).contains("efa, because this host has its adapter"));
    for other in [installed("psm2"), installed("efa").mca("btl", "self,tcp")] {
        assert!(spread(other).contains("chosen    tcp"));
    }
    let alone = explain(installed("efa")).on(&hosts[0]).run().success();
    assert!(alone.to_string().contains("chosen    sm"), "{alone}");
}

#[test]
fn ranks_share_the_nearest_of_the_adapters_that_the_job_may_use() {
    let script = "mkdir -p class/cxi/cxi0 bus/pci/devices; cd bus/pci/devices
        for bus in 0 1 2 3; do
            mkdir 0000:a$bus:00.0
            [ $bus -lt 2 ] && near=100000 || near=0-99999
            echo $near >0000:a$bus:00.0/local_cpulist
        done";
    let Some(hosts) = hosts_with(2, script) else {
        return;
    };
    let domains = |provider: Provider| {
        let outcome = provider
            .job("hello.c")
            .ranks(4)
            .on(&hosts[0])
            .run()
            .success();
        reported(&outcome, "domain").join(" ")
    };
    let cxi = || shim("cxi");
    assert_eq!(domains(cxi()), "cxi2 cxi2 cxi3 cxi3");
    assert_eq!(
        domains(cxi().env("SLINGSHOT_DEVICES", "cxi0,cxi1")),
        "cxi0 cxi0 cxi1 cxi1"
    );
    assert_eq!(
        domains(cxi().mca("mtl_ofi_domain_include", "cxi1")),
        "cxi1 cxi1 cxi1 cxi1"
    );

    let job = installed("cxi").job("hello.c").across(&hosts);
    let outcome = job.options(["--map-by", "node"]).run().success();
    outcome.assert_stderr_has(&["which the job does not use", "SLINGSHOT_VNIS is not set"]);
    assert_eq!(BTreeSet::from_iter(outcome.stdout.lines()).len(), 2);
}
