//! A module's address, and which of a peer's addresses a module pairs with.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::Ipv6Addr;

/// Ports of different kinds cannot talk to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fabric {
    InfiniBand,
    RoceV1,
    RoceV2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub fabric: Fabric,
    pub gid: Ipv6Addr,
    pub lid: u16,
    /// The queue pair that takes datagrams.
    pub ud_queue_pair: u32,
    /// The active MTU, as verbs encodes it.
    pub mtu: u32,
    /// How many RDMA reads it has under way or serves at once, per connection.
    pub reads: u8,
}

impl Address {
    /// The index of the address to connect to, for a process's `ordinal`th module. Equally near
    /// addresses are dealt out in turn, so that rails use different ports at both ends.
    pub fn choose(&self, ordinal: usize, theirs: &[Self]) -> Option<usize> {
        let best = theirs
            .iter()
            .filter_map(|other| self.nearness(other))
            .max()?;
        let is_best = |index: &usize| self.nearness(&theirs[*index]) == Some(best);
        (0..theirs.len()).filter(is_best).cycle().nth(ordinal)
    }

    /// 1 on the same subnet, 0 if a router may lead there, and none if nothing can.
    fn nearness(&self, other: &Self) -> Option<u8> {
        let is_ipv4 = self.gid.to_ipv4_mapped().is_some();
        if self.fabric != other.fabric || is_ipv4 != other.gid.to_ipv4_mapped().is_some() {
            return None;
        }
        // A GID has no mask, so this takes the usual /24 or /64.
        let host_bits = if is_ipv4 { 8 } else { 64 };
        let same_subnet = (self.gid.to_bits() ^ other.gid.to_bits()) >> host_bits == 0;
        (same_subnet || self.fabric != Fabric::InfiniBand).then_some(same_subnet.into())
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
            lid: 0,
            ud_queue_pair: 17,
            mtu: 5,
            reads: 16,
        }
    }

    #[test]
    fn rails_pair_by_subnet_and_then_in_turn() {
        let roce = |ip| at(Fabric::RoceV2, &format!("::ffff:{ip}"));
        let theirs = [roce("10.0.1.2"), roce("10.0.2.2"), roce("10.0.2.3")];
        assert_eq!(roce("10.0.1.1").choose(1, &theirs), Some(0));
        assert_eq!(roce("10.0.2.1").choose(0, &theirs), Some(1));
        assert_eq!(roce("10.0.2.1").choose(1, &theirs), Some(2));
        assert_eq!(roce("10.9.9.1").choose(4, &theirs), Some(1));
    }

    #[test]
    fn other_fabrics_families_and_infiniband_subnets_are_out_of_reach() {
        let theirs = [
            at(Fabric::InfiniBand, "fe80::2"),
            at(Fabric::RoceV2, "fd00::2"),
        ];
        assert_eq!(
            at(Fabric::InfiniBand, "fe80::1").choose(0, &theirs),
            Some(0)
        );
        assert_eq!(at(Fabric::InfiniBand, "fec0::1").choose(0, &theirs), None);
        assert_eq!(at(Fabric::RoceV1, "fd00::1").choose(0, &theirs), None);
        assert_eq!(
            at(Fabric::RoceV2, "::ffff:10.0.0.1").choose(0, &theirs),
            None
        );
    }
}
