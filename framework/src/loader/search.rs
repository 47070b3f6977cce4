//! Where plugin files are.

use super::Origin;
use crate::{Error, with_parameters};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The folders to search, the first winning. An empty entry never means the working directory.
pub(super) fn folders(prefix: Option<&Path>) -> Result<Vec<PathBuf>, Error> {
    let help = "Colon-separated folders to search for plugins, before the installation's own";
    let path = with_parameters(|registry| registry.text("mca_base_component_path", "", help))?;
    let named = env::split_paths(&path).filter(|folder| !folder.as_os_str().is_empty());
    Ok(named
        .chain(prefix.map(|prefix| prefix.join("lib/trunkline")))
        .collect())
}

/// The files `mca_<framework>_<component>.so` in `folders`, by component.
pub(super) fn plugins(framework: &str, folders: &[PathBuf]) -> BTreeMap<String, Origin> {
    let start = format!("mca_{framework}_");
    let mut found = BTreeMap::new();
    for file in folders.iter().flat_map(fs::read_dir).flatten().flatten() {
        let name = file.file_name();
        let component = name
            .to_str()
            .and_then(|name| name.strip_prefix(&start)?.strip_suffix(".so"));
        if let Some(component) = component {
            found
                .entry(component.to_owned())
                .or_insert_with(|| Origin::File(file.path()));
        }
    }
    found
}
