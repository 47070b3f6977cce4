//! An active port: its GID, its figures and the path from it to a peer.

use crate::address::{Address, Fabric};
use crate::settings::Settings;
use crate::verbs::Device;
use crate::verbs::sys::*;
use std::fs;
use std::net::Ipv6Addr;

pub const SYSFS: &str = "/sys/class/infiniband";

/// More RDMA reads at once than this gain nothing.
const MOST_READS: i32 = 16;

pub struct Port {
    /// As in `mlx5_0:1`.
    pub name: String,
    pub number: u8,
    pub attributes: ibv_port_attr,
    pub settings: Settings,
    gid: Gid,
    pub device: Device,
}

#[derive(Clone, Copy)]
struct Gid {
    index: u8,
    value: Ipv6Addr,
    fabric: Fabric,
}

impl Gid {
    /// Lower is better: RoCE v2 can be routed, and link-local addresses cannot.
    fn rank(&self) -> u8 {
        match self.fabric {
            Fabric::InfiniBand => 0,
            Fabric::RoceV2 if self.value.to_ipv4_mapped().is_some() => 0,
            Fabric::RoceV2 if !self.value.is_unicast_link_local() => 1,
            Fabric::RoceV2 => 2,
            Fabric::RoceV1 => 3,
        }
    }
}

impl Port {
    /// Examines a port, or says why it is unusable.
    pub fn new(
        device: Device,
        device_name: &str,
        number: u8,
        settings: &Settings,
    ) -> Result<Self, String> {
        let name = format!("{device_name}:{number}");
        let attributes =
            (device.port(number)).map_err(|cause| format!("{name} cannot be queried: {cause}"))?;
        if attributes.state != IBV_PORT_ACTIVE {
            return Err(format!("{name} is not active"));
        }
        if device.limits.max_srq == 0 {
            return Err(format!("{name} has no shared receive queues"));
        }
        if settings.pkey_index >= attributes.pkey_tbl_len.max(1) {
            return Err(format!(
                "{name} has no partition at btl_openib_pkey_index {}",
                settings.pkey_index
            ));
        }
        let read_gid = |index| {
            let value = device.gid(number, index)?;
            let fabric = match attributes.link_layer {
                IBV_LINK_LAYER_ETHERNET => roce_version(device_name, number, index),
                _ => Fabric::InfiniBand,
            };
            Some(Gid {
                index,
                value,
                fabric,
            })
        };
        let gid = match settings.gid_index {
            Some(index) => read_gid(index).ok_or_else(|| {
                format!("{name} has no GID at btl_openib_gid_index {index}; leave it at -1")
            })?,
            None => {
                let indices = (0..=u8::MAX).take(attributes.gid_tbl_len as usize);
                let gids = indices.filter_map(read_gid);
                (gids.clone().find(|gid| gid.rank() == 0))
                    .or_else(|| gids.min_by_key(Gid::rank))
                    .ok_or_else(|| format!("{name} has no GID; give its interface an address"))?
            }
        };
        log::info!(
            "{name} uses GID {} ({:?}, {})",
            gid.index,
            gid.fabric,
            gid.value
        );
        Ok(Self {
            name,
            number,
            attributes,
            settings: settings.clone(),
            gid,
            device,
        })
    }

    pub fn address(&self, ud_queue_pair: u32) -> Address {
        Address {
            fabric: self.gid.fabric,
            gid: self.gid.value,
            lid: self.attributes.lid,
            ud_queue_pair,
            mtu: self.attributes.active_mtu,
            reads: self.reads(),
        }
    }

    /// How many RDMA reads a connection may have under way, in either direction.
    pub fn reads(&self) -> u8 {
        let limits = &self.device.limits;
        MOST_READS
            .min(limits.max_qp_rd_atom)
            .min(limits.max_qp_init_rd_atom) as u8
    }

    pub fn path_to(&self, peer: &Address) -> ibv_ah_attr {
        let needs_route = self.attributes.flags & IBV_QPF_GRH_REQUIRED != 0;
        let gid = peer.gid.to_bits();
        ibv_ah_attr {
            grh: ibv_global_route {
                dgid: bytemuck::cast(gid.to_be_bytes()),
                sgid_index: self.gid.index,
                hop_limit: 64,
                traffic_class: self.settings.traffic_class,
                flow_label: 0,
            },
            dlid: peer.lid,
            sl: self.settings.service_level,
            is_global: (needs_route || self.gid.fabric != Fabric::InfiniBand).into(),
            port_num: self.number,
            ..Default::default()
        }
    }

    pub fn bandwidth_mbps(&self) -> u64 {
        let lanes = match self.attributes.active_width {
            2 => 4,
            4 => 8,
            8 => 12,
            16 => 2,
            _ => 1,
        };
        lanes * self.generation().0
    }

    /// A nominal figure; Ethernet adds about a microsecond.
    pub fn latency_ns(&self) -> u64 {
        match self.gid.fabric {
            Fabric::InfiniBand => self.generation().1,
            Fabric::RoceV1 | Fabric::RoceV2 => self.generation().1 + 1000,
        }
    }

    /// A lane's data rate in Mbit/s and a typical latency in nanoseconds, from SDR to NDR.
    fn generation(&self) -> (u64, u64) {
        match self.attributes.active_speed {
            0 | 1 => (2_000, 5_000),
            2 => (4_000, 2_500),
            4 => (8_000, 1_500),
            8 => (10_000, 1_300),
            16 => (13_636, 1_200),
            32 => (25_000, 1_000),
            64 => (50_000, 1_000),
            _ => (100_000, 1_000),
        }
    }
}

fn roce_version(device: &str, port: u8, index: u8) -> Fabric {
    let kind = fs::read_to_string(format!(
        "{SYSFS}/{device}/ports/{port}/gid_attrs/types/{index}"
    ));
    if kind.is_ok_and(|kind| kind.contains("v2")) {
        Fabric::RoceV2
    } else {
        Fabric::RoceV1
    }
}
