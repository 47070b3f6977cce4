//! The component, which a plugin exports. When the host queries it, it lists the interfaces and
//! offers a module for each.

use crate::connect::Context;
use crate::interface::{self, Interface};
use crate::module::Module;
use crate::poller::{Poller, Timer};
use crate::settings::Settings;
use crate::stream::Flusher;
use crate::{Protocol, descriptors};
use std::marker::PhantomData;
use std::sync::Arc;
use trunkline_plugin_sdk::{Btl, Component, Host, Offers, Process, Result, abi};

/// The component of the protocol `P`.
pub struct SocketComponent<P> {
    settings: Arc<Settings>,
    protocol: PhantomData<P>,
}

impl<P: Protocol> Component for SocketComponent<P> {
    const NAME: &'static str = P::NAME;

    fn open(host: Host) -> Result<Self> {
        Ok(Self {
            settings: Arc::new(Settings::declare(host, P::NAME)?),
            protocol: PhantomData,
        })
    }

    fn query(&mut self, process: &Process, offers: &mut Offers<'_>) -> Result<()> {
        if let Some(reason) = P::absence() {
            offers.none_because(reason);
            return Ok(());
        }
        let addresses = descriptors::with_room(interface::host_addresses).map_err(|cause| {
            descriptors::explain("cannot list the interfaces", cause, descriptors::PER_MODULE)
        })?;
        let interfaces: Arc<[_]> = interface::select(&addresses, &self.settings.filter).into();
        if interfaces.is_empty() {
            let found = addresses.iter().map(|(name, net)| format!("{name} {net}"));
            offers.none_because(format!(
                "no interface passes {}if_include, if_exclude and disable_family; this host has [{}]",
                self.settings.prefix,
                found.collect::<Vec<_>>().join(", ")
            ));
        }

        let loopback_suffices = process.flags & abi::PROCESS_SINGLE_HOST != 0
            && interfaces.iter().any(Interface::is_loopback);
        let flusher = Arc::new(Flusher::default());
        for (index, interface) in interfaces.iter().enumerate() {
            let open = || Poller::new().and_then(|poller| Ok((Timer::new(&poller)?, poller)));
            let (timer, poller) = descriptors::with_room(open).map_err(|cause| {
                let more = descriptors::PER_MODULE * (interfaces.len() - index);
                descriptors::explain("cannot watch sockets", cause, more)
            })?;
            let context = Context::<P> {
                process: *process,
                settings: self.settings.clone(),
                interfaces: interfaces.clone(),
                index,
                poller,
                protocol: PhantomData,
            };
            let mut module = Module::new(context, timer, flusher.clone());
            if interface.is_loopback() || !loopback_suffices {
                module.expose()?;
            }
            offers.add(module);
        }
        Ok(())
    }
}
