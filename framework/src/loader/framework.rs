//! Opens the selected components of one framework, `btl` or `mtl`, and collects their modules.

use super::figures::{at_least, with_overrides};
use super::search::Loader;
use crate::Error;
use mca_params::Selection;
use trunkline_plugin_host::{Component, Module, Origin};
use trunkline_plugin_sdk::abi::PROCESS_WANTS_TAGGED;
use trunkline_plugin_sdk::{Process, Scope};

/// The opened components of one framework.
pub(crate) struct Framework {
    pub loader: Loader,
    pub components: Vec<Component>,
    /// Components that offer no module, each with the reason.
    pub absent: Vec<(String, String)>,
    name: &'static str,
    selection: Selection,
}

impl Framework {
    /// Opens the components that the parameter `name` selects.
    pub fn open(loader: &Loader, name: &'static str) -> Result<Self, Error> {
        let services = &loader.services;
        let help = format!("The {name} components to use, or after ^ those to leave out");
        let selection = services.parameters().selection(name, &help)?;
        let help = format!("How much the {name} components log, from 0 (nothing) to 100");
        let verbose = format!("{name}_base_verbose");
        let verbosity = at_least(&mut services.parameters(), &verbose, 0, 0, &help)?;

        let found = loader.find(name)?;
        let mut included = selection.included().iter();
        if let Some(missing) = included.find(|name| !found.contains_key(*name)) {
            let folders = loader.folders.iter().map(|path| path.display().to_string());
            let known: Vec<_> = found.keys().map(String::as_str).collect();
            let reason = format!(
                "there is no component {missing}: no file mca_{name}_{missing}.so is in {}. \
                 Choose from {}, or add its folder to mca_base_component_path",
                folders.collect::<Vec<_>>().join(", "),
                if known.is_empty() {
                    "none".to_owned()
                } else {
                    known.join(", ")
                },
            );
            return Err(services.parameters().invalid(name, reason).into());
        }

        let mut framework = Self {
            loader: loader.clone(),
            components: Vec::new(),
            absent: Vec::new(),
            name,
            selection,
        };
        for (component, origin) in found {
            if !framework.selection.allows(&component) {
                let reason = format!("the parameter {name} leaves it out");
                framework.absent.push((component, reason));
                continue;
            }
            match Component::open(name, &origin, services.clone(), verbosity) {
                Ok(opened) => framework.components.push(opened),
                Err(cause) => {
                    let reason = framework.skip(&component, &origin, &cause)?;
                    framework.absent.push((component, reason));
                }
            }
        }
        Ok(framework)
    }

    /// Asks every component for its modules, and applies the user's overrides to their figures.
    pub fn query(&mut self, process: &Process) -> Result<Vec<&'static Module>, Error> {
        let mut modules = Vec::new();
        for component in &self.components {
            // SAFETY: only a worker uses the modules, under its lock, and it closes them when it stops.
            let reason = match unsafe { component.query(process, modules.len()) } {
                Ok(Ok(offered)) => {
                    let prefix = format!("{}_{}", self.name, component.name);
                    let registry = &mut self.loader.services.parameters();
                    for mut module in offered {
                        module.figures =
                            with_overrides(registry, &prefix, &module.name, module.figures)?;
                        modules.push(&*Box::leak(Box::new(module)));
                    }
                    continue;
                }
                Ok(Err(absence)) => absence,
                Err(cause) => self.skip(&component.name, &component.origin, &cause)?,
            };
            self.absent.push((component.name.clone(), reason));
        }
        Ok(modules)
    }

    /// The module for cm, if cm wins: when it is `asked` for, or when it is `allowed`, a component
    /// finds its own hardware and the user has named no `btl`. The `mtl` components then
    /// belong to `self`.
    pub fn choose_mtl(
        &mut self,
        process: &Process,
        asked: bool,
        allowed: bool,
    ) -> Result<Option<&'static Module>, Error> {
        let mut mtl = Self::open(&self.loader, "mtl")?;
        let names_btl = !self.selection.included().is_empty();
        let mut chosen = None;
        if asked || (allowed && !names_btl) {
            let flags = process.flags | (u32::from(asked) * PROCESS_WANTS_TAGGED);
            for module in mtl.query(&Process { flags, ..*process })? {
                if chosen.is_none() && module.index == 0 && module.has_tagged() {
                    chosen = Some(module);
                } else {
                    module.close();
                }
            }
        }
        if asked && chosen.is_none() {
            let reasons = mtl
                .absent
                .iter()
                .map(|(name, why)| format!("\n  {name}: {why}"));
            return Err(Error::new(format!(
                "the PML cm has no usable mtl component; leave the parameter pml unset to use ob1{}",
                reasons.collect::<String>()
            )));
        }
        match chosen {
            Some(_) => self.components.append(&mut mtl.components),
            None => mtl.close(),
        }
        Ok(chosen)
    }

    /// Closes the components. Their modules must be closed already.
    pub fn close(self) {
        self.components.into_iter().for_each(Component::close);
    }

    /// Reports a broken plugin in one line and returns the reason, or fails if the job needs it.
    fn skip(
        &self,
        name: &str,
        origin: &Origin,
        cause: &trunkline_plugin_sdk::Error,
    ) -> Result<String, Error> {
        if cause.scope() == Scope::Settings {
            return Err(cause.clone().into());
        }
        if self.selection.requires(name) {
            return Err(Error::new(format!(
                "cannot use the component {name} ({origin}): {cause}"
            )));
        }
        let text = format!("skipping the component {name} ({origin}): {cause}");
        self.loader
            .services
            .notice(&format!("skipped-{name}"), &text);
        Ok(cause.to_string())
    }
}
