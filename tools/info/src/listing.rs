//! Opens the components as a job would, and collects them and their parameters in a [`Listing`].

use std::env;

use anyhow::{Result, ensure};
use mca_params::{FORWARD_VARIABLE, Launch, Parameter};
use trunkline_framework::{ComponentEntry, Descriptions, Options, Rail, described_inventory};

/// The parameters that every module has.
const FIGURES: [&str; 6] = [
    "bandwidth",
    "eager_limit",
    "exclusivity",
    "latency",
    "max_send_size",
    "rdma_threshold",
];

pub struct Listing {
    pub components: Vec<ComponentEntry>,
    pub descriptions: Descriptions,
    pub parameters: Vec<Parameter>,
}

impl Listing {
    /// Call this before starting any thread.
    pub fn gather(launch: &Launch) -> Result<Self> {
        // SAFETY: the process has no other thread yet.
        unsafe { env::set_var(FORWARD_VARIABLE, launch.forwarded()?) };

        let (found, descriptions) = described_inventory(&Options::default())?;
        let (mut components, mut registry) = (found.components, found.parameters);
        // Only a module declares its figures, but the user should see those that are set.
        let help = "Has no effect here, since the component has no module";
        let is_idle = |entry: &&ComponentEntry| entry.origin.is_some() && entry.modules.is_empty();
        for entry in components.iter().filter(is_idle) {
            for figure in FIGURES {
                let name = format!("{}_{}_{figure}", entry.framework, entry.name);
                if registry.setting(&name).is_some() {
                    registry.size(&name, "", help)?;
                }
            }
        }
        components.extend(trunkline_coll::list_components(&mut registry)?);
        for &declaration in trunkline_mpirun::PARAMETERS {
            registry.register(declaration)?;
        }
        for unknown in registry.unknown() {
            ensure!(!registry.is_strict(), "{unknown}");
            eprintln!("trunkline-info: warning: {unknown}");
        }
        Ok(Self {
            components,
            descriptions,
            parameters: registry.parameters().cloned().collect(),
        })
    }

    /// The lines in which a module describes itself.
    pub fn description(&self, module: &Rail) -> impl Iterator<Item = &str> {
        let text = self.descriptions.get(&module.label());
        text.into_iter().flat_map(|text| text.lines())
    }

    /// Leaves out the figures of interfaces and ports, whose names and defaults are this host's.
    pub fn generalise(&mut self) {
        let has_ports =
            |entry: &&ComponentEntry| entry.modules.iter().any(|rail| !rail.module.is_empty());
        for entry in self.components.iter().filter(has_ports) {
            let family = format!("{}_{}_", entry.framework, entry.name);
            self.parameters.retain(|parameter| {
                let own = parameter.name.strip_prefix(&family).unwrap_or_default();
                !FIGURES.iter().any(|figure| own.starts_with(figure))
            });
        }
    }

    /// Keeps what belongs to a framework, or to a framework and a component. `all` is any.
    pub fn narrow(&mut self, words: &[String]) -> Result<()> {
        let words = words
            .iter()
            .map(|word| if word == "vader" { "sm" } else { word });
        let family = words
            .take_while(|&word| word != "all")
            .collect::<Vec<_>>()
            .join("_");
        if family.is_empty() {
            return Ok(());
        }
        let belongs = |name: &str| name == family || name.starts_with(&format!("{family}_"));
        self.parameters.retain(|parameter| belongs(&parameter.name));
        self.components
            .retain(|entry| belongs(&format!("{}_{}", entry.framework, entry.name)));
        ensure!(
            !(self.parameters.is_empty() && self.components.is_empty()),
            "no parameter's name begins with {family:?}; leave out --param to see them all"
        );
        Ok(())
    }
}
