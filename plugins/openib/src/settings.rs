//! Declares the component's parameters when it is opened, and checks their values.

use std::ops::RangeInclusive;
use std::time::Duration;
use trunkline_plugin_sdk::{Error, Host, Result, Scope};

#[derive(Clone)]
pub struct Settings {
    include: Vec<String>,
    exclude: Vec<String>,
    pub gid_index: Option<u8>,
    pub pkey_index: u16,
    pub service_level: u8,
    pub traffic_class: u8,
    pub timeout: u8,
    pub retry_count: u8,
    pub receive_buffers: u32,
    pub send_buffers: u32,
    pub connect_timeout: Option<Duration>,
    pub connect_notice: Option<Duration>,
}

impl Settings {
    pub fn declare(host: Host) -> Result<Self> {
        let number = |name, default, range: RangeInclusive<i64>, help| {
            let value = host.integer(name, default, help)?;
            if range.contains(&value) {
                return Ok(value);
            }
            let (least, most) = range.into_inner();
            let text =
                format!("btl_openib_{name} is {value}; give a number from {least} to {most}");
            Err(Error::new(Scope::Settings, text))
        };
        let include = host.list(
            "if_include",
            "The only ports to use, as device or device:port",
        )?;
        let exclude = host.list("if_exclude", "Ports to leave out, as device or device:port")?;
        if !include.is_empty() && !exclude.is_empty() {
            let text = "btl_openib_if_include and btl_openib_if_exclude are both set; keep one";
            return Err(Error::new(Scope::Settings, text));
        }
        let help = "Entry of the GID table to use; -1 prefers RoCE v2 with IPv4";
        let gid_index = number("gid_index", "-1", -1..=255, help)?;
        let seconds = |name, default, help| -> Result<Option<Duration>> {
            let seconds = number(name, default, 0..=86_400, help)? as u64;
            Ok((seconds > 0).then(|| Duration::from_secs(seconds)))
        };
        let help = "Seconds to wait for a peer's first answer; 0 waits as long as it computes";
        let connect_timeout = seconds("connect_timeout", "0", help)?;
        let help = "Seconds without a peer's first answer after which a notice says so; 0 is never";
        let connect_notice = seconds("connect_notice", "30", help)?;
        Ok(Self {
            include,
            exclude,
            gid_index: u8::try_from(gid_index).ok(),
            pkey_index: number(
                "pkey_index",
                "0",
                0..=65_535,
                "Entry of the partition table",
            )? as u16,
            service_level: number("ib_service_level", "0", 0..=15, "Service level")? as u8,
            traffic_class: number("traffic_class", "0", 0..=255, "Traffic class on RoCE")? as u8,
            timeout: number(
                "ib_timeout",
                "17",
                1..=31,
                "Resend after 4.096 µs times 2 to this power",
            )? as u8,
            retry_count: number("ib_retry_count", "6", 0..=7, "Resends before a path fails")? as u8,
            receive_buffers: number(
                "receive_buffers",
                "128",
                32..=65_536,
                "16 KiB buffers per port to receive into",
            )? as u32,
            send_buffers: number(
                "send_buffers",
                "64",
                1..=1024,
                "16 KiB buffers per port to send from",
            )? as u32,
            connect_timeout,
            connect_notice,
        })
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
