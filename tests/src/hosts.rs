//! Hosts made from network namespaces, each with its own name, `/dev/shm` and a real sshd.
//!
//! ```no_run
//! use trunkline_tests::{Job, hosts::Hosts};
//!
//! let Some(hosts) = Hosts::new(2) else { return };
//! hosts.add_network("eth1", |index| format!("10.78.0.{}/24", index + 1));
//! let job = Job::new("hostname").across(&hosts);
//! assert_eq!(job.run().quiet_success().sorted_lines(), ["host0", "host1"]);
//! ```
//!
//! The namespaces have no names and no route to the outside, so tests can run side by side.

mod namespace;
mod slurm;

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::{have, run, scratch};
pub use namespace::Host;

/// Some hosts, `host0` and up, and the switch between them. All ends when this is dropped.
pub struct Hosts {
    hosts: Vec<Host>,
    switch: Host,
    folder: TempDir,
}

/// Two hosts that `eth0` and `eth1` both join.
pub fn two_rails() -> Option<Hosts> {
    Hosts::new(2).map(Hosts::with_second_rail)
}

impl Hosts {
    /// Hosts whose `eth0` is 10.77.0.1/24 and up. `None` if this machine cannot make them.
    pub fn new(count: usize) -> Option<Self> {
        let hosts = Self::unconnected(count)?;
        hosts.connect();
        Some(hosts)
    }

    /// Adds a second rail, `eth1`, with 10.78.0.1/24 and up.
    pub fn with_second_rail(self) -> Self {
        self.add_network("eth1", |index| format!("10.78.0.{}/24", index + 1));
        self
    }

    /// Adds the `eth0` that [`new`](Self::new) gives, and makes the names stand for its addresses.
    pub fn connect(&self) {
        self.add_network("eth0", |index| format!("10.77.0.{}/24", index + 1));
        self.resolve(|index| format!("10.77.0.{}", index + 1));
    }

    /// Hosts with only loopback. Follow with [`add_network`](Self::add_network) and
    /// [`resolve`](Self::resolve).
    pub fn unconnected(count: usize) -> Option<Self> {
        if !(["ip", "ssh", "sshd"].into_iter().all(have) && namespace::available()) {
            return None;
        }
        let folder = scratch();
        let path = folder.path().display();
        let mut keygen = Command::new("ssh-keygen");
        keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]);
        run(keygen.arg(folder.path().join("key"))).success();
        let client = format!(
            "IdentityFile {path}/key\nIdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\n\
             StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nLogLevel ERROR\n\
             KexAlgorithms curve25519-sha256\n"
        );
        let server = format!(
            "HostKey {path}/key\nAuthorizedKeysFile {path}/key.pub\nStrictModes no\nPidFile none\n\
             PasswordAuthentication no\nPermitRootLogin yes\nSetEnv HOME={path}\n"
        );
        for (name, text) in [
            ("ssh_config", &*client),
            ("sshd_config", &server),
            ("hosts", ""),
        ] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let mut hosts = Self {
            hosts: Vec::new(),
            switch: Host::new("switch"),
            folder,
        };
        for index in 0..count {
            hosts.hosts.push(hosts.boot(index));
        }
        Some(hosts)
    }

    fn boot(&self, index: usize) -> Host {
        let host = Host::new(&format!("host{index}"));
        let path = self.folder.path().display();
        host.sh(&format!(
            "mount --bind {path}/hosts /etc/hosts; mount --bind {path}/ssh_config /etc/ssh/ssh_config
             mount -t tmpfs none /dev/shm; mount -t tmpfs none /run; mkdir /run/sshd"
        ));
        let sshd = format!("exec $(command -v sshd) -D -e -f {path}/sshd_config");
        host.serve(&sshd, "Server listening");
        host
    }

    /// All names, as `mpirun -H` takes them.
    pub fn list(&self) -> String {
        self.iter().map(Host::name).collect::<Vec<_>>().join(",")
    }

    /// A file that every host sees.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Gives every host an `interface` on a new bridge of that name, with the space-separated
    /// addresses that `addresses` returns for the host's index.
    pub fn add_network(&self, interface: &str, addresses: impl Fn(usize) -> String) {
        self.switch.sh(&format!(
            "ip link add name {interface} up type bridge mcast_snooping 0"
        ));
        for index in 0..self.len() {
            self.add_cable(index, interface, &addresses(index));
            self.mend(index, interface);
        }
        self.iter()
            .for_each(|host| host.wait_for_carrier(interface));
    }

    /// Gives one host an `interface` that leads to the port [`port`](Self::port) of the
    /// [`switch`](Self::switch) and no further: a dead end, unless the test routes from there.
    pub fn add_cable(&self, index: usize, interface: &str, addresses: &str) {
        let (host, port) = (&self[index], Self::port(index, interface));
        self.switch.sh(&format!(
            "ip link add name {port} up type veth peer name {interface} netns {}",
            host.pid()
        ));
        host.sh(&format!(
            "for address in {addresses}; do ip address add $address dev {interface}; done
             ip link set {interface} up"
        ));
    }

    /// Sets the address that each host's name stands for, which is the one that ssh uses.
    pub fn resolve(&self, address: impl Fn(usize) -> String) {
        let lines = self
            .iter()
            .enumerate()
            .map(|(index, host)| format!("{} {}\n", address(index), host.name()));
        fs::write(
            self.file("hosts"),
            format!("127.0.0.1 localhost\n{}", lines.collect::<String>()),
        )
        .unwrap();
    }

    /// The namespace that holds the bridges and the far end of every cable.
    pub fn switch(&self) -> &Host {
        &self.switch
    }

    /// The switch's end of a host's interface.
    pub fn port(index: usize, interface: &str) -> String {
        format!("{interface}-{index}")
    }

    /// Silently drops all packets on one host's interface, which stays up.
    pub fn cut(&self, index: usize, interface: &str) {
        let port = Self::port(index, interface);
        self.switch.sh(&format!("ip link set {port} nomaster"));
    }

    /// Undoes [`cut`](Self::cut).
    pub fn mend(&self, index: usize, interface: &str) {
        self.switch.sh(&format!(
            "ip link set {} master {interface}",
            Self::port(index, interface)
        ));
    }
}

impl Deref for Hosts {
    type Target = [Host];

    fn deref(&self) -> &[Host] {
        &self.hosts
    }
}
