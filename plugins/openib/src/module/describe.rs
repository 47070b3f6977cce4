//! What a module tells users of its port and its choices.

use super::Module;
use crate::address::{Fabric, Role};
use crate::verbs::lock_limit;

impl Module {
    pub(super) fn description(&self) -> String {
        let (port, settings) = (&*self.port, &self.port.settings);
        let role = match (port.role, port.is_near) {
            (Role::Preferred, Some(true)) => "preferred, as no adapter is nearer to this rank",
            (Role::Preferred, _) => "preferred",
            (Role::Far, _) => "stands by, since another adapter is nearer to this rank",
            (Role::Slow, _) => "stands by, since another port is at least four times as fast",
        };
        let link = match port.gid.fabric {
            Fabric::InfiniBand => "InfiniBand",
            Fabric::RoceV1 => "RoCE v1",
            Fabric::RoceV2 => "RoCE v2",
        };
        let gid_reason = match settings.gid_index {
            Some(_) => "as btl_openib_gid_index says",
            None => "the first of the most routable kind",
        };
        let (partition, class) = (&port.partition, &port.traffic_class);
        let needed = Self::pinned_bytes(port).div_ceil(1024);
        let lines = [
            format!("role: {role}"),
            format!("link: {link}"),
            format!("rate: {}", port.rate),
            format!("mtu: {}", port.mtu()),
            format!("address: {}", self.address),
            format!("gid index: {}, {gid_reason}", port.gid.index()),
            format!(
                "partition key: {:#06x} at index {}, {}",
                partition.key,
                partition.index(),
                partition.reason
            ),
            format!("traffic class: {}, {}", class.value, class.reason),
            format!(
                "timeout: {:.1} s of resending",
                settings.retry_time().as_secs_f64()
            ),
            format!(
                "connections: the adapter has {} queue pairs, of which this rank uses up to {}",
                port.device.limits.max_qp, self.connector.most
            ),
            format!("registration: {}", self.registrar),
            match lock_limit() {
                Some(limit) => format!(
                    "locked memory: {} KiB, of which the port needs {needed} KiB",
                    limit / 1024
                ),
                None => format!("locked memory: unlimited, of which the port needs {needed} KiB"),
            },
            match port.numa_node {
                Some(node) => format!("locality: NUMA node {node}"),
                None => "locality: unknown".into(),
            },
        ];
        let unused = self
            .unused_ports
            .iter()
            .map(|why| format!("unused port: {why}"));
        Vec::from_iter(lines.into_iter().chain(unused)).join("\n")
    }
}
