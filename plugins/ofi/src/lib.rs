//! The MTL ofi, through which the PML cm lets libfabric's tagged interface match messages.
//!
//! This file decides whether to offer a module. `fabric` wraps libfabric's objects, and `module`
//! has the entries that the host calls.

mod fabric;
mod module;
mod sys;
mod tag;

use fabric::Fabric;
use std::fs;
use trunkline_plugin_sdk::{Component, Host, Offers, Process, Result, abi};

/// The kernel drivers of devices that match messages, and the providers for them.
const DRIVERS: [&str; 3] = ["hfi1", "ib_qib", "efa"];
const HARDWARE_PROVIDERS: [&str; 4] = ["psm", "psm2", "opx", "efa"];

struct Ofi {
    include: Vec<String>,
}

impl Component for Ofi {
    const NAME: &'static str = "ofi";

    fn open(host: Host) -> Result<Self> {
        let help = "The only providers of libfabric to use, such as tcp";
        let include = host.list("provider_include", help)?;
        Ok(Self { include })
    }

    fn query(&mut self, process: &Process, offers: &mut Offers<'_>) -> Result<()> {
        let asked = process.flags & abi::PROCESS_WANTS_TAGGED != 0;
        if !asked && !has_hardware() {
            offers
                .none_because("there is no Omni-Path, TrueScale or EFA device, and pml is not cm");
            return Ok(());
        }
        // A layered provider has a name such as `tcp;ofi_rxm`.
        let wanted = |provider: &str| {
            let is_named =
                |name: &String| name == provider || provider.split(';').any(|part| part == name);
            (self.include.is_empty() || self.include.iter().any(is_named))
                && (asked || HARDWARE_PROVIDERS.contains(&provider))
        };
        match Fabric::open(wanted, process.flags & abi::PROCESS_SINGLE_HOST != 0) {
            Ok(fabric) => offers.add(module::Module::new(fabric, process.id)),
            Err(cause) => offers.none_because(cause.to_string()),
        }
        Ok(())
    }
}

/// Loading libfabric takes a fifth of a second, which other hosts must not pay.
fn has_hardware() -> bool {
    let devices = fs::read_dir("/sys/class/infiniband")
        .into_iter()
        .flatten()
        .flatten();
    let mut drivers = devices.flat_map(|device| fs::read_link(device.path().join("device/driver")));
    drivers.any(|driver| DRIVERS.iter().any(|name| driver.ends_with(name)))
}

trunkline_plugin_sdk::export_plugin!(Ofi);
