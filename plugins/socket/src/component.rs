//! Finds the interfaces and offers a module for each.

use crate::connect::Station;
use crate::interface::{self, Interface};
use crate::module::Module;
use crate::settings::Settings;
use crate::stream::Flusher;
use crate::{Protocol, descriptors};
use std::marker::PhantomData;
use std::sync::Arc;
use trunkline_plugin_sdk::{Btl, Component, Host, Offers, Process, Result, abi};

/// A module needs an epoll instance, a timer, two listeners and a connection to be of use.
pub(crate) const DESCRIPTORS_PER_MODULE: usize = 5;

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
            descriptors::explain("cannot list the interfaces", cause, DESCRIPTORS_PER_MODULE)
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
            let station =
                Station::<P>::new(*process, self.settings.clone(), interfaces.clone(), index)?;
            let mut module = Module::new(station, flusher.clone());
            if interface.is_loopback() || !loopback_suffices {
                module.expose()?;
            }
            offers.add(module);
        }
        Ok(())
    }
}
