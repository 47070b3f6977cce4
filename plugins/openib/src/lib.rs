//! The openib transport: InfiniBand and RoCE over libibverbs, with a module per active port.
//!
//! Two modules open a session through [`datagrams`] and a [`handshake`]. Its frames take a reliable
//! [`stream`] of datagrams at first, a [`connection`] once the peer is busy, and for the smallest a
//! polled [`ring`]. [`module`] ties these to the plugin ABI.

#![deny(unsafe_code)]

mod address;
#[allow(unsafe_code)]
mod connection;
mod connector;
#[allow(unsafe_code)]
mod datagrams;
mod handshake;
mod module;
#[allow(unsafe_code)]
mod pool;
mod port;
#[allow(unsafe_code)]
mod registration;
mod responder;
#[allow(unsafe_code)]
mod ring;
#[allow(unsafe_code)]
mod send_queue;
mod settings;
mod slot;
mod stream;
mod timers;
#[allow(unsafe_code)]
mod verbs;
mod work;

use module::Module;
use port::Port;
use settings::Settings;
use std::path::PathBuf;
use std::{env, fs};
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
        let mut ports = self
            .find_ports(process, &mut reasons)
            .unwrap_or_else(|reason| {
                reasons.push(reason);
                Vec::new()
            });
        port::assign_roles(&mut ports);
        let (count, needed) = (ports.len(), ports.iter().map(Module::pinned_bytes).sum());
        let mut modules = Vec::new();
        for port in ports {
            let name = port.name.clone();
            match Module::new(port, count, process, self.host) {
                Ok(module) => modules.push(module),
                Err(cause) if verbs::explain_lock_limit(&cause, 0).is_some() => {
                    // The explanation counts what is still registered.
                    drop(modules);
                    let explanation = verbs::explain_lock_limit(&cause, needed);
                    return Err(Error::declined(explanation.unwrap_or_default()));
                }
                Err(cause) => reasons.push(format!("{name} cannot be set up: {cause}")),
            }
        }
        reasons.iter().for_each(|reason| log::info!("{reason}"));
        match modules.first_mut() {
            Some(first) => first.unused_ports = reasons,
            None => offers.none_because(reasons.join("; ")),
        }
        modules.into_iter().for_each(|module| offers.add(module));
        Ok(())
    }
}

impl Openib {
    /// The usable ports, with the reasons against the others.
    fn find_ports(
        &self,
        process: &Process,
        reasons: &mut Vec<String>,
    ) -> std::result::Result<Vec<Port>, String> {
        // Loading the library and its providers takes milliseconds, which most hosts can save.
        let sysfs = env::var_os("SYSFS_PATH").map_or("/sys".into(), PathBuf::from);
        let devices = sysfs.join("class/infiniband");
        if fs::read_dir(&devices)
            .into_iter()
            .flatten()
            .next()
            .is_none()
        {
            return Err(format!("there is no RDMA device in {}", devices.display()));
        }
        verbs::raise_lock_limit();
        let mut ports = Vec::new();
        let listed = verbs::for_each_device(verbs::load()?, |listed| {
            let name = listed.name();
            if !listed.has_infiniband_transport() {
                return reasons.push(format!("{name} is neither InfiniBand nor RoCE"));
            }
            let open =
                || (listed.open()).map_err(|cause| format!("{name} cannot be opened: {cause}"));
            // Each port gets a context of its own, and so its own events.
            let mut first = Some(open());
            let count = first
                .iter()
                .flatten()
                .next()
                .map_or(1, |it| it.limits.phys_port_cnt);
            for number in 1..=count {
                let port = (self.settings.admit(&name, number))
                    .and_then(|()| first.take().unwrap_or_else(open))
                    .and_then(|it| {
                        Port::new(listed, it, number, process.local_size, &self.settings)
                    });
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
        Ok(ports)
    }
}

trunkline_plugin_sdk::export_plugin!(Openib);
