//! Lists this host's network interfaces and applies the user's choice among them.

use ipnet::IpNet;
use std::io;
use std::net::IpAddr;

const LOOPBACK_MBPS: u64 = 20_000;
/// For virtual and wireless devices, which report no speed.
const UNKNOWN_MBPS: u64 = 1000;

/// An interface of this host or of a peer's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Interface {
    pub name: String,
    pub bandwidth_mbps: u64,
    /// Its addresses, each with its subnet; at least one.
    pub nets: Vec<IpNet>,
}

impl Interface {
    pub fn is_loopback(&self) -> bool {
        self.addresses().all(|address| address.is_loopback())
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.nets.iter().map(IpNet::addr)
    }

    pub fn first_address(&self, wanted_family: usize) -> Option<IpAddr> {
        self.addresses().find(|&ip| family(ip) == wanted_family)
    }
}

/// An index for what exists once per IP version: 0 for IPv4, 1 for IPv6.
pub(crate) fn family(address: IpAddr) -> usize {
    usize::from(address.is_ipv6())
}

pub(crate) enum Pattern {
    Name(String),
    Subnet(IpNet),
}

pub(crate) struct Filter {
    pub include: Vec<Pattern>,
    pub exclude: Vec<Pattern>,
    pub disabled_version: i64,
}

impl Filter {
    /// Reads a comma-separated list, or returns its first malformed entry.
    pub fn parse_list(text: &str) -> Result<Vec<Pattern>, &str> {
        let entries = text.split(',').map(str::trim);
        entries
            .filter(|entry| !entry.is_empty())
            .map(|entry| match (entry.parse(), entry.parse::<IpAddr>()) {
                (Ok(subnet), _) => Ok(Pattern::Subnet(subnet)),
                (_, Ok(address)) => Ok(Pattern::Subnet(address.into())),
                _ if entry.contains(['/', ' ', '^']) => Err(entry),
                _ => Ok(Pattern::Name(entry.to_owned())),
            })
            .collect()
    }

    fn allows(&self, label: &str, address: IpAddr) -> bool {
        let matches = |pattern: &Pattern| match pattern {
            Pattern::Name(name) => name == label || name == device(label),
            Pattern::Subnet(subnet) => subnet.contains(&address),
        };
        self.disabled_version != [4, 6][family(address)]
            && (self.include.is_empty() || self.include.iter().any(matches))
            && !self.exclude.iter().any(matches)
    }
}

/// The device behind a label such as `eth0:1`.
fn device(label: &str) -> &str {
    label.split_once(':').map_or(label, |(device, _)| device)
}

/// The labelled addresses of the interfaces that are up. Link-local IPv6 addresses are left out:
/// every link has the same subnet, so they say nothing about who can reach whom.
pub(crate) fn host_addresses() -> io::Result<Vec<(String, IpNet)>> {
    let addresses = trunkline_net::host_addresses()?.into_iter();
    let usable = (addresses.filter(|address| address.scope.is_none()))
        .filter_map(|it| Some((it.label, IpNet::with_netmask(it.ip, it.netmask).ok()?)));
    Ok(usable.collect())
}

/// Groups the addresses that pass `filter` into interfaces, the fastest first.
pub(crate) fn select(addresses: &[(String, IpNet)], filter: &Filter) -> Vec<Interface> {
    let mut interfaces: Vec<Interface> = Vec::new();
    for (label, net) in addresses {
        if !filter.allows(label, net.addr()) {
            continue;
        }
        let loopback = net.addr().is_loopback();
        // Routed hosts often keep their public address on the loopback device.
        let name = match device(label) {
            "lo" if !loopback => "lo_routed",
            name => name,
        };
        match interfaces.iter_mut().find(|known| known.name == name) {
            // One address is enough to reach this host from itself.
            Some(_) if loopback => {}
            Some(known) => known.nets.push(*net),
            None => interfaces.push(Interface {
                name: name.to_owned(),
                bandwidth_mbps: if loopback { LOOPBACK_MBPS } else { speed(name) },
                nets: vec![*net],
            }),
        }
    }
    interfaces.sort_by_key(|interface| std::cmp::Reverse(interface.bandwidth_mbps));
    interfaces
}

fn speed(name: &str) -> u64 {
    let text = std::fs::read_to_string(format!("/sys/class/net/{name}/speed")).unwrap_or_default();
    let reported = text.trim().parse().ok().filter(|&mbps| mbps > 0);
    reported.unwrap_or(UNKNOWN_MBPS)
}
