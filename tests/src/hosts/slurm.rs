//! A real Slurm cluster on the hosts.

use std::env::consts::ARCH;
use std::fs;
use std::process::Command;

use super::Hosts;
use crate::{DEADLINE, have, run, wait_until};

impl Hosts {
    /// Starts Slurm, with its controller on `host0` and two CPUs on every host. False if it is not
    /// installed.
    pub fn start_slurm(&self) -> bool {
        // Slurm opens PMIx by the name that only the development package has.
        let pmix = format!("/usr/lib/{ARCH}-linux-gnu/pmix2/lib/libpmix.so");
        if !["munged", "slurmctld", "slurmd", "srun", &pmix]
            .into_iter()
            .all(have)
        {
            return false;
        }
        let path = self.folder.path().display();
        let settings = format!(
            "ClusterName=test\nSlurmctldHost=host0\nSlurmUser=root\nAuthInfo=socket={path}/munge\n\
             StateSaveLocation={path}\nSlurmdSpoolDir=/run/slurmd\nSlurmdPidFile=/run/slurmd.pid\n\
             SlurmctldPidFile=/run/slurmctld.pid\nProctrackType=proctrack/linuxproc\n\
             TaskPlugin=task/none\nMpiDefault=none\nSelectType=select/cons_tres\n\
             SelectTypeParameters=CR_CPU\nSlurmdParameters=config_overrides\nMailProg=/bin/true\n\
             SchedulerParameters=bf_interval=1\nTmpFS=/run\n\
             NodeName={} CPUs=2\nPartitionName=all Nodes=ALL Default=YES\n",
            self.list()
        );
        fs::write(self.file("slurm.conf"), settings).unwrap();
        fs::write(self.file("cgroup.conf"), "CgroupPlugin=cgroup/v1\n").unwrap();
        self[0].serve(
            &format!(
                "mungekey --create --keyfile={path}/munge.key
                 exec munged --force --foreground --socket={path}/munge --key-file={path}/munge.key \
                 --pid-file=/run/munge.pid --seed-file=/run/munge.seed"
            ),
            "work thread",
        );
        let start = |server| format!("SLURM_CONF={path}/slurm.conf exec {server} -D");
        self[0].serve(&start("slurmctld"), "Running as primary");
        self.iter()
            .for_each(|host| host.serve(&start("slurmd"), "slurmd started"));
        let states = || run(self.slurm("sinfo").args(["--noheader", "--format=%t"]));
        assert!(
            wait_until(DEADLINE, || states().stdout == "idle\n"),
            "{}",
            states()
        );
        true
    }

    /// One of Slurm's commands, on `host0`.
    pub fn slurm(&self, program: &str) -> Command {
        let mut command = self[0].command(program);
        command.env("SLURM_CONF", self.file("slurm.conf"));
        // These say so on standard error when the job before has yet to give back its nodes.
        if matches!(program, "srun" | "salloc") {
            command.arg("--quiet");
        }
        command
    }
}
