//! A module publishes its [`Address`] in the modex as one line, such as
//! `1 40123 0 10000 eth0 10.0.0.5/24`, and reads those of a peer when the peer is added.

use crate::interface::{Interface, family};
use std::net::{IpAddr, SocketAddr};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    /// The module's place among those of its process.
    pub index: usize,
    /// Where it listens, by `family`; 0 where it does not.
    pub ports: [u16; 2],
    pub interface: Interface,
}

impl Address {
    pub fn encode(&self) -> Vec<u8> {
        let (index, [v4, v6], interface) = (self.index, self.ports, &self.interface);
        let (name, bandwidth_mbps) = (&interface.name, interface.bandwidth_mbps);
        let nets: String = interface.nets.iter().map(|net| format!(" {net}")).collect();
        format!("{index} {v4} {v6} {bandwidth_mbps} {name}{nets}").into_bytes()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(bytes).ok()?.split(' ');
        let address = Self {
            index: words.next()?.parse().ok()?,
            ports: [words.next()?.parse().ok()?, words.next()?.parse().ok()?],
            interface: Interface {
                bandwidth_mbps: words.next()?.parse().ok()?,
                name: words.next()?.to_owned(),
                nets: words.map(|net| net.parse().ok()).collect::<Option<_>>()?,
            },
        };
        (!address.interface.nets.is_empty()).then_some(address)
    }

    /// The module's port at one of its host's addresses, if it listens for that IP version.
    pub fn at(&self, ip: IpAddr) -> Option<SocketAddr> {
        let port = self.ports[family(ip)];
        (port != 0).then(|| SocketAddr::new(ip, port))
    }
}

/// Takes `bytes` as an address and as a list of interfaces.
#[cfg(fuzzing)]
pub fn fuzz_address(bytes: &[u8]) {
    if let Some(address) = Address::decode(bytes) {
        assert_eq!(Address::decode(&address.encode()), Some(address));
    }
    let _ = crate::interface::Filter::parse_list(&String::from_utf8_lossy(bytes));
}
