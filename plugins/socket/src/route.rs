//! Pairs the modules of two processes, one to one.
//!
//! Both processes work from the same two lists and get the same pairs, so a connection serves the
//! same two modules whichever of them makes it.

use crate::address::Address;
use crate::interface::Interface;
use ipnet::IpNet;
use std::net::{IpAddr, SocketAddr};

/// How one module reaches a peer.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Route {
    /// The index of the peer's module.
    pub remote: usize,
    /// The addresses to try, the likeliest first.
    pub candidates: Vec<SocketAddr>,
    /// Whether to bind, because another interface here is on the same subnet.
    pub bind: bool,
    /// Whether this is a guess through routers, beside better rails on shared subnets.
    pub standby: bool,
    /// Whether no other module reaches the peer.
    pub sole: bool,
}

/// The modules of two processes.
pub(crate) struct Sides<'a> {
    pub local: &'a [Interface],
    pub remote: &'a [Address],
    pub same_host: bool,
    /// Whether this process has the lower ID, which settles ties alike on both sides.
    pub leads: bool,
}

/// A module that takes part in the pairing, with the addresses that count.
struct End {
    index: usize,
    nets: Vec<IpNet>,
}

fn same_subnet(a: &IpNet, b: &IpNet) -> bool {
    a.contains(&b.addr()) && b.contains(&a.addr())
}

impl End {
    fn meets(&self, net: &IpNet) -> bool {
        self.nets.iter().any(|own| same_subnet(own, net))
    }

    fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.nets.iter().map(IpNet::addr)
    }
}

/// The modules that face a network, without the addresses in `ignored`.
fn ends<'a>(interfaces: impl Iterator<Item = &'a Interface>, ignored: &[IpAddr]) -> Vec<End> {
    let end = |(index, interface): (usize, &Interface)| {
        let mut nets = interface.nets.clone();
        nets.retain(|net| !net.addr().is_loopback() && !ignored.contains(&net.addr()));
        (!nets.is_empty()).then_some(End { index, nets })
    };
    interfaces.enumerate().filter_map(end).collect()
}

/// Takes the pairs that share a subnet out of both lists.
fn take_neighbours(leader: &mut Vec<End>, follower: &mut Vec<End>) -> Vec<(End, End)> {
    let mut pairs = Vec::new();
    for end in std::mem::take(leader) {
        let meets = |other: &End| other.nets.iter().any(|net| end.meets(net));
        match follower.iter().position(meets) {
            Some(position) => pairs.push((end, follower.remove(position))),
            None => leader.push(end),
        }
    }
    pairs
}

