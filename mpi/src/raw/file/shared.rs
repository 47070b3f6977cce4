//! The file pointer that all the processes of a file share.
//!
//! It is a number in a small file of its own, changed under a lock, so that using it needs no
//! help from a process that may be computing.

use std::fs::{self, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::{env, io};

use super::file_comm::FileComm;
use super::storage::Storage;
use super::tiling::Extent;
use crate::raw::mutex::lock;
use crate::raw::{Result, job};

#[derive(Debug)]
pub(super) enum SharedPointer {
    /// The file has one process.
    Private(Mutex<usize>),
    Stored(PointerFile),
}

/// A file that whoever needs it first creates.
#[derive(Debug)]
pub(super) struct PointerFile {
    path: PathBuf,
    storage: OnceLock<Storage>,
}

impl PointerFile {
    fn at(path: PathBuf) -> Self {
        let storage = OnceLock::new();
        Self { path, storage }
    }

    fn storage(&self) -> io::Result<&Storage> {
        if let Some(storage) = self.storage.get() {
            return Ok(storage);
        }
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).mode(0o600);
        let file = options.custom_flags(libc::O_NOFOLLOW).open(&self.path)?;
        Ok(self.storage.get_or_init(|| Storage::new(file, None)))
    }

    fn update(&self, change: impl FnOnce(usize) -> usize) -> io::Result<usize> {
        let (storage, mut bytes) = (self.storage()?, [0; 8]);
        let _lock = storage.lock(Extent::new(0, bytes.len()), true)?;
        storage.read_at(&mut bytes, 0)?;
        let old = usize::from_le_bytes(bytes);
        storage.file.write_all_at(&change(old).to_le_bytes(), 0)?;
        Ok(old)
    }
}

impl SharedPointer {
    /// Makes the pointer of the file at `data`, at position zero. Collective.
    pub fn new(comm: &FileComm, data: &Path) -> Result<Self> {
        if comm.size() == 1 {
            return Ok(Self::Private(Mutex::new(0)));
        }
        let unique = comm.broadcast(RandomState::new().hash_one(data))?;
        let name = format!(".trunkline-pointer-{unique:016x}");

        // On one host it can be opened at once and unlinked, so that no crash leaves it behind.
        if comm.all_equal(job()?.host)? {
            let file = PointerFile::at(env::temp_dir().join(&name));
            let about = file.storage().and_then(|storage| storage.file.metadata());
            let identity = about.map_or([0; 2], |about| [about.dev(), about.ino()]);
            // Processes in different containers may see different folders.
            let (same, local) = (comm.all_equal(identity), Self::Stored(file));
            local.unlink();
            if same? && identity != [0; 2] {
                return Ok(local);
            }
        }
        Ok(Self::Stored(PointerFile::at(data.with_file_name(name))))
    }

    /// Replaces the position with `change` of it, atomically, and returns the old one.
    pub fn update(&self, change: impl FnOnce(usize) -> usize) -> io::Result<usize> {
        match self {
            Self::Stored(file) => file.update(change),
            Self::Private(position) => {
                let mut position = lock(position);
                let old = *position;
                *position = change(old);
                Ok(old)
            }
        }
    }

    /// Whether this process may have moved the pointer.
    pub fn is_used(&self) -> bool {
        !matches!(self, Self::Stored(file) if file.storage.get().is_none())
    }

    /// Removes the pointer's file, if it still has a name.
    pub fn unlink(&self) {
        if let Self::Stored(file) = self {
            // It may never have been made, or be gone already.
            let _ = fs::remove_file(&file.path);
        }
    }
}
