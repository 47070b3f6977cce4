//! Lists this host's IP addresses. Each user picks those that it can publish or dial from.

use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use std::io;
use std::net::IpAddr;

/// An address of an interface that is up.
pub struct HostAddress {
    /// The interface's name, or an alias such as `eth0:1`.
    pub label: String,
    /// The address.
    pub ip: IpAddr,
    /// The mask of its subnet.
    pub netmask: IpAddr,
    /// The interface's index if this is a link-local IPv6 address, which means nothing without it.
    pub scope: Option<u32>,
    /// Whether the interface has a carrier.
    pub is_running: bool,
}

/// The addresses in the kernel's order, with those of loopback.
pub fn host_addresses() -> io::Result<Vec<HostAddress>> {
    let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|entry| {
        let address = entry
            .address
            .filter(|_| entry.flags.contains(InterfaceFlags::IFF_UP))?;
        let link_local = address
            .as_sockaddr_in6()
            .filter(|v6| v6.ip().is_unicast_link_local());
        Some(HostAddress {
            label: entry.interface_name,
            ip: ip(address)?,
            netmask: ip(entry.netmask?)?,
            scope: link_local.map(|v6| v6.scope_id()),
            is_running: entry.flags.contains(InterfaceFlags::IFF_RUNNING),
        })
    });
    Ok(addresses.collect())
}

fn ip(address: SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
    v4.or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
}
