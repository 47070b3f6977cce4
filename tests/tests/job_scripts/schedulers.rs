//! Allocations, with stand-ins for the schedulers' commands that reach the hosts by ssh.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{compile, run, scratch};

use crate::{PLACE, hosts_of, mpirun, write};

/// A shell on the host reads the words, and the output comes back.
const LIKE_SSH: &str = r#"exec ssh "$@""#;
/// The words are executed as they are, and the output goes elsewhere.
const LIKE_PBS: &str = r#"ssh "$1" "$(printf '%q ' "${@:2}")" >>job-output 2>&1; exit"#;

/// Installs a command that takes exactly `options` before the host, and records that host.
fn stand_in(folder: &Path, name: &str, options: &str, body: &str) {
    let script = format!(
        "#!/bin/bash\nfor option in {options}; do [ \"$1\" = $option ] || exit 2; shift; done\n\
         echo \"$1\" >>reached\n{body}\n"
    );
    write(folder, name, script);
    fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755)).unwrap();
}

/// `mpirun` on the first host, with `variables` and with `bin/` on the path.
fn batch(hosts: &Hosts, variables: &[(&str, &str)], options: &str) -> Command {
    let folder = hosts.file("");
    let mut command = mpirun(&folder, options);
    hosts[0].enter(&mut command);
    let path = format!("{}/bin:/usr/bin:/bin", folder.display());
    command
        .env("PATH", path)
        .env("HOME", &folder)
        .envs(variables.iter().copied());
    command
}

/// The hosts that stand-ins were asked for since the last call.
fn reached(hosts: &Hosts) -> String {
    let text = fs::read_to_string(hosts.file("reached")).unwrap_or_default();
    write(&hosts.file(""), "reached", "");
    let mut names: Vec<_> = text.lines().collect();
    names.sort_unstable();
    names.join(" ")
}

#[test]
fn each_scheduler_gives_hosts_and_slots_and_reaches_them() {
    let Some(hosts) = Hosts::new(3) else { return };
    let folder = hosts.file("");
    stand_in(&folder, "bin/pbs_tmrsh", "", LIKE_PBS);
    stand_in(&folder, "bin/pbsdsh", "-h", LIKE_PBS);
    stand_in(&folder, "lsf/blaunch", "-n", LIKE_SSH);
    stand_in(&folder, "sge/bin/lx/qrsh", "-inherit -nostdin -V", LIKE_SSH);
    write(&folder, "nodes", "host0\nhost0\nhost1\nhost2\nhost2\n");
    let queues = "host0 2 all.q@host0 UNDEFINED\nhost1 1 all.q@host1 <NULL>\n\
                  host2 1 all.q@host2 0,0\nhost2 1 fast.q@host2 0,1\n";
    write(&folder, "queues", queues);
    let allocations: [&[_]; 6] = [
        &[("PBS_NODEFILE", "nodes")],
        &[("PBS_NODEFILE", "nodes"), ("PBS_VERSION", "TORQUE-6.1.3")],
        &[
            ("LSB_MCPU_HOSTS", "host0 2 host1 1 host2 2 "),
            ("LSF_BINDIR", "lsf"),
        ],
        &[("LSB_DJOB_HOSTFILE", "nodes"), ("LSF_BINDIR", "lsf")],
        &[
            ("LSB_HOSTS", "host0 host0 host1 host2 host2"),
            ("LSF_BINDIR", "lsf"),
        ],
        &[
            ("PE_HOSTFILE", "queues"),
            ("SGE_ROOT", "sge"),
            ("ARC", "lx"),
        ],
    ];
    for variables in allocations {
        let outcome = run(batch(&hosts, variables, "--mca routed_radix 1").args(PLACE));
        assert_eq!(hosts_of(&outcome.quiet_success()), "00122", "{variables:?}");
        assert_eq!(reached(&hosts), "host1 host2", "{variables:?}");
    }
}

#[test]
fn a_pbs_job_gets_the_environment_and_leaves_no_file() {
    let Some(hosts) = Hosts::new(2) else { return };
    let folder = hosts.file("");
    stand_in(&folder, "bin/pbs_tmrsh", "", LIKE_PBS);
    write(&folder, "nodes", "host0\nhost1\n");
    let job = |options| batch(&hosts, &[("PBS_NODEFILE", "nodes"), ("A", "1")], options);
    let show = ["sh", "-c", "echo A=$A"];
    assert_eq!(run(job("").args(show)).quiet_success().stdout, "A=1\nA=1\n");
    let bare = run(job("-genvnone").args(show)).quiet_success();
    bare.assert_lines(&["A=", "A=1"]);
    let by_file = run(job("-n 2 -machinefile nodes").args(PLACE));
    assert_eq!(hosts_of(&by_file.quiet_success()), "01");
    let hello = run(job("").arg(compile("hello.c"))).quiet_success();
    assert_eq!(hello.stdout.lines().count(), 2);

    run(&mut job("--prefix /nowhere true")).failure(&["host host1", "--prefix"]);
    run(&mut job("--mca plm_tm_shared_dir /dev/shm true")).failure(&[
        "host host1",
        "shares \"/dev/shm\"",
        "plm_tm_shared_dir",
    ]);
    let names = fs::read_dir(&folder)
        .unwrap()
        .map(|it| it.unwrap().file_name());
    let left: Vec<_> = names
        .filter(|it| it.to_string_lossy().starts_with(".trunkline-"))
        .collect();
    assert!(left.is_empty(), "{left:?}");
}

