//! A module's address, and which of a peer's addresses a module pairs with.

use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::fmt;
use std::net::Ipv6Addr;

/// Starts a published address, and changes with the protocol. No earlier release can read it.
const VERSION: u8 = 0x42;
/// The bit of a partition key that makes a port a full member.
pub const FULL_MEMBER: u16 = 0x8000;

/// Ports of different kinds cannot talk to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fabric {
    InfiniBand,
    RoceV1,
    RoceV2,
}

/// What a port is to its process, best first. All but the best that reach a peer stand by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    Preferred,
    /// Another adapter is nearer to the process.
    Far,
    /// Another port is much faster.
    Slow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub fabric: Fabric,
    pub gid: Ipv6Addr,
    /// How many of the GID's last bits differ within its subnet.
    pub host_bits: u8,
    pub lid: u16,
    pub partition_key: u16,
    pub role: Role,
    pub bandwidth_mbps: u32,
    /// The queue pair that takes datagrams, and the responder's.
    pub ud_queue_pair: u32,
    pub ping_queue_pair: u32,
    /// The active MTU, as verbs encodes it.
    pub mtu: u8,
    /// How many RDMA reads it has under way or serves at once, per connection.
    pub reads: u8,
}

impl Address {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![VERSION]).expect("plain numbers always serialise")
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes.strip_prefix(&[VERSION])?).ok()
    }

    /// The longest datagram between the two ports.
    pub fn mtu_with(&self, other: &Self) -> usize {
        128 << self.mtu.min(other.mtu).clamp(1, 5)
    }

    /// The index of the address to connect to, for a process's `ordinal`th module of its role, or
    /// why there is none. Ports pair within a subnet, and then with their like, so that ports
    /// which stand by do not depend on the preferred ones. Equals are dealt out in turn.
    pub fn choose(&self, ordinal: usize, theirs: &[Self]) -> Result<usize, String> {
        let merit = |other: &Self| {
            let is_local = self.shares_subnet(other).ok()?;
            Some((is_local, other.role == self.role, Reverse(other.role)))
        };
        let best = theirs.iter().filter_map(merit).max();
        let is_best = |index: &usize| best.is_some() && merit(&theirs[*index]) == best;
        let chosen = (0..theirs.len()).filter(is_best).cycle().nth(ordinal);
        chosen.ok_or_else(|| {
            let obstacle =
                |other: &Self| Some(format!("{other} ({})", self.shares_subnet(other).err()?));
            let obstacles: Vec<_> = theirs.iter().filter_map(obstacle).collect();
            format!("{self} cannot reach {}", obstacles.join(" or "))
        })
    }

    /// False if only a router may lead there, and an error if nothing can.
    fn shares_subnet(&self, other: &Self) -> Result<bool, String> {
        let is_ipv4 = |it: &Self| it.gid.to_ipv4_mapped().is_some();
        let host_bits = self.host_bits.max(other.host_bits).min(127);
        let is_local = (self.gid.to_bits() ^ other.gid.to_bits()) >> host_bits == 0;
        let (own_key, their_key) = (self.partition_key, other.partition_key);
        if self.fabric != other.fabric {
            Err("the link layers differ".into())
        } else if is_ipv4(self) != is_ipv4(other) {
            Err("one is IPv4 and one IPv6; set btl_openib_gid_index".into())
        } else if !is_local && self.fabric == Fabric::InfiniBand {
            Err("the subnets differ".into())
        } else if (own_key ^ their_key) & !FULL_MEMBER != 0 {
            Err(format!(
                "the partition keys are {own_key:#06x} and {their_key:#06x}; set btl_openib_pkey \
                 to one that both ports have"
            ))
        } else if (own_key | their_key) & FULL_MEMBER == 0 {
            Err(format!(
                "both are limited members of the partition {own_key:#06x}; have the subnet manager \
                 give them a full partition key"
            ))
        } else {
            Ok(is_local)
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gid = self.gid.to_canonical();
        match self.fabric {
            Fabric::InfiniBand => write!(formatter, "InfiniBand {gid} (LID {})", self.lid),
            Fabric::RoceV1 => write!(formatter, "RoCE v1 {gid}"),
            Fabric::RoceV2 => write!(formatter, "RoCE v2 {gid}"),
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn at(fabric: Fabric, gid: &str) -> Address {
        Address {
            fabric,
            gid: gid.parse().unwrap(),
            host_bits: if gid.contains('.') { 8 } else { 64 },
            lid: u16::MAX,
            partition_key: 0xffff,
            role: Role::Preferred,
            bandwidth_mbps: 800_000,
            ud_queue_pair: 0xff_ffff,
            ping_queue_pair: 0xff_fffe,
            mtu: 5,
            reads: 16,
        }
    }

    fn roce(ip: &str) -> Address {
        at(Fabric::RoceV2, &format!("::ffff:{ip}"))
    }

    #[test]
    fn rails_pair_by_subnet_and_then_in_turn() {
        let theirs = [roce("10.0.1.2"), roce("10.0.2.2"), roce("10.0.2.3")];
        assert_eq!(roce("10.0.1.1").choose(1, &theirs), Ok(0));
        assert_eq!(roce("10.0.2.1").choose(0, &theirs), Ok(1));
        assert_eq!(roce("10.0.2.1").choose(1, &theirs), Ok(2));
        assert_eq!(roce("10.9.9.1").choose(4, &theirs), Ok(1));
        let wide = |ip| Address {
            host_bits: 16,
            ..roce(ip)
        };
        assert_eq!(
            wide("10.2.0.1").choose(0, &[wide("10.1.7.1"), wide("10.2.7.1")]),
            Ok(1)
        );
    }

    #[test]
    fn ports_pair_with_their_like_or_else_with_the_best() {
        let with = |role| Address {
            role,
            ..roce("10.0.0.1")
        };
        let theirs = [with(Role::Far), with(Role::Preferred)];
        assert_eq!(with(Role::Preferred).choose(1, &theirs), Ok(1));
        assert_eq!(with(Role::Far).choose(0, &theirs), Ok(0));
        assert_eq!(with(Role::Slow).choose(0, &theirs), Ok(1));
    }

    #[test]
    fn other_fabrics_families_subnets_and_partitions_are_out_of_reach() {
        let keyed = |partition_key| Address {
            partition_key,
            ..at(Fabric::InfiniBand, "fe80::2")
        };
        let theirs = [keyed(0x7fff), at(Fabric::RoceV2, "fd00::2")];
        assert_eq!(keyed(0xffff).choose(0, &theirs), Ok(0));
        for (own, obstacle) in [
            (at(Fabric::InfiniBand, "fec0::1"), "subnets differ"),
            (at(Fabric::RoceV1, "fd00::1"), "link layers differ"),
            (roce("10.0.0.1"), "one is IPv4"),
            (keyed(0x8001), "0x8001 and 0x7fff"),
            (keyed(0x7fff), "limited members"),
        ] {
            let reason = own.choose(0, &theirs).unwrap_err();
            assert!(reason.contains(obstacle), "{reason}");
        }
    }
}
