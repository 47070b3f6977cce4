//! How a file is opened.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind::PermissionDenied};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::lustre::{DELAY_STRIPES, Striping};
use crate::raw::Result;
use crate::raw::error::fail;

bitflags::bitflags! {
    /// The access mode of a file: exactly one of the first three flags, and any of the others.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct AccessMode: u32 {
        /// Reading only.
        const READ_ONLY = 1;
        /// Writing only.
        const WRITE_ONLY = 1 << 1;
        /// Reading and writing.
        const READ_WRITE = 1 << 2;
        /// Create the file if it does not exist.
        const CREATE = 1 << 3;
        /// With `CREATE`, fail if it does.
        const EXCLUSIVE = 1 << 4;
        /// Delete the file when it is closed.
        const DELETE_ON_CLOSE = 1 << 5;
        /// Nobody else has the file open.
        const UNIQUE_OPEN = 1 << 6;
        /// Only the shared pointer is used, and only forwards.
        const SEQUENTIAL = 1 << 7;
        /// File pointers start at the end.
        const APPEND = 1 << 8;
    }
}

impl AccessMode {
    pub(super) fn check(self) -> Result<()> {
        let access = self & (Self::READ_ONLY | Self::WRITE_ONLY | Self::READ_WRITE);
        let rule = if access.bits().count_ones() != 1 {
            "must be exactly one of read-only, write-only and read-write"
        } else if access == Self::READ_ONLY && self.intersects(Self::CREATE | Self::EXCLUSIVE) {
            "cannot create a file for reading only"
        } else if self.contains(Self::READ_WRITE | Self::SEQUENTIAL) {
            "cannot be both sequential and read-write"
        } else {
            return Ok(());
        };
        fail!(Amode, "the access mode {self:?} {rule}")
    }

    /// Opens `path` for the first process, which alone may create it.
    pub(super) fn create(
        self,
        path: &Path,
        permissions: u32,
        striping: Striping,
    ) -> io::Result<fs::File> {
        if !self.contains(Self::CREATE) {
            return self.open(path);
        }
        let mut options = OpenOptions::new();
        options
            .create(true)
            .create_new(self.contains(Self::EXCLUSIVE))
            .mode(permissions);
        if !striping.applies_to(path) {
            return self.open_with(options, path);
        }
        options.custom_flags(DELAY_STRIPES);
        let file = self.open_with(options, path)?;
        // A file that existed keeps its stripes. If a new one got none, a plain open gives it some.
        (striping.request(&file)).map_or_else(|_| self.open(path), |()| Ok(file))
    }

    pub(super) fn open(self, path: &Path) -> io::Result<fs::File> {
        self.open_with(OpenOptions::new(), path)
    }

    fn open_with(self, mut options: OpenOptions, path: &Path) -> io::Result<fs::File> {
        options.write(!self.contains(Self::READ_ONLY));
        // Sieving reads even where the program only writes.
        let file = match options.read(true).open(path) {
            Err(error) if self.contains(Self::WRITE_ONLY) && error.kind() == PermissionDenied => {
                options.read(false).open(path)
            }
            result => result,
        }?;
        match file.metadata()?.is_dir() {
            true => Err(io::ErrorKind::IsADirectory.into()),
            false => Ok(file),
        }
    }
}
