//! Declares the component's parameters when it is opened, and checks their values.

use crate::pool::Counts;
use std::ops::RangeInclusive;
use std::time::Duration;
use trunkline_plugin_sdk::{Error, Host, Result, Scope};

/// How the buffers of large messages are registered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Registering {
    Auto,
    Cache,
    OnDemand,
    Pipeline,
}

#[derive(Clone)]
pub struct Settings {
    include: Vec<String>,
    exclude: Vec<String>,
    pub prefers_near: bool,
    pub gid_index: Option<u8>,
    /// Without the membership bit.
    pub pkey: Option<u16>,
    pub pkey_index: Option<u16>,
    pub service_level: u8,
    pub traffic_class: Option<u8>,
    pub timeout: u8,
    pub retry_count: u8,
    pub dead_path_timeout: Option<Duration>,
    pub connect_timeout: Option<Duration>,
    pub connect_notice: Option<Duration>,
    pub connect_after: u32,
    pub most_connections: u32,
    pub most_rings: usize,
    pub receive_buffers: Counts,
    pub send_buffers: Counts,
    pub registering: Registering,
    pub relaxed_ordering: bool,
}

fn invalid(text: impl Into<String>) -> Error {
    Error::new(Scope::Settings, text)
}

impl Settings {
    pub fn declare(host: Host) -> Result<Self> {
        let number = |name, default, range: RangeInclusive<i64>, help| {
            let value = host.integer(name, default, help)?;
            let (least, most) = range.into_inner();
            let refusal =
                || format!("btl_openib_{name} is {value}; give a number from {least} to {most}");
            (least..=most)
                .contains(&value)
                .then_some(value)
                .ok_or_else(|| invalid(refusal()))
        };
        let seconds = |name, default, help| -> Result<Option<Duration>> {
            let seconds = number(name, default, 0..=86_400, help)? as u64;
            Ok((seconds > 0).then(|| Duration::from_secs(seconds)))
        };
        let include = host.list(
            "if_include",
            "The only ports to use, as device or device:port",
        )?;
        let exclude = host.list("if_exclude", "Ports to leave out, as device or device:port")?;
        if !include.is_empty() && !exclude.is_empty() {
            return Err(invalid(
                "btl_openib_if_include and btl_openib_if_exclude are both set; keep one",
            ));
        }
        let help = "Let adapters stand by that are further from a bound rank than others";
        let prefers_near = host.flag("prefer_near", "true", help)?;
        let help = "Entry of the GID table to use; -1 prefers RoCE v2 with IPv4";
        let gid_index = number("gid_index", "-1", -1..=255, help)?;
        let help = "Partition key to use; 0 finds one of which the port is a full member";
        let pkey = number("pkey", "0", 0..=0xffff, help)? as u16 & 0x7fff;
        let help = "Entry of the partition table to use; -1 leaves that to btl_openib_pkey";
        let pkey_index = number("pkey_index", "-1", -1..=65_535, help)?;
        if pkey != 0 && pkey_index >= 0 {
            return Err(invalid(
                "btl_openib_pkey and btl_openib_pkey_index are both set; keep one",
            ));
        }
        let help = "Traffic class; -1 takes the site's from sysfs, or else 106 on RoCE v2";
        let traffic_class = number("traffic_class", "-1", -1..=255, help)?;
        let help = "Resend after 4.096 µs times 2 to this power";
        let timeout = number("ib_timeout", "19", 1..=31, help)? as u8;
        let help = "Seconds of silence after which a new path counts as dead; 0 is never";
        let dead_path_timeout = seconds("dead_path_timeout", "30", help)?;
        let help = "Seconds to wait for a peer's first answer; 0 waits as long as it computes";
        let connect_timeout = seconds("connect_timeout", "0", help)?;
        let help = "Seconds without a peer's first answer after which a notice says so; 0 is never";
        let connect_notice = seconds("connect_notice", "30", help)?;
        let help = "Datagrams to a peer after which it gets a connection";
        let connect_after = number("connect_after", "16", 0..=1 << 30, help)? as u32;
        let help = "Most connections per port, within the rank's share of the adapter";
        let most_connections = number("max_connections", "1024", 0..=1 << 20, help)? as u32;
        let help = "Most peers per port that write small messages into a polled ring";
        let most_rings = number("max_eager_rdma", "16", 0..=1024, help)? as usize;
        let help = "16 KiB buffers per port to receive into, at first";
        let first = number("receive_buffers", "128", 32..=65_536, help)? as u32;
        let help = "How far the receive buffers may grow";
        let most = number("max_receive_buffers", "1024", 32..=65_536, help)? as u32;
        let receive_buffers = Counts { first, most };
        let help = "16 KiB buffers per port to send from, at first";
        let first = number("send_buffers", "64", 1..=1024, help)? as u32;
        let help = "How far the send buffers may grow";
        let most = number("max_send_buffers", "1024", 1..=65_536, help)? as u32;
        let help = "How large messages are registered: auto, cache, odp or pipeline";
        let registering = match host.text("registration", "auto", help)?.trim() {
            "auto" => Registering::Auto,
            "cache" => Registering::Cache,
            "odp" => Registering::OnDemand,
            "pipeline" => Registering::Pipeline,
            other => {
                let choices = "give auto, cache, odp or pipeline";
                return Err(invalid(format!(
                    "btl_openib_registration is {other:?}; {choices}"
                )));
            }
        };
        let help = "Let the PCIe bus reorder the writes of large messages";
        Ok(Self {
            include,
            exclude,
            prefers_near,
            gid_index: gid_index.try_into().ok(),
            pkey: (pkey != 0).then_some(pkey),
            pkey_index: pkey_index.try_into().ok(),
            service_level: number("ib_service_level", "0", 0..=15, "Service level")? as u8,
            traffic_class: traffic_class.try_into().ok(),
            timeout,
            retry_count: number("ib_retry_count", "7", 0..=7, "Resends before a path fails")? as u8,
            dead_path_timeout,
            connect_timeout,
            connect_notice,
            connect_after,
            most_connections,
            most_rings,
            receive_buffers,
            send_buffers: Counts { first, most },
            registering,
            relaxed_ordering: host.flag("relaxed_ordering", "true", help)?,
        })
    }

    /// How long the adapter resends before it gives a path up.
    pub fn retry_time(&self) -> Duration {
        Duration::from_nanos(4096 << self.timeout) * (u32::from(self.retry_count) + 1)
    }

    /// Whether the user has listed the ports to use.
    pub fn names_ports(&self) -> bool {
        !self.include.is_empty()
    }

    /// Says why the user's lists rule out a port, if they do.
    pub fn admit(&self, device: &str, port: u8) -> std::result::Result<(), String> {
        let name = format!("{device}:{port}");
        let is_in = |list: &[String]| list.iter().any(|entry| entry == device || *entry == name);
        if !self.include.is_empty() && !is_in(&self.include) {
            let list = self.include.join(",");
            return Err(format!("{name} is not in btl_openib_if_include ({list})"));
        }
        if is_in(&self.exclude) {
            return Err(format!("{name} is in btl_openib_if_exclude"));
        }
        Ok(())
    }
}