impl Sides<'_> {
    /// The route of the local module `index`, or why it has none.
    pub fn route(&self, index: usize) -> Result<Route, &'static str> {
        let local = self.local.iter().position(Interface::is_loopback);
        let remote = self.remote_interfaces().position(Interface::is_loopback);
        let route = match (local, remote) {
            (Some(local), Some(remote)) if self.same_host && local == index => Route {
                remote,
                candidates: self.candidates(remote, self.remote[remote].interface.addresses()),
                bind: false,
                standby: false,
                sole: true,
            },
            (Some(_), Some(_)) if self.same_host => return Err("loopback serves this host"),
            _ if local == Some(index) && self.same_host => {
                return Err("the peer does not use loopback");
            }
            _ if local == Some(index) => return Err("the peer is on another host"),
            _ => self.network_route(index)?,
        };
        if route.candidates.is_empty() {
            return Err("the peer does not listen on the matching interface");
        }
        Ok(route)
    }

    fn remote_interfaces(&self) -> impl Iterator<Item = &Interface> {
        self.remote.iter().map(|address| &address.interface)
    }

    fn candidates(&self, remote: usize, ips: impl Iterator<Item = IpAddr>) -> Vec<SocketAddr> {
        ips.filter_map(|ip| self.remote[remote].at(ip)).collect()
    }

    /// An address that both hosts have, as a container bridge does, leads back here. If a side has
    /// no others, though, the two may well share one network stack.
    fn distinct_ends(&self) -> (Vec<End>, Vec<End>) {
        let both = |ignored: &[IpAddr]| {
            let local = ends(self.local.iter(), ignored);
            (local, ends(self.remote_interfaces(), ignored))
        };
        let remote_has = |ip: &IpAddr| {
            let mut addresses = self.remote_interfaces().flat_map(Interface::addresses);
            addresses.any(|other| other == *ip)
        };
        let addresses = self.local.iter().flat_map(Interface::addresses);
        let shared: Vec<_> = addresses.filter(remote_has).collect();
        let (local, remote) = both(&shared);
        if self.same_host || local.is_empty() || remote.is_empty() {
            return both(&[]);
        }
        (local, remote)
    }

    fn network_route(&self, index: usize) -> Result<Route, &'static str> {
        let (mut local, mut remote) = self.distinct_ends();
        if remote.is_empty() {
            return Err("the peer uses only its loopback interface");
        }
        if !local.iter().any(|end| end.index == index) {
            return Err("the peer's host has this interface's address too");
        }
        let pairs = if self.leads {
            take_neighbours(&mut local, &mut remote)
        } else {
            let pairs = take_neighbours(&mut remote, &mut local).into_iter();
            pairs.map(|(theirs, ours)| (ours, theirs)).collect()
        };
        let routed = local.first().zip(remote.first());
        let sole = pairs.len() + usize::from(routed.is_some()) == 1;

        if let Some((ours, theirs)) = pairs.iter().find(|(ours, _)| ours.index == index) {
            let mut nets = theirs.nets.clone();
            nets.sort_by_key(|net| !ours.meets(net));
            let local_nets = self.local.iter().flat_map(|interface| &interface.nets);
            return Ok(Route {
                remote: theirs.index,
                candidates: self.candidates(theirs.index, nets.iter().map(IpNet::addr)),
                bind: local_nets.filter(|net| same_subnet(net, &nets[0])).count() > 1,
                standby: false,
                sole,
            });
        }
        // Only the routers know which of the other interfaces lead to each other, so one pair of
        // modules stands for them all and tries every address.
        match routed {
            Some((ours, theirs)) if ours.index == index => Ok(Route {
                remote: theirs.index,
                candidates: self.candidates(theirs.index, remote.iter().flat_map(End::addresses)),
                bind: false,
                standby: !pairs.is_empty(),
                sole,
            }),
            _ => Err("the peer has no free interface on this subnet"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A process with a module for each entry, which lists addresses. Module N has the port N + 1.
    fn process(interfaces: &[impl AsRef<str>]) -> Vec<Address> {
        let address = |(index, nets): (usize, &str)| {
            let line = format!("{index} {0} {0} 1000 eth{index} {nets}", index + 1);
            let address = Address::decode(line.as_bytes()).unwrap();
            assert_eq!(address.encode(), line.as_bytes());
            address
        };
        interfaces
            .iter()
            .map(AsRef::as_ref)
            .enumerate()
            .map(address)
            .collect()
    }

    fn routes(
        local: &[Address],
        remote: &[Address],
        same_host: bool,
        leads: bool,
    ) -> Vec<Option<Route>> {
        let local: Vec<_> = local.iter().map(|own| own.interface.clone()).collect();
        let sides = Sides {
            local: &local,
            remote,
            same_host,
            leads,
        };
        (0..local.len())
            .map(|index| sides.route(index).ok())
            .collect()
    }

    fn candidates(local: &[&str], remote: &[&str], same_host: bool) -> Vec<String> {
        let routes = routes(&process(local), &process(remote), same_host, true);
        let text = |route: Route| format!("{:?}", route.candidates);
        routes
            .into_iter()
            .map(|route| route.map(text).unwrap_or_default())
            .collect()
    }

    #[test]
    fn one_host_uses_only_loopback() {
        let both = ["127.0.0.1/8", "10.0.0.1/24"];
        assert_eq!(candidates(&both, &both, true), ["[127.0.0.1:1]", ""]);
        assert_eq!(candidates(&both[1..], &both[1..], true), ["[10.0.0.1:1]"]);
    }

    #[test]
    fn subnets_pair_up_and_a_repeated_bridge_does_not() {
        let local = ["127.0.0.1/8", "172.17.0.1/16", "10.0.0.1/24", "fd00::1/64"];
        let remote = ["127.0.0.1/8", "fd00::2/64", "172.17.0.1/16", "10.0.0.2/24"];
        assert_eq!(
            candidates(&local, &remote, false),
            ["", "", "[10.0.0.2:4]", "[[fd00::2]:2]"]
        );
    }

    #[test]
    fn one_module_tries_every_routed_address() {
        let (local, remote) = (
            ["10.1.0.1/24", "10.2.0.1/24"],
            ["10.3.0.1/24", "10.4.0.1/24"],
        );
        assert_eq!(
            candidates(&local, &remote, false),
            ["[10.3.0.1:1, 10.4.0.1:1]", ""]
        );
    }

    #[test]
    fn both_sides_find_the_same_pairs() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let [a, b] = [(); 2].map(|()| {
                let count = random.usize(1..5);
                let mut net = || {
                    format!(
                        "10.0.{}.{}/{}",
                        random.u8(..4),
                        random.u8(1..4),
                        random.u8(23..25)
                    )
                };
                let nets: Vec<_> = (0..count).map(|_| format!("{} {}", net(), net())).collect();
                process(&nets)
            });
            let same_host = random.bool();
            let (there, back) = (
                routes(&a, &b, same_host, true),
                routes(&b, &a, same_host, false),
            );
            assert!(there.iter().any(Option::is_some), "seed {seed}");
            for (ours, theirs) in [(&there, &back), (&back, &there)] {
                for (index, route) in ours.iter().enumerate() {
                    let Some(route) = route else { continue };
                    let reverse = theirs[route.remote]
                        .as_ref()
                        .map(|back| (back.remote, back.standby));
                    assert_eq!(reverse, Some((index, route.standby)), "seed {seed}");
                }
            }
        }
    }
}
