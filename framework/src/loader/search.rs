//! Finds the components that a runtime can choose from: plugin files, and those linked in.

use crate::Error;
use nix::sys::resource::{Resource, getrlimit};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};
use trunkline_plugin_host::{Component, Origin, Services, parse_file_name};
use trunkline_plugin_sdk::abi::Entry;

const DESCRIPTORS_TO_START: u64 = 16;

/// Where components are, and all that loading them needs from the runtime.
#[derive(Clone)]
pub(crate) struct Loader {
    pub services: Arc<dyn Services>,
    /// The folders to search, the first winning.
    pub folders: Vec<PathBuf>,
    /// The `btl` components that are linked in, by name.
    linked: BTreeMap<String, Entry>,
}

impl Loader {
    /// Reads the search path. Call it before any selection is declared: it also withdraws the
    /// choices of Open MPI's own components, unless a plugin has the name.
    pub fn new(
        services: Arc<dyn Services>,
        prefix: Option<&Path>,
        linked: &[Entry],
    ) -> Result<Self, Error> {
        let help = "Colon-separated folders to search for plugins, before the installation's own";
        let path = services
            .parameters()
            .text("mca_base_component_path", "", help)?;
        // An empty entry never means the working directory.
        let named = env::split_paths(&path).filter(|folder| !folder.as_os_str().is_empty());
        let own = prefix.map(|prefix| prefix.join("lib/trunkline"));
        let folders: Vec<_> = named.chain(own).collect();
        let name = |&entry| (Component::linked_name(entry, services.clone()), entry);
        // Reversed, so that the first entry with a name wins.
        let linked: BTreeMap<_, _> = linked.iter().rev().map(name).collect();
        services
            .parameters()
            .replace_foreign_components(|framework: &str, name: &str| {
                let file = format!("mca_{framework}_{name}.so");
                folders.iter().any(|folder| folder.join(&file).exists())
                    || linked.contains_key(name)
            });
        Ok(Self {
            services,
            folders,
            linked,
        })
    }

    /// The components of `framework`, by name. A file beats a linked component.
    pub(super) fn find(&self, framework: &str) -> Result<BTreeMap<String, Origin>, Error> {
        let mut found = BTreeMap::new();
        for folder in &self.folders {
            for file in list(folder)?.iter().map(fs::DirEntry::path) {
                if let Some((_, name)) = parse_file_name(&file).filter(|(of, _)| *of == framework) {
                    found.entry(name.to_owned()).or_insert(Origin::File(file));
                }
            }
        }
        for (name, &entry) in self.linked.iter().filter(|_| framework == "btl") {
            found.entry(name.clone()).or_insert(Origin::Linked(entry));
        }
        Ok(found)
    }
}

/// A folder that is missing or closed to us is as good as empty.
fn list(folder: &Path) -> Result<Vec<fs::DirEntry>, Error> {
    match fs::read_dir(folder) {
        Err(cause) if cause.raw_os_error() == Some(libc::EMFILE) => {
            let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
            Err(Error::new(format!(
                "cannot look for plugins: the limit of {limit} open files is used up, and MPI needs \
                 about {DESCRIPTORS_TO_START} more; raise it with `ulimit -n {}`",
                limit + DESCRIPTORS_TO_START
            )))
        }
        listing => Ok(listing.into_iter().flatten().flatten().collect()),
    }
}
