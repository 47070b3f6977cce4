//! Lists what is installed, for `trunkline-info`, by opening components as `init` would.

use crate::bml::Rail;
use crate::error::Error;
use crate::lifecycle::{Options, configure};
use crate::loader::Framework;
use crate::runtime::Runtime;
use mca_params::Registry;
use std::collections::BTreeMap;
use trunkline_bootstrap::Identity;
use trunkline_plugin_host::Services;
use trunkline_plugin_sdk::{Process, abi};

/// The components of this installation and their parameters.
pub struct Inventory {
    /// Every component that was found, by name.
    pub components: Vec<ComponentEntry>,
    /// The parameters of the framework and of the components that were opened.
    pub parameters: Registry,
}

/// One component.
pub struct ComponentEntry {
    /// `btl` or `mtl`.
    pub framework: &'static str,
    /// The name that users select.
    pub name: String,
    /// Its file, if it was opened.
    pub origin: Option<String>,
    /// What it offers on this host.
    pub modules: Vec<Rail>,
    /// Why it offers nothing, if so.
    pub absent: Option<String>,
}

/// Opens and queries every selected component, without joining a job, and closes them again.
pub fn inventory(options: &Options) -> Result<Inventory, Error> {
    described_inventory(options).map(|(inventory, _)| inventory)
}

/// What each module says of itself, in lines of the form `name: value`, by its [`Rail::label`].
pub type Descriptions = BTreeMap<String, String>;

/// Like [`inventory`], with what the modules say of themselves.
pub fn described_inventory(options: &Options) -> Result<(Inventory, Descriptions), Error> {
    let runtime = Runtime::current();
    let host = runtime.env.host();
    // It belongs to no job, and so must let nobody in.
    let process = Process {
        id: std::process::id().into(),
        host: host.id,
        secret: Identity::random()?.secret,
        flags: abi::PROCESS_SINGLE_HOST,
        local_size: 1,
    };
    let (_, btl) = configure(runtime, &host, options)?;
    let mtl = Framework::open(&btl.loader, "mtl")?;
    let mut descriptions = Descriptions::new();
    let mut components = list("btl", btl, &process, &mut descriptions)?;
    components.extend(list("mtl", mtl, &process, &mut descriptions)?);
    runtime.deliver_notices();
    let parameters = runtime.services.parameters().clone();
    Ok((
        Inventory {
            components,
            parameters,
        },
        descriptions,
    ))
}

fn list(
    framework: &'static str,
    mut opened: Framework,
    process: &Process,
    descriptions: &mut Descriptions,
) -> Result<Vec<ComponentEntry>, Error> {
    let modules = opened.query(process)?;
    descriptions.extend(modules.iter().map(|it| (it.label(), it.describe())));
    let mut names: Vec<_> = opened
        .components
        .iter()
        .map(|component| &component.name)
        .collect();
    names.extend(opened.absent.iter().map(|(name, _)| name));
    names.sort();
    names.dedup();
    let entry = |name: &String| ComponentEntry {
        framework,
        name: name.clone(),
        origin: (opened.components.iter())
            .find(|component| component.name == *name)
            .map(|component| component.origin.to_string()),
        modules: (modules.iter().filter(|module| module.component == *name))
            .map(|module| Rail::of(module, module.figures, 0.0))
            .collect(),
        absent: (opened.absent.iter())
            .find(|(absent, _)| absent == name)
            .map(|(_, why)| why.clone()),
    };
    let components = names.into_iter().map(entry).collect();
    modules.iter().for_each(|module| module.close());
    opened.close();
    Ok(components)
}
