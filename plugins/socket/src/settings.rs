//! Declares and checks the component's parameters, once, when the host opens it.

use crate::interface::Filter;
use std::ops::RangeInclusive;
use std::time::Duration;
use trunkline_plugin_sdk::{Error, Host, Result, Scope};

pub(crate) struct Settings {
    /// What the full name of each parameter starts with, such as `btl_tcp_`.
    pub prefix: String,
    pub filter: Filter,
    /// The ports to listen on, by `family`; port 0 is the kernel's choice.
    pub ports: [RangeInclusive<u16>; 2],
    pub send_buffer: usize,
    pub receive_buffer: usize,
    pub connect_timeout: Duration,
    pub path_timeout: Duration,
}

impl Settings {
    pub fn declare(host: Host, component: &str) -> Result<Self> {
        let prefix = format!("btl_{component}_");
        let params = Params {
            host,
            prefix: &prefix,
        };
        Ok(Self {
            filter: params.filter()?,
            ports: [params.ports("v4")?, params.ports("v6")?],
            send_buffer: params.buffer("sndbuf", "send")?,
            receive_buffer: params.buffer("rcvbuf", "receive")?,
            connect_timeout: params.seconds(
                "connect_timeout",
                "4",
                "Seconds after which an address that does not answer is given up.",
            )?,
            path_timeout: params.seconds(
                "path_timeout",
                "10",
                "Seconds within which a connection over a dead path is given up.",
            )?,
            prefix,
        })
    }
}

struct Params<'a> {
    host: Host,
    prefix: &'a str,
}

impl Params<'_> {
    fn invalid(&self, name: &str, problem: String) -> Error {
        Error::new(Scope::Settings, format!("{}{name} {problem}", self.prefix))
    }

    fn within(&self, name: &str, value: i64, range: RangeInclusive<i64>) -> Result<i64> {
        if range.contains(&value) {
            return Ok(value);
        }
        let (low, high) = range.into_inner();
        Err(self.invalid(name, format!("is {value}; use {low} to {high}")))
    }

    fn seconds(&self, name: &str, default: &str, help: &str) -> Result<Duration> {
        let value = self.within(name, self.host.integer(name, default, help)?, 1..=3600)?;
        Ok(Duration::from_secs(value as u64))
    }

    fn buffer(&self, name: &str, direction: &str) -> Result<usize> {
        let help = format!("Size of each socket's {direction} buffer; 0 lets the kernel tune it.");
        let size = self.host.size(name, "0", &help)?;
        Ok(self.within(name, size as i64, 0..=1 << 30)? as usize)
    }

    fn ports(&self, family: &str) -> Result<RangeInclusive<u16>> {
        let name = format!("port_min_{family}");
        let help = format!("First IP{family} port to listen on; 0 lets the kernel choose.");
        let first = self.within(&name, self.host.integer(&name, "0", &help)?, 0..=65535)?;
        let name = format!("port_range_{family}");
        let help = format!("How many IP{family} ports to try, from port_min_{family} on.");
        let count = self.within(&name, self.host.integer(&name, "64511", &help)?, 1..=65536)?;
        Ok(match first {
            0 => 0..=0,
            _ => first as u16..=(first + count - 1).min(65535) as u16,
        })
    }

    fn filter(&self) -> Result<Filter> {
        let list = |name, help| {
            let text = self.host.text(name, "", help)?;
            Filter::parse_list(&text).map_err(|entry| {
                let remedy = "write an interface such as eth0 or a subnet such as 10.1.0.0/16";
                self.invalid(name, format!("has the entry {entry:?}; {remedy}"))
            })
        };
        let include = list(
            "if_include",
            "Use only these interfaces: names or CIDR subnets, separated by commas.",
        )?;
        let exclude = list(
            "if_exclude",
            "Use all interfaces but these: names or CIDR subnets, separated by commas.",
        )?;
        if !include.is_empty() && !exclude.is_empty() {
            let problem = format!("and {}if_exclude are both set; keep one", self.prefix);
            return Err(self.invalid("if_include", problem));
        }
        let help = "An IP version to leave unused: 4, 6, or 0 for neither.";
        let disabled_version = self.host.integer("disable_family", "0", help)?;
        if ![0, 4, 6].contains(&disabled_version) {
            let problem = format!("is {disabled_version}; use 4, 6 or 0");
            return Err(self.invalid("disable_family", problem));
        }
        Ok(Filter {
            include,
            exclude,
            disabled_version,
        })
    }
}