#[test]
fn ssh_serves_where_the_scheduler_cannot() {
    let Some(hosts) = Hosts::new(3) else { return };
    let placed = |options| {
        let mut job = batch(&hosts, &[("LSB_MCPU_HOSTS", "host0 1 host1 1")], options);
        (
            hosts_of(&run(job.args(PLACE)).quiet_success()),
            reached(&hosts),
        )
    };
    assert_eq!(placed(""), ("01".into(), "".into()));
    stand_in(&hosts.file(""), "bin/blaunch", "-n", LIKE_SSH);
    assert_eq!(placed("-H host1"), ("1".into(), "host1".into()));
    assert_eq!(placed("-H host1,host2"), ("12".into(), "".into()));
    for options in ["-launcher ssh", "--mca plm_rsh_agent ssh", "--mca plm rsh"] {
        assert_eq!(placed(options), ("01".into(), "".into()));
    }
}

#[test]
fn variables_name_a_default_host_file() {
    let Some(hosts) = Hosts::new(2) else { return };
    write(&hosts.file(""), "workers", "host1 slots=2\nhost0:1\n");
    let placed = |variables: &[_], options| {
        hosts_of(&run(batch(&hosts, variables, options).args(PLACE)).quiet_success())
    };
    for name in [
        "OMPI_MCA_orte_default_hostfile",
        "PRTE_MCA_prte_default_hostfile",
        "HYDRA_HOST_FILE",
        "I_MPI_HYDRA_HOST_FILE",
    ] {
        assert_eq!(placed(&[(name, "workers")], ""), "110", "{name}");
        assert_eq!(placed(&[(name, "absent")], "-H host0"), "0", "{name}");
        run(&mut batch(&hosts, &[(name, "absent")], "true")).failure(&[name, "absent"]);
    }
    let intel = [("I_MPI_HYDRA_HOST_FILE", "workers"), ("I_MPI_PERHOST", "1")];
    assert_eq!(placed(&intel, ""), "10");
    write(&hosts.file(""), "bare", "host1\nhost0\n");
    assert_eq!(placed(&[("HYDRA_HOST_FILE", "bare")], "-n 3"), "101");
    write(&hosts.file(""), "blank", "# no hosts\n");
    let blank = [("OMPI_MCA_orte_default_hostfile", "blank")];
    assert_eq!(placed(&blank, "-n 2"), "00");
}

#[test]
fn hydras_variables_choose_the_command_for_ssh() {
    let Some(hosts) = Hosts::new(2) else { return };
    stand_in(&hosts.file(""), "bin/reach", "-q", LIKE_SSH);
    for (launcher, expected) in [("rsh", "host1"), ("slurm", "")] {
        let variables = [
            ("I_MPI_HYDRA_BOOTSTRAP", launcher),
            ("I_MPI_HYDRA_BOOTSTRAP_EXEC", "reach"),
            ("I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", "-q"),
        ];
        run(&mut batch(&hosts, &variables, "-H host1 true")).quiet_success();
        assert_eq!(reached(&hosts), expected);
    }
    run(&mut batch(&hosts, &[], "-launcher fork -n 2 true")).quiet_success();
    run(&mut batch(&hosts, &[], "-launcher fork -H host1 true")).failure(&["only on this host"]);
}

#[test]
fn a_broken_allocation_is_named() {
    let folder = scratch();
    write(folder.path(), "queues", "localhost 1 q\nlocalhost many q\n");
    for (name, value, phrase) in [
        ("PBS_NODEFILE", "absent", "cannot read absent"),
        ("PE_HOSTFILE", "queues", "line 2: \"many\""),
        ("LSB_MCPU_HOSTS", "localhost", "no number of slots"),
    ] {
        run(mpirun(folder.path(), "true").env(name, value)).failure(&[name, phrase]);
        run(mpirun(folder.path(), "-H localhost true").env(name, value)).quiet_success();
    }
}
