//! Jobs that join each other: ports, spawning, names, and clients that die.

use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{DEADLINE, Job, Running, TRANSPORTS, compile, run, tool};

fn program(name: &str) -> PathBuf {
    compile(format!("joining/{name}"))
}

/// A job of one, without a launcher.
fn alone(name: &str, arguments: &[&str]) -> Command {
    // `tool` takes an absolute path as it is.
    let mut command = tool(program(name).to_str().unwrap());
    command.args(arguments);
    command
}

fn port_of(server: &mut Running) -> String {
    server.wait_for_line("trunkline/")
}

/// A server for `clients` clients, its port, and the name under which that is published.
fn service(test: &str, clients: usize, btl: &str) -> (Running, String, String) {
    let name = format!("{test} {btl} {}", std::process::id());
    let mut command = alone("service", &["serve", &clients.to_string(), &name]);
    // The server measures its heap, and glibc counts the chunks in this cache as used.
    command.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
    let deadline = DEADLINE * (1 + clients as u32 / 250);
    let mut server = Running::start(command.env("TRUNKLINE_MCA_btl", btl), &[], deadline);
    let port = port_of(&mut server);
    (server, port, name)
}

fn expect_losses(server: Running, lost: usize) {
    let stdout = server.wait().quiet_success().stdout;
    assert!(stdout.ends_with(&format!("lost {lost}\nok\n")), "{stdout}");
}

#[test]
fn jobs_on_one_host_join_over_the_best_common_transport() {
    for (btl, pml, transport) in [
        ("self,sm,tcp", "ob1", "sm"),
        ("self,tcp", "ob1", "tcp"),
        ("self,sm", "csum", "sm"),
    ] {
        let job = || Job::new(program("pair")).mca("pml", pml).args([transport]);
        let mut server = job().start();
        let client = job().ranks(3).mca("btl", btl).args([port_of(&mut server)]);
        client.run().quiet_success();
        server.wait().quiet_success();
    }
}

#[test]
fn another_user_or_a_failed_attach_gets_tcp() {
    let is_root = std::fs::metadata("/proc/self").unwrap().uid() == 0;
    if !is_root {
        eprintln!("not root, so no client runs as another user");
    }
    for handicap in ["memory", "user"]
        .into_iter()
        .take(1 + usize::from(is_root))
    {
        let mut server = Running::start(&mut alone("pair", &["any"]), &[], DEADLINE);
        let mut client = alone("pair", &["tcp", &port_of(&mut server), handicap]);
        run(client.env("HOME", "/nonexistent")).success();
        server.wait().success();
    }
}

#[test]
fn jobs_on_two_hosts_join_by_the_port_name_alone() {
    let Some(hosts) = Hosts::new(2) else { return };
    for index in 0..2 {
        hosts.add_cable(index, "docker0", "172.17.0.1/16");
    }
    let job = |host: usize| Job::new(program("pair")).on(&hosts[host]).args(["tcp"]);
    let mut server = job(0).start();
    let port = port_of(&mut server);
    job(1).args([&port]).run().quiet_success();
    server.wait().quiet_success();
    let late = job(1).args([&port]).run();
    late.failure(&["cannot reach the port", "10.77.0.1", "172.17.0.1"]);
}

#[test]
fn jobs_that_cannot_talk_both_say_why() {
    for (parameter, ours, theirs, cause) in [
        (
            "btl",
            "self,sm",
            "self,tcp",
            "no route to rank 0 of a joined",
        ),
        ("pml", "ob1", "csum", "set the parameter pml alike"),
    ] {
        let job = |value| Job::new(program("pair")).mca(parameter, value);
        let mut server = job(ours).args(["any"]).start();
        let client = job(theirs).args(["any", &port_of(&mut server)]);
        client.assert_fails(&[cause]);
        server.wait().failure(&[cause]);
    }
}

#[test]
fn spawned_jobs_meet_each_other() {
    for btl in TRANSPORTS {
        Job::new(program("three"))
            .mca("btl", btl)
            .assert_prints("ok\n");
    }
}

#[test]
fn two_processes_join_over_a_socket() {
    let outcome = run(&mut alone("socket", &[])).quiet_success();
    assert_eq!(outcome.stdout, "ok\nok\n");
}

#[test]
fn a_thousand_clients_leave_nothing_in_the_server() {
    let (server, _, name) = service("thousand", 1000, "self,sm,tcp");
    // The transports take turns, so that both have made their buffers when the warm-up ends.
    for _ in 0..20 {
        for btl in TRANSPORTS {
            run(alone("service", &["call", "25", &name]).env("TRUNKLINE_MCA_btl", btl))
                .quiet_success();
        }
    }
    expect_losses(server, 0);
}

#[test]
fn a_server_outlives_clients_that_die() {
    for (btl, deaths) in [
        ("self,sm,tcp", &["in-inbox", "in-ring", "killed"][..]),
        ("self,tcp", &["killed"]),
    ] {
        let (server, _, name) = service("deaths", 2 * deaths.len(), btl);
        for how in deaths {
            let client = run(&mut alone("service", &["die", how, &name]));
            assert!(client.status.signal().is_some(), "{client}");
            run(&mut alone("service", &["call", "1", &name])).quiet_success();
        }
        expect_losses(server, deaths.len());
    }
}

#[test]
fn collectives_with_a_dead_job_fail_on_every_survivor() {
    for btl in TRANSPORTS {
        let job = Job::new(program("dead_client")).ranks(3).mca("btl", btl);
        let mut server = job.start();
        let mut client = alone("dead_client", &[&port_of(&mut server)]);
        let client = run(client.env("TRUNKLINE_MCA_btl", btl));
        assert!(client.status.signal().is_some(), "{client}");
        assert!(server.wait().success().stdout.ends_with("ok\n"));
    }
}

#[test]
fn strangers_do_not_disturb_a_port_and_a_stale_one_is_an_error() {
    let (server, port, name) = service("strangers", 1, "self,sm");
    let tcp_port: u16 = port.split('/').nth(3).unwrap().parse().unwrap();
    let stranger = |index: usize| {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, tcp_port)).unwrap();
        let wrong_key = [&[0, 48][..], &[7; 48]].concat();
        let junk = [&[][..], &[0], &[0xff; 300], &wrong_key][index % 4];
        stream.write_all(junk).unwrap();
        (!index.is_multiple_of(5)).then_some(stream)
    };
    let _strangers: Vec<_> = (0..200).map(stranger).collect();
    run(&mut alone("service", &["call", "1", &name])).quiet_success();
    expect_losses(server, 0);

    let late = Job::new(program("service")).args(["refuse", &port]);
    late.run().quiet_success();
}
