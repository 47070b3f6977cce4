//! Finds a port's GID, partition key and traffic class, each with the reason that users are given.
//!
//! Peers know the first two by value, and the adapter by their index in a table, which can change.

use crate::address::{FULL_MEMBER, Fabric};
use crate::settings::Settings;
use crate::verbs::Device;
use crate::verbs::sys::{IBV_LINK_LAYER_ETHERNET, ibv_port_attr};
use std::fs;
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;
use std::sync::atomic::{AtomicU8, AtomicU16, Ordering::Relaxed};

/// DSCP 26 with ECN, which is the class that switches usually make lossless.
const USUAL_LOSSLESS_CLASS: u8 = 106;

pub struct Gid {
    index: AtomicU8,
    pub value: Ipv6Addr,
    pub fabric: Fabric,
}

impl Gid {
    /// `folder` is the port's in sysfs.
    pub fn choose(
        device: &Device,
        port: u8,
        attributes: &ibv_port_attr,
        folder: &Path,
        settings: &Settings,
    ) -> Result<Self, String> {
        let read = |index| Self::read(device, port, attributes, folder, index);
        let indices = (0..=u8::MAX).take(attributes.gid_tbl_len as usize);
        if let Some(index) = settings.gid_index {
            return (indices.filter(|&it| it == index).find_map(read)).ok_or_else(|| {
                format!("has no GID at btl_openib_gid_index {index}; leave it at -1")
            });
        }
        let gids = indices.filter_map(read);
        (gids.clone().find(|gid| gid.rank() == 0))
            .or_else(|| gids.min_by_key(Self::rank))
            .ok_or_else(|| "has no GID; give its interface an address".into())
    }

    fn read(
        device: &Device,
        port: u8,
        attributes: &ibv_port_attr,
        folder: &Path,
        index: u8,
    ) -> Option<Self> {
        let value = device.gid(port, index)?;
        let kind = || fs::read_to_string(folder.join(format!("gid_attrs/types/{index}")));
        let fabric = match attributes.link_layer {
            IBV_LINK_LAYER_ETHERNET if kind().is_ok_and(|it| it.contains("v2")) => Fabric::RoceV2,
            IBV_LINK_LAYER_ETHERNET => Fabric::RoceV1,
            _ => Fabric::InfiniBand,
        };
        Some(Self {
            index: index.into(),
            value,
            fabric,
        })
    }

    pub fn index(&self) -> u8 {
        self.index.load(Relaxed)
    }

    /// Finds its entry afresh, and returns false if it has none. When a RoCE link comes back, an
    /// entry that is still in use is not given out again.
    pub fn follow(
        &self,
        device: &Device,
        port: u8,
        attributes: &ibv_port_attr,
        folder: &Path,
    ) -> bool {
        let is_own = |&index: &u8| {
            Self::read(device, port, attributes, folder, index)
                .is_some_and(|it| (it.value, it.fabric) == (self.value, self.fabric))
        };
        let all = (0..=u8::MAX).take(attributes.gid_tbl_len as usize);
        let found = [self.index()].into_iter().chain(all).find(is_own);
        found.inspect(|&it| self.index.store(it, Relaxed)).is_some()
    }

    /// Lower is better: RoCE v2 can be routed, and link-local addresses cannot.
    fn rank(&self) -> u8 {
        match (self.fabric, self.value.to_canonical()) {
            (Fabric::InfiniBand, _) => 0,
            (Fabric::RoceV2, IpAddr::V4(ip)) if !ip.is_link_local() => 0,
            (Fabric::RoceV2, IpAddr::V6(ip)) if !ip.is_unicast_link_local() => 1,
            (Fabric::RoceV2, _) => 2,
            (Fabric::RoceV1, _) => 3,
        }
    }

