//! Where plugin files are.

use super::Origin;
use crate::{Error, with_parameters};
use nix::sys::resource::{Resource, getrlimit};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

const DESCRIPTORS_TO_START: u64 = 16;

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
pub(super) fn plugins(
    framework: &str,
    folders: &[PathBuf],
) -> Result<BTreeMap<String, Origin>, Error> {
    let start = format!("mca_{framework}_");
    let mut found = BTreeMap::new();
    let listings = folders.iter().map(|folder| list(folder));
    for file in listings.collect::<Result<Vec<_>, _>>()?.iter().flatten() {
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
    Ok(found)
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
