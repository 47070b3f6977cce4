//! Daemons over real ssh.

use std::fs;
use std::os::unix::fs::symlink;

use nix::sys::signal::kill;
use nix::unistd::Pid;
use trunkline_tests::hosts::{Host, Hosts};
use trunkline_tests::{Job, Signal, prefix, wait_until};

use crate::{RANK, SOON, STRAYS, across, shell};

#[test]
fn ranks_are_placed_as_asked() {
    let Some(hosts) = Hosts::new(3) else { return };
    let file = hosts.file("list");
    fs::write(&file, "\u{feff}host1 slots=2 # two\r\nhost2:1").unwrap();
    let placed = |ranks, options: &[&str]| {
        let job = Job::new(RANK).args(["place"]).on(&hosts[0]).ranks(ranks);
        job.options(options)
            .run()
            .quiet_success()
            .sorted_lines()
            .join(", ")
    };
    assert_eq!(
        placed(4, &["--hostfile", file.to_str().unwrap()]),
        "0/4 on host1 with 3, 1/4 on host1 with 3, 2/4 on host2 with 1, 3/4 on host1 with 3"
    );
    assert_eq!(
        placed(3, &["-H", "host0:2,10.77.0.2:2", "--map-by", "node"]),
        "0/3 on host0 with 2, 1/3 on host1 with 1, 2/3 on host0 with 2"
    );
    assert_eq!(
        placed(3, &["-hosts", "host2,host0", "-ppn", "2"]),
        "0/3 on host2 with 2, 1/3 on host2 with 2, 2/3 on host0 with 1"
    );
}

#[test]
fn words_variables_and_input_arrive_intact() {
    let Some(hosts) = Hosts::new(2) else { return };
    let moved = hosts.file("it's a prefix");
    symlink(prefix(), &moved).unwrap();
    let word = "a  'b' \"c\" $HOME `id` \\ é";
    let script = r#"printf '%s\n' "$0" "$A" "$B" "$PWD"; echo "$TRUNKLINE_LAUNCH_PARAMS" | grep -c self,tcp; cat"#;
    let input = "a line of input\n".repeat(40_000);
    let outcome = (shell(script).args([word]).on(&hosts[0]).ranks(1))
        .options([
            "-H",
            "host1",
            "--prefix",
            moved.to_str().unwrap(),
            "-x",
            "A",
            "-genv",
            "B",
            word,
        ])
        .mca("btl", "self,tcp")
        .env("A", word)
        .current_dir("/usr")
        .input(input.clone())
        .run()
        .quiet_success();
    assert!(
        outcome.stdout == format!("{word}\n{word}\n{word}\n/usr\n1\n{input}"),
        "{:.500}",
        outcome.stdout
    );
}

#[test]
fn sixty_four_hosts_start_as_a_tree() {
    let Some(hosts) = Hosts::new(64) else { return };
    for (count, started_by_mpirun) in [(4, 3), (16, 8), (64, 8)] {
        let names: Vec<_> = hosts[..count].iter().map(Host::name).collect();
        let outcome = shell(&format!("echo from $SSH_CLIENT; exec {RANK} place"))
            .on(&hosts[0])
            .ranks(count)
            .options(["-H", &names.join(",")])
            .mca("routed_radix", "8")
            .run()
            .quiet_success();
        for rank in 0..count {
            let place = format!("{rank}/{count} on host{rank} with 1");
            assert!(
                outcome.stdout.lines().any(|line| line == place),
                "{outcome}"
            );
        }
        let logins = outcome.stdout.matches("from 10.77.0.1 ").count();
        assert_eq!(logins, started_by_mpirun, "{outcome}");
        println!("{count} hosts start and end in {:.2?}", outcome.elapsed);
    }
}

#[test]
fn spawned_ranks_use_free_slots_and_see_published_names() {
    let Some(hosts) = Hosts::new(2) else { return };
    let job = Job::new(RANK)
        .args(["spawn", RANK])
        .on(&hosts[0])
        .options(["-H", "host0:3,host1"]);
    job.assert_prints_lines(&[
        "child 0/2 on host0: port 1, a b, x=y",
        "child 1/2 on host1: port 1, a b, x=y",
    ]);
}

#[test]
fn errors_name_the_host() {
    let Some(hosts) = Hosts::new(2) else { return };
    let fails =
        |job: Job, phrases: &[&str]| across(&hosts, job).deadline(SOON).assert_fails(phrases);
    fails(
        Job::new(RANK).args(["exit", "3"]),
        &["rank 1 on host1 exited with status 3"],
    );
    fails(
        shell("").options(["--prefix", "/nowhere"]),
        &["host host1", "/nowhere/bin/mpirun"],
    );
    hosts[0].sh("cp /bin/true /dev/shm/only-here");
    fails(
        Job::new("/dev/shm/only-here"),
        &["on host1: cannot run \"/dev/shm/only-here\""],
    );
    hosts[1].signal("sshd", Signal::SIGKILL);
    fails(shell(""), &["host host1", "Connection refused"]);
}

#[test]
fn a_killed_daemon_or_launcher_leaves_nothing() {
    let Some(hosts) = Hosts::new(3) else { return };
    for victim in [1, 0] {
        let job = shell(&format!("{STRAYS} {RANK} wait; sleep 100")).mca("routed_radix", "1");
        let mut job = across(&hosts, job).deadline(SOON).start();
        (0..3).for_each(|rank| drop(job.wait_for_line(&format!("rank {rank} is"))));
        if victim == 0 {
            job.signal(Signal::SIGKILL);
        } else {
            let is_daemon = |pid: &i32| {
                std::fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"mpirun\n")
            };
            let daemon = hosts[1].processes("--daemon").into_iter().find(is_daemon);
            kill(Pid::from_raw(daemon.unwrap()), Signal::SIGKILL).unwrap();
            job.wait()
                .failure(&["lost rank 1: the daemon on host host1 died"]);
        }
        let is_clean = || {
            hosts.iter().all(|host| {
                let remains = [RANK, "--daemon", "sleep 123"];
                remains.iter().all(|it| host.processes(it).is_empty())
            })
        };
        assert!(wait_until(SOON, is_clean));
    }
}
