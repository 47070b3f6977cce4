//! Which host and which CPUs each rank gets.

use trunkline_tests::hosts::{Hosts, two_rails};
use trunkline_tests::{Job, compile_with, run, scratch};

use crate::{PLACE, hosts_of, mpirun, shell, write};

#[test]
fn options_choose_the_hosts_of_ranks() {
    let Some(hosts) = Hosts::new(3) else { return };
    let folder = hosts.file("");
    write(&folder, "order", "host2\nhost0 slots=4\nhost2\nhost1\n");
    write(
        &folder,
        "ranks",
        "rank 0=+n1 slot=0\nrank 1=host2\nrank 2=+n0 slot=0:0\n",
    );
    let job = |options| {
        let mut command = mpirun(&folder, options);
        hosts[0].enter(&mut command);
        run(command.args(PLACE))
    };
    for (options, expected) in [
        ("-f order --map-by seq", "2021"),
        ("--map-by seq:file=order -n 5", "20212"),
        ("-H host0,host1 --rankfile ranks", "120"),
        ("-H host0:3,host1:3 -n 4 --rank-by node", "0100"),
        ("-H host0:3,host1:3 -n 4 -bynode --rank-by slot", "0011"),
        (
            "-H host0:9,host1:9 -n 4 --cpu-set 0 --map-by socket:span",
            "0101",
        ),
        ("-H host0:9,host1:9 -n 2 --cpu-set 0", "01"),
        ("-H host0:9,host1:9 -n 3 --cpu-set 0", "000"),
        ("-H host0:3,host1:2 --nolocal", "11"),
        ("-H host1:4,host2:4 -pernode", "12"),
    ] {
        assert_eq!(
            hosts_of(&job(options).quiet_success()),
            expected,
            "{options}"
        );
    }
    let two = job("-f order --map-by seq -n 3 true : -n 1").quiet_success();
    assert_eq!(two.stdout, "3 host1\n");
    let shown = job("-H host0:3,host1 -n 1 --display ALLOCATION,map").success();
    shown.assert_stderr_has(&["host0 has slots=3", "host1 has slots=1", "rank 0 on host0"]);
}

#[test]
fn slots_can_be_a_limit() {
    let folder = scratch();
    let job = |options: &str| shell(folder.path(), &format!("-H localhost:2 {options}"), "");
    job("--nooversubscribe -n 2").quiet_success();
    job("--nooversubscribe -n 3").failure(&["3 ranks do not fit in 2"]);
    job("--map-by slot:NOOVERSUBSCRIBE -N 3").failure(&["3 ranks do not fit in 2"]);
    job("--nolocal").failure(&["leaves no host"]);
}

#[test]
fn hosts_with_more_than_1024_processors_are_used_in_full() {
    let kernel = compile_with("mpicc", "launcher/wide_host.c", &["-shared", "-fPIC"]);
    let folder = scratch();
    write(
        folder.path(),
        "hosts",
        "localhost:1 binding=user:1100+1200\n",
    );
    let job = |options| {
        run(mpirun(folder.path(), options)
            .env("LD_PRELOAD", &kernel)
            .arg("true"))
    };
    for (options, expected) in [
        (
            "-n 2 --use-hwthread-cpus",
            "1024 up to 1023, 1024 up to 2047",
        ),
        (
            "-n 2 -bind-to user:1500,2040-2047",
            "1 up to 1500, 8 up to 2047",
        ),
        (
            "--use-hwthread-cpus --cpu-set 2000,2002",
            "1 up to 2000, 1 up to 2002",
        ),
        ("-f hosts", "2 up to 1200"),
    ] {
        assert_eq!(
            job(options).quiet_success().sorted_lines().join(", "),
            expected
        );
    }
    job("-n 1 -bind-to user:2048").failure(&["CPU 2048 is not available", "0-2047"]);
}

#[test]
fn an_interface_is_chosen_by_option_or_host_file() {
    let Some(hosts) = two_rails() else {
        return;
    };
    let folder = hosts.file("");
    write(
        &folder,
        "list",
        "host0:1 ifhn=10.78.0.1\nhost1:1 ifhn=10.78.0.2\n",
    );
    write(&folder, "named", "host0:1 ifhn=host0\nhost1:1 ifhn=host1\n");
    for (options, used, unused) in [
        ("-hosts host0,host1 -iface eth1", "tcp:eth1", "tcp:eth0"),
        ("-f list", "tcp:eth1", "tcp:eth0"),
        ("-f named", "tcp:eth0", "tcp:eth1"),
    ] {
        let job = Job::compiled("hello.c").on(&hosts[0]).current_dir(&folder);
        let outcome = job
            .options(options.split(' ').chain(["--explain"]))
            .run()
            .success();
        assert!(
            outcome.stderr.contains(used) && !outcome.stderr.contains(unused),
            "{outcome}"
        );
    }
}
