//! Makes the hosts and rails for the jobs that span several hosts.

use std::process::Command;

use trunkline_tests::hosts::Hosts;

/// The interfaces of [`Network::Rails`]. The launcher keeps `eth0` to itself.
pub const RAILS: [&str; 2] = ["rail0", "rail1"];

/// Hosts made from network namespaces, with a rank on each.
#[derive(Clone)]
pub enum Network {
    /// Joined by one switch.
    Plain,
    /// Also joined by two rails of these rates in Mbit/s, of which the job uses those listed.
    Rails { rates: [u32; 2], used: String },
}

impl Network {
    /// Makes the hosts and points `mpirun` at them. `None` if this machine cannot make them.
    pub fn prepare(&self, count: usize, mpirun: &mut Command) -> Option<Hosts> {
        let hosts = Hosts::new(count)?;
        if let Self::Rails { rates, used } = self {
            for (number, (rail, rate)) in RAILS.into_iter().zip(rates).enumerate() {
                hosts.add_network(rail, |index| format!("10.78.{number}.{}/24", index + 1));
                hosts[0].sh(&format!(
                    "tc qdisc add dev {rail} root tbf rate {rate}mbit burst 128k latency 20ms"
                ));
            }
            mpirun.args(["--mca", "btl_tcp_if_include", used]);
        }
        hosts[0].enter(mpirun.args(["-H", &hosts.list()]));
        Some(hosts)
    }
}
