//! The one line that a daemon prints: who it is and where it listens. It holds no secret.

use std::fmt;
use std::net::IpAddr;

use nix::net::if_::InterfaceFlags;

use super::secure::PublicKey;

const MARK: &str = "trunkline-daemon ";
/// The release, and a number that changes with what parent and daemon say to each other.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+3");
const MAX_ADDRESSES: usize = 64;

#[derive(Debug, PartialEq)]
pub struct Greeting {
    pub version: String,
    /// Slurm's name for the host, which tells apart the daemons of one `srun`.
    pub node: String,
    pub key: PublicKey,
    pub port: u16,
    pub addresses: Vec<IpAddr>,
}

impl Greeting {
    /// `None` for other lines, such as those that login scripts print.
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_once(MARK)?.1.split_whitespace();
        Some(Self {
            version: words.next()?.to_owned(),
            node: words.next()?.to_owned(),
            key: hex::FromHex::from_hex(words.next()?).ok()?,
            port: words.next()?.parse().ok()?,
            addresses: words
                .take(MAX_ADDRESSES)
                .map(|word| word.parse().ok())
                .collect::<Option<_>>()?,
        })
    }
}

impl fmt::Display for Greeting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            version,
            node,
            port,
            ..
        } = self;
        write!(f, "{MARK}{version} {node} {} {port}", hex::encode(self.key))?;
        self.addresses
            .iter()
            .try_for_each(|address| write!(f, " {address}"))
    }
}

/// The addresses of this host's interfaces that are up, except loopback, each with its IPv6 scope.
pub fn scoped_addresses() -> Vec<(IpAddr, u32)> {
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let up = interfaces.filter(|interface| interface.flags.contains(InterfaceFlags::IFF_UP));
    let addresses = up.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|v4| (IpAddr::V4(v4.ip()), 0));
        v4.or(address
            .as_sockaddr_in6()
            .map(|v6| (IpAddr::V6(v6.ip()), v6.scope_id())))
    });
    addresses
        .filter(|(address, _)| !address.is_loopback())
        .collect()
}

/// As [`scoped_addresses`], with those that need a scope last.
pub fn own_addresses() -> Vec<IpAddr> {
    let mut addresses = scoped_addresses();
    addresses.sort_by_key(|&(_, scope)| scope != 0);
    addresses.into_iter().map(|(address, _)| address).collect()
}
