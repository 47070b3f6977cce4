//! The contact line, which a daemon prints for its parent: its version, its public key and where it
//! listens. It holds no secret.

use std::fmt;
use std::net::IpAddr;

use trunkline_net::noise::PublicKey;
use trunkline_net::{HostAddress, host_addresses};

const MARK: &str = "trunkline-daemon ";
/// The release, and a number that changes with what parent and daemon say to each other.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+9");
const MAX_ADDRESSES: usize = 64;

#[derive(Debug, PartialEq)]
pub struct ContactInfo {
    pub version: String,
    /// Slurm's name for the host, which tells apart the daemons of one `srun`.
    pub node: String,
    pub key: PublicKey,
    pub port: u16,
    pub addresses: Vec<IpAddr>,
}

impl ContactInfo {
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

impl fmt::Display for ContactInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (version, node, key) = (&self.version, &self.node, hex::encode(self.key));
        write!(f, "{MARK}{version} {node} {key} {}", self.port)?;
        self.addresses.iter().try_for_each(|ip| write!(f, " {ip}"))
    }
}

/// This host's addresses without loopback, those that need a scope last.
pub fn external_addresses() -> Vec<HostAddress> {
    let mut addresses = host_addresses().unwrap_or_default();
    addresses.retain(|address| !address.ip.is_loopback());
    addresses.sort_by_key(|address| address.scope.is_some());
    addresses
}

/// The same, without what else is known of them.
pub fn own_addresses() -> Vec<IpAddr> {
    external_addresses()
        .iter()
        .map(|address| address.ip)
        .collect()
}