    /// A GID has no mask, so this is that of its interface, or else the usual /24 or /64.
    pub fn host_bits(&self) -> u8 {
        let ip = self.value.to_canonical();
        let interfaces = (self.fabric != Fabric::InfiniBand).then(trunkline_net::host_addresses);
        let interface = interfaces
            .into_iter()
            .flatten()
            .flatten()
            .find(|it| it.ip == ip);
        let bits = interface.map_or(0, |interface| match interface.netmask {
            IpAddr::V4(mask) => mask.to_bits().count_zeros(),
            IpAddr::V6(mask) => mask.to_bits().count_zeros(),
        });
        match bits {
            0 if ip.is_ipv4() => 8,
            0 => 64,
            bits => bits as u8,
        }
    }
}

pub struct Partition {
    index: AtomicU16,
    pub key: u16,
    pub reason: &'static str,
}

impl Partition {
    pub fn choose(
        device: &Device,
        port: u8,
        attributes: &ibv_port_attr,
        settings: &Settings,
    ) -> Result<Self, String> {
        let entry = |index| Some((index, device.partition_key(port, index)?));
        let table = (0..attributes.pkey_tbl_len).filter_map(entry);
        // A table may list a partition twice, once for each kind of membership.
        let best = |is_wanted: &dyn Fn(u16) -> bool| {
            let mut wanted = table.clone().filter(|&(_, key)| is_wanted(key));
            (wanted.clone().find(|(_, key)| key & FULL_MEMBER != 0)).or_else(|| wanted.next())
        };
        let (found, reason) = match (settings.pkey_index, settings.pkey) {
            (Some(index), _) => (
                table.clone().find(|it| it.0 == index),
                "as btl_openib_pkey_index says",
            ),
            (_, Some(pkey)) => (
                best(&|key| key & !FULL_MEMBER == pkey),
                "as btl_openib_pkey says",
            ),
            _ => match best(&|_| true) {
                Some(full) if full.1 & FULL_MEMBER != 0 => {
                    (Some(full), "the first with full membership")
                }
                limited => (limited, "the first, since none has full membership"),
            },
        };
        found
            .map(|(index, key)| Self {
                index: index.into(),
                key,
                reason,
            })
            .ok_or_else(|| {
                let keys: Vec<_> = table
                    .map(|(index, key)| format!("{key:#06x} at {index}"))
                    .collect();
                let wanted = match (settings.pkey_index, settings.pkey) {
                    (Some(index), _) => format!("at btl_openib_pkey_index {index}"),
                    (_, Some(pkey)) => format!("for btl_openib_pkey {pkey:#06x}"),
                    _ => return "has no partition key; check the subnet manager".into(),
                };
                format!(
                    "has no partition {wanted}; choose among {}",
                    keys.join(", ")
                )
            })
    }

    pub fn index(&self) -> u16 {
        self.index.load(Relaxed)
    }

    /// Finds its entry afresh, and returns false if it has none.
    pub fn follow(&self, device: &Device, port: u8, attributes: &ibv_port_attr) -> bool {
        let mut indices = [self.index()].into_iter().chain(0..attributes.pkey_tbl_len);
        let found = indices.find(|&index| device.partition_key(port, index) == Some(self.key));
        found.inspect(|&it| self.index.store(it, Relaxed)).is_some()
    }
}

pub struct TrafficClass {
    pub value: u8,
    pub reason: &'static str,
}

impl TrafficClass {
    /// `folder` is the device's in sysfs.
    pub fn choose(folder: &Path, port: u8, fabric: Fabric, settings: &Settings) -> Self {
        let of_site = || {
            let rules = fs::read_to_string(folder.join(format!("tc/{port}/traffic_class"))).ok()?;
            let global = rules
                .lines()
                .find_map(|it| it.strip_prefix("Global tclass="));
            global?.trim().parse().ok()
        };
        let (value, reason) = match (settings.traffic_class, fabric) {
            (Some(value), _) => (value, "as btl_openib_traffic_class says"),
            (None, Fabric::RoceV2) => match of_site() {
                Some(value) => (value, "the site's, from sysfs"),
                None => (USUAL_LOSSLESS_CLASS, "the usual lossless one"),
            },
            (None, _) => (0, "only RoCE v2 needs one"),
        };
        Self { value, reason }
    }
}
