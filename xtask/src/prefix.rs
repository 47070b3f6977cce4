//! Putting files in a prefix. Each replaces the old one atomically, so running jobs are unharmed.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};

/// An installation directory. Destinations are relative to it, and their folders are created.
pub struct Prefix {
    root: PathBuf,
}

impl Prefix {
    pub fn new(root: &Path) -> Result<Self> {
        Ok(Self {
            root: path::absolute(root)?,
        })
    }

    /// The absolute path of `relative`.
    pub fn join(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.join(relative)
    }

    /// Copies a file, with its permissions.
    pub fn copy(&self, source: &Path, destination: impl AsRef<Path>) -> Result<()> {
        self.replace(destination.as_ref(), |new| fs::copy(source, new).map(drop))
            .with_context(|| format!("cannot copy {}", source.display()))
    }

    /// Writes a file that everybody may read.
    pub fn write(&self, destination: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
        self.replace(destination.as_ref(), |new| {
            fs::write(new, contents)?;
            fs::set_permissions(new, Permissions::from_mode(0o644))
        })
    }

    /// Makes `destination` a symbolic link to `sibling`, a name in the same folder.
    pub fn link(&self, sibling: &str, destination: impl AsRef<Path>) -> Result<()> {
        self.replace(destination.as_ref(), |new| symlink(sibling, new))
    }

    fn replace(&self, relative: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
        let destination = self.join(relative);
        let folder = destination.parent().unwrap_or(&self.root);
        let attempt = || {
            fs::create_dir_all(folder)?;
            let staging = tempfile::tempdir_in(folder)?;
            let new = staging.path().join("new");
            create(&new)?;
            fs::rename(new, &destination)
        };
        attempt().with_context(|| format!("cannot write {}", destination.display()))
    }
}
