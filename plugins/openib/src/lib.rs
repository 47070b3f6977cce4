//! The openib transport: InfiniBand and RoCE over libibverbs, with a module per active port.
//!
//! Peers connect through datagrams ([`ud_queue_pair`], [`handshake`]) and then talk over a reliable
//! queue pair ([`connection`]). [`module`] ties them to the plugin ABI.

#![deny(unsafe_code)]

mod address;
#[allow(unsafe_code)]
mod connection;
mod handshake;
mod module;
mod port;
mod settings;
#[allow(unsafe_code)]
mod ud_queue_pair;
#[allow(unsafe_code)]
mod verbs;
mod work;

use module::Module;
use port::{Port, SYSFS};
use settings::Settings;
use std::fs;
use trunkline_plugin_sdk::{Component, Error, Host, Offers, Process, Result};

struct Openib {
    host: Host,
    settings: Settings,
}

impl Component for Openib {
    const NAME: &'static str = "openib";

    fn open(host: Host) -> Result<Self> {
        Ok(Self {
            host,
            settings: Settings::declare(host)?,
        })
    }

    fn query(&mut self, process: &Process, offers: &mut Offers<'_>) -> Result<()> {
        let mut reasons = Vec::new();
        let ports = self.find_ports(&mut reasons).unwrap_or_else(|reason| {
            reasons.push(reason);
            Vec::new()
        });
        let mut modules = Vec::new();
        let count = ports.len();
        for (ordinal, port) in ports.into_iter().enumerate() {
            let name = port.name.clone();
            let still_to_pin = (count - ordinal) * Module::pinned_bytes(&self.settings);
            match Module::new(port, modules.len(), process, self.host) {
                Ok(module) => modules.push(module),
                Err(cause) => match verbs::explain_lock_limit(&cause, still_to_pin) {
                    Some(explanation) => return Err(Error::declined(explanation)),
                    None => reasons.push(format!("{name} cannot be set up: {cause}")),
                },
            }
        }
        reasons.iter().for_each(|reason| log::info!("{reason}"));
        if modules.is_empty() {
            offers.none_because(reasons.join("; "));
        }
        modules.into_iter().for_each(|module| offers.add(module));
        Ok(())
    }
}

impl Openib {
    /// The usable ports in the order of their names, with the reasons against the others.
    fn find_ports(&self, reasons: &mut Vec<String>) -> std::result::Result<Vec<Port>, String> {
        // Loading the library and its providers takes milliseconds, which most hosts can save.
        let class =
            std::env::var("SYSFS_PATH").map_or(SYSFS.into(), |root| root + "/class/infiniband");
        if fs::read_dir(&class).into_iter().flatten().next().is_none() {
            return Err(format!("there is no RDMA device in {class}"));
        }
        let mut ports = Vec::new();
        let listed = verbs::for_each_device(verbs::load()?, |listed| {
            let name = listed.name();
            if !listed.has_infiniband_transport() {
                return reasons.push(format!("{name} is neither InfiniBand nor RoCE"));
            }
            let open = || {
                listed
                    .open()
                    .map_err(|cause| format!("{name} cannot be opened: {cause}"))
            };
            let count = open().map_or(1, |device| device.limits.phys_port_cnt);
            for number in 1..=count {
                let port = (self.settings.admit(&name, number))
                    .and_then(|()| Port::new(open()?, &name, number, &self.settings));
                match port {
                    Ok(port) => ports.push(port),
                    Err(reason) => reasons.push(reason),
                }
            }
        });
        listed.map_err(|cause| format!("cannot list devices ({cause}); is ib_uverbs loaded?"))?;
        if ports.is_empty() && reasons.is_empty() {
            return Err(
                "libibverbs has no provider for any device; install ibverbs-providers".into(),
            );
        }
        ports.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(ports)
    }
}

trunkline_plugin_sdk::export_plugin!(Openib);
