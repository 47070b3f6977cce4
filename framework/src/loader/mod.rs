//! Finds plugins, opens their components and collects their modules.

mod component;
mod figures;
mod host;
mod module;
mod payload;
mod search;
mod tagged;

pub(crate) use component::{Component, Origin};
pub(crate) use figures::parameter_for_module;
pub(crate) use module::{Module, Outcome};
pub(crate) use payload::Payload;

use crate::{Error, launcher, parameters, with_parameters};
use std::path::Path;
use trunkline_plugin_sdk::abi::{Entry, read_table};
use trunkline_plugin_sdk::{Process, Scope};

/// The opened components of one framework.
#[derive(Default)]
pub(crate) struct Framework {
    pub components: Vec<Component>,
    /// Components that offer no module, each with the reason.
    pub absent: Vec<(String, String)>,
}

impl Framework {
    /// Opens the components that the parameter `name` selects. A file beats a linked component.
    pub fn open(name: &str, prefix: Option<&Path>, linked: &[Entry]) -> Result<Self, Error> {
        let help = format!("The {name} components to use, or after ^ those to leave out");
        let selection = with_parameters(|registry| registry.selection(name, &help))?;
        let help = format!("How much the {name} components log, from 0 (nothing) to 100");
        let verbosity = parameters::at_least(&format!("{name}_base_verbose"), 0, 0, &help)?;

        let folders = search::folders(prefix)?;
        let mut found = search::plugins(name, &folders)?;
        for &entry in linked {
            let component = Component::linked_name(entry);
            found.entry(component).or_insert(Origin::Linked(entry));
        }
        if let Some(missing) = selection
            .included()
            .iter()
            .find(|name| !found.contains_key(*name))
        {
            let folders: Vec<_> = folders
                .iter()
                .map(|path| path.display().to_string())
                .collect();
            let known: Vec<_> = found.keys().map(String::as_str).collect();
            let reason = format!(
                "there is no component {missing}: no file mca_{name}_{missing}.so is in {}. \
                 Choose from {}, or add its folder to mca_base_component_path",
                folders.join(", "),
                if known.is_empty() {
                    "none".to_owned()
                } else {
                    known.join(", ")
                },
            );
            return Err(with_parameters(|registry| registry.invalid(name, reason)).into());
        }

        let mut framework = Self::default();
        for (component, origin) in found {
            if !selection.allows(&component) {
                framework
                    .absent
                    .push((component, format!("the parameter {name} leaves it out")));
                continue;
            }
            let required = selection.requires(&component);
            match Component::open(name, &component, &origin, verbosity, required) {
                Ok(opened) => framework.components.push(opened),
                Err(cause) => {
                    let reason = skip(&component, &origin, required, &cause)?;
                    framework.absent.push((component, reason));
                }
            }
        }
        Ok(framework)
    }

    /// Asks every component for its byte-transfer modules.
    pub fn query(&mut self, process: &Process) -> Result<Vec<&'static Module>, Error> {
        let mut modules = Vec::new();
        for component in &self.components {
            let reason = match component.query(process, modules.len()) {
                Ok(Ok(offered)) => {
                    modules.extend(offered);
                    continue;
                }
                Ok(Err(absence)) => absence,
                Err(cause) => skip(
                    &component.name,
                    &component.origin,
                    component.required,
                    &cause,
                )?,
            };
            self.absent.push((component.name.clone(), reason));
        }
        Ok(modules)
    }

    /// Closes the components. Their modules must be closed already.
    pub fn close(self) {
        self.components.into_iter().for_each(Component::close);
    }
}

/// Withdraws choices of Open MPI's own components, unless a plugin has the name.
pub(crate) fn replace_foreign_components(
    prefix: Option<&Path>,
    linked: &[Entry],
) -> Result<(), Error> {
    let folders = search::folders(prefix)?;
    let is_installed = |framework: &str, name: &str| {
        let file = format!("mca_{framework}_{name}.so");
        folders.iter().any(|folder| folder.join(&file).exists())
            || (linked.iter()).any(|&entry| Component::linked_name(entry) == name)
    };
    with_parameters(|registry| registry.replace_foreign_components(is_installed));
    Ok(())
}

/// Reports a broken plugin in one line and returns the reason, or fails if the job needs it.
fn skip(
    name: &str,
    origin: &Origin,
    required: bool,
    cause: &trunkline_plugin_sdk::Error,
) -> Result<String, Error> {
    if cause.scope() == Scope::Settings {
        return Err(cause.clone().into());
    }
    if required {
        return Err(Error::new(format!(
            "cannot use the component {name} ({origin}): {cause}"
        )));
    }
    let text = format!("skipping the component {name} ({origin}): {cause}");
    launcher::notice(&format!("skipped-{name}"), &text);
    Ok(cause.to_string())
}
