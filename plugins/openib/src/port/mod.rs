//! An active port: what has been chosen for it, its limits, and the path from it to a peer.

mod choices;
mod rate;
mod roles;

pub use roles::assign_roles;

use crate::address::{Address, Fabric, Role};
use crate::settings::Settings;
use crate::verbs::sys::*;
use crate::verbs::{Device, Listed};
use choices::{Gid, Partition, TrafficClass};
use rate::Rate;
use std::path::PathBuf;

/// More RDMA reads at once than this gain nothing.
const MOST_READS: i32 = 16;

pub struct Port {
    /// As in `mlx5_0:1`.
    pub name: String,
    pub number: u8,
    pub attributes: ibv_port_attr,
    pub settings: Settings,
    pub gid: Gid,
    pub partition: Partition,
    pub traffic_class: TrafficClass,
    pub rate: Rate,
    /// Whether the adapter is local to all of this process's processors, if that is known.
    pub is_near: Option<bool>,
    pub numa_node: Option<u32>,
    pub role: Role,
    /// Its place among this process's ports of that role.
    pub ordinal: usize,
    /// How many modules of this host's ranks draw on the adapter's limits.
    users: u32,
    /// Its own in sysfs.
    folder: PathBuf,
    pub device: Device,
}

impl Port {
    /// Examines a port that `local_size` ranks will use, or says why it is unusable.
    pub fn new(
        listed: &Listed<'_>,
        device: Device,
        number: u8,
        local_size: u32,
        settings: &Settings,
    ) -> Result<Self, String> {
        let (name, folder) = (format!("{}:{number}", listed.name()), listed.folder());
        let attributes =
            (device.port(number)).map_err(|cause| format!("{name} cannot be queried: {cause}"))?;
        if attributes.state != IBV_PORT_ACTIVE {
            return Err(format!(
                "{name} is not active; check its cable and the subnet manager"
            ));
        }
        if device.limits.max_srq == 0 {
            return Err(format!("{name} has no shared receive queues"));
        }
        let own_folder = folder.join(format!("ports/{number}"));
        let named = |reason| format!("{name} {reason}");
        let gid =
            Gid::choose(&device, number, &attributes, &own_folder, settings).map_err(named)?;
        let numa_node = std::fs::read_to_string(folder.join("device/numa_node"));
        Ok(Self {
            partition: Partition::choose(&device, number, &attributes, settings).map_err(named)?,
            traffic_class: TrafficClass::choose(&folder, number, gid.fabric, settings),
            rate: Rate::of(&attributes, &own_folder),
            is_near: trunkline_bindings::locality::is_near(&folder.join("device")),
            numa_node: numa_node.ok().and_then(|text| text.trim().parse().ok()),
            role: Role::Preferred,
            ordinal: 0,
            users: local_size.max(1) * u32::from(device.limits.phys_port_cnt.max(1)),
            folder: own_folder,
            name,
            number,
            attributes,
            settings: settings.clone(),
            gid,
            device,
        })
    }

    pub fn address(&self, ud_queue_pair: u32, ping_queue_pair: u32) -> Address {
        Address {
            fabric: self.gid.fabric,
            gid: self.gid.value,
            host_bits: self.gid.host_bits(),
            lid: self.attributes.lid,
            partition_key: self.partition.key,
            role: self.role,
            bandwidth_mbps: self.rate.bandwidth_mbps(),
            ud_queue_pair,
            ping_queue_pair,
            mtu: self.attributes.active_mtu as u8,
            reads: self.reads(),
        }
    }

    /// The entries that hold its GID and its partition key.
    pub fn table_indices(&self) -> (u8, u16) {
        (self.gid.index(), self.partition.index())
    }

    /// Finds those entries afresh, and names what its tables no longer hold.
    pub fn follow_tables(&self) -> Option<String> {
        let (device, attributes) = (&self.device, &self.attributes);
        let has_gid = (self.gid).follow(device, self.number, attributes, &self.folder);
        let has_key = self.partition.follow(device, self.number, attributes);
        match (has_gid, has_key) {
            (false, _) => Some(format!("GID {}", self.gid.value.to_canonical())),
            (_, false) => Some(format!("partition key {:#06x}", self.partition.key)),
            _ => None,
        }
    }

    /// Whether it has a LID that peers do not know. It has none while it waits for one.
    pub fn has_another_lid(&self) -> bool {
        (self.device.port(self.number))
            .is_ok_and(|now| ![0, self.attributes.lid].contains(&now.lid))
    }

    /// This module's part of something that the adapter limits. An eighth is left to the kernel
    /// and to other programs.
    pub fn share_of(&self, limit: i32) -> u32 {
        (limit - limit / 8) as u32 / self.users
    }

    pub fn mtu(&self) -> usize {
        128 << self.attributes.active_mtu.clamp(1, 5)
    }

    /// How many RDMA reads a connection may have under way, in either direction.
    pub fn reads(&self) -> u8 {
        let limits = &self.device.limits;
        MOST_READS
            .min(limits.max_qp_rd_atom)
            .min(limits.max_qp_init_rd_atom) as u8
    }

    /// All that the adapter can let a peer do with memory.
    pub fn remote_access(&self) -> i32 {
        let atomic = match self.device.limits.atomic_cap {
            IBV_ATOMIC_HCA | IBV_ATOMIC_GLOB => IBV_ACCESS_REMOTE_ATOMIC,
            _ => 0,
        };
        IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | atomic
    }

    pub fn path_to(&self, peer: &Address) -> ibv_ah_attr {
        let needs_route = self.attributes.flags & IBV_QPF_GRH_REQUIRED != 0;
        ibv_ah_attr {
            grh: ibv_global_route {
                dgid: bytemuck::cast(peer.gid.octets()),
                sgid_index: self.gid.index(),
                hop_limit: 64,
                traffic_class: self.traffic_class.value,
                flow_label: 0,
            },
            dlid: peer.lid,
            sl: self.settings.service_level,
            is_global: (needs_route || self.gid.fabric != Fabric::InfiniBand).into(),
            port_num: self.number,
            ..Default::default()
        }
    }

    /// A nominal figure; Ethernet adds about a microsecond.
    pub fn latency_ns(&self) -> u64 {
        match self.gid.fabric {
            Fabric::InfiniBand => self.rate.latency_ns,
            Fabric::RoceV1 | Fabric::RoceV2 => self.rate.latency_ns + 1000,
        }
    }
}
