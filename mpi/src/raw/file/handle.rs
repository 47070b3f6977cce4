//! The [`File`] type: opening and closing, and the size, hints and error handler of a file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs, io};

use trunkline_datatype::Datatype;
use trunkline_framework::{RuntimeLocal, tick};

use super::AccessMode;
use super::file_comm::FileComm;
use super::hints::{Hints, wanted_striping};
use super::lustre::Striping;
use super::shared::SharedPointer;
use super::storage::Storage;
use super::view::{View, not_negative};
use crate::raw::error::fail;
use crate::raw::mutex::lock;
use crate::raw::{Class, Comm, Errhandler, Error, Group, Info, Result};

/// A file that the processes of a communicator opened together.
pub struct File {
    pub(super) comm: FileComm,
    /// As the program gave it.
    name: PathBuf,
    path: PathBuf,
    mode: AccessMode,
    pub(super) storage: Storage,
    pub(super) shared: SharedPointer,
    state: Mutex<State>,
}

pub(super) struct State {
    pub view: Arc<View>,
    pub pointer: usize,
    pub hints: Hints,
    atomic: bool,
    errhandler: Errhandler,
    /// The size of the split collective that was begun.
    pub split: Option<usize>,
}

static DEFAULT_ERRHANDLER: RuntimeLocal<Mutex<Errhandler>> =
    RuntimeLocal::new(|| Mutex::new(Errhandler::Return));

impl File {
    /// The number by which the profile knows it.
    pub fn profile_label(&self) -> u32 {
        self.comm.profile_label(&self.name)
    }

    /// Opens `name` on every process of `comm`. Collective.
    pub fn open(comm: &Comm, name: &Path, mode: AccessMode, info: &Info) -> Result<Self> {
        FileComm::with_copy(comm, |comm| Self::open_on(comm, name, mode, info))
    }

    fn open_on(comm: FileComm, name: &Path, mode: AccessMode, info: &Info) -> Result<Self> {
        comm.agree(mode.check())?;
        comm.require_same("access mode", mode.bits())?;
        let mut hints = Hints::for_processes(comm.size()).updated(info);
        let (prefix, path) = resolve(name);
        let to_storage = |file| Storage::new(file, prefix);
        let cannot_open = failure("open", &path);

        let mut created = None;
        let end = comm.ask_root(|| {
            let opened = mode.create(&path, hints.permissions as u32, wanted_striping(info));
            let storage = created.insert(opened.map(to_storage).map_err(&cannot_open)?);
            hints.striping = Striping::of(&storage.file);
            storage.size().map_err(failure("measure", &path))
        })?;
        let hints = comm.broadcast(hints)?;
        let opened = created.map_or_else(|| mode.open(&path).map(to_storage), Ok);
        let storage = comm.agree(opened.map_err(cannot_open))?;
        let appends = mode.contains(AccessMode::APPEND);
        let pointer = if appends { end as usize } else { 0 };
        let view = Arc::new(View::new(0, &Datatype::BYTE, &Datatype::BYTE, "native")?);
        let file = Self {
            shared: SharedPointer::new(&comm, &path)?,
            state: Mutex::new(State {
                view,
                pointer,
                hints,
                atomic: false,
                errhandler: Self::default_errhandler(),
                split: None,
            }),
            comm,
            name: name.to_owned(),
            path,
            mode,
            storage,
        };
        if pointer > 0 {
            file.set_shared(pointer)?;
        }
        Ok(file)
    }

    /// Takes part in [`open`](Self::open) only to fail it everywhere, for a binding that has
    /// rejected an argument. Returns the error to report.
    pub fn decline_open(comm: &Comm, error: Error) -> Error {
        FileComm::with_copy(comm, |comm| Ok(comm.decline(error.clone()))).unwrap_or(error)
    }

    /// Like [`decline_open`](Self::decline_open), for [`set_info`](Self::set_info),
    /// [`set_view`](Self::set_view), [`seek_shared`](Self::seek_shared) and collective accesses.
    pub fn decline(&self, error: Error) -> Error {
        self.comm.decline(error)
    }

    /// Finishes with the file, which must not be used afterwards. Collective.
    ///
    /// After a death it is closed all the same, and the error's [`comm`](Error::comm) has its handler.
    pub fn close(&self) -> Result<()> {
        let flushed = self.storage.flush().map_err(self.failure("close"));
        let flushed = self.comm.agree(flushed);
        let deleted = self.comm.on_root(|| {
            self.shared.unlink();
            match self.mode.contains(AccessMode::DELETE_ON_CLOSE) {
                true => Self::delete(&self.path),
                false => Ok(()),
            }
        });
        match deleted {
            Err(error) if error.ft_class().is_some() => {
                // Rank 0 may be the one that has died.
                self.shared.unlink();
                Err(self.comm.handled_by(self.errhandler(), error))
            }
            deleted => flushed.and(deleted),
        }
    }

    /// Removes the file called `name`.
    pub fn delete(name: &Path) -> Result<()> {
        let (_, path) = resolve(name);
        fs::remove_file(&path).map_err(failure("delete", &path))
    }

    /// The size of the file in bytes.
    pub fn size(&self) -> Result<i64> {
        tick();
        let size = self.storage.size().map_err(self.failure("measure"))?;
        Ok(size as i64)
    }

    /// Truncates or extends the file. Collective.
    pub fn set_size(&self, size: i64) -> Result<()> {
        self.resize(size, |file, size| file.set_len(size))
    }

    /// Reserves space for the first `size` bytes, extending the file if it is shorter. Collective.
    pub fn preallocate(&self, size: i64) -> Result<()> {
        self.resize(size, |file, size| match size {
            0 => Ok(()),
            _ => Ok(nix::fcntl::posix_fallocate(file, 0, size as i64)?),
        })
    }

    fn resize(&self, size: i64, change: fn(&fs::File, u64) -> io::Result<()>) -> Result<()> {
        self.comm.require_same("size", size)?;
        self.refuse_if(AccessMode::READ_ONLY)?;
        self.refuse_if(AccessMode::SEQUENTIAL)?;
        let size = not_negative("size", size)?;
        let change = || change(&self.storage.file, size).map_err(self.failure("resize"));
        self.comm.on_root(change)
    }

    /// Makes all processes' writes durable and visible. Collective.
    pub fn sync(&self) -> Result<()> {
        let synced = self.storage.sync().map_err(self.failure("synchronise"));
        self.comm.agree(synced)
    }

    /// The processes that opened the file.
    pub fn group(&self) -> &Group {
        self.comm.group()
    }

    /// How the file was opened.
    pub fn mode(&self) -> AccessMode {
        self.mode
    }

    /// The hints in force.
    pub fn info(&self) -> Info {
        let name = ("filename", self.name.display().to_string());
        self.state().hints.entries().chain([name]).collect()
    }

    /// Changes the hints that `info` holds on rank 0. Collective.
    pub fn set_info(&self, info: &Info) -> Result<()> {
        self.comm.begin()?;
        let hints = self.state().hints.updated(info);
        let hints = self.comm.broadcast(hints)?;
        self.state().hints = hints;
        Ok(())
    }

    /// Whether overlapping accesses happen one after the other.
    pub fn is_atomic(&self) -> bool {
        self.state().atomic
    }

    /// Turns atomic mode on or off. Collective.
    pub fn set_atomic(&self, atomic: bool) -> Result<()> {
        self.comm.require_same("atomicity", u8::from(atomic))?;
        self.state().atomic = atomic;
        Ok(())
    }

    /// The error handler.
    pub fn errhandler(&self) -> Errhandler {
        self.state().errhandler.clone()
    }

    /// Replaces the error handler.
    pub fn set_errhandler(&self, errhandler: Errhandler) {
        self.state().errhandler = errhandler;
    }

    /// The handler of `MPI_FILE_NULL`, which new files start with and calls without a file use.
    pub fn default_errhandler() -> Errhandler {
        lock(DEFAULT_ERRHANDLER.get()).clone()
    }

    /// Replaces the handler of `MPI_FILE_NULL`.
    pub fn set_default_errhandler(errhandler: Errhandler) {
        *lock(DEFAULT_ERRHANDLER.get()) = errhandler;
    }

    /// Changes the shared pointer, and returns where it was.
    pub(super) fn move_shared(&self, change: impl FnOnce(usize) -> usize) -> Result<usize> {
        let old = self.shared.update(change);
        old.map_err(self.failure("keep the shared pointer of"))
    }

    /// Sets the shared pointer. Collective.
    pub(super) fn set_shared(&self, to: usize) -> Result<()> {
        self.comm.on_root(|| self.move_shared(|_| to).map(drop))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Refuses a call if the file has `flag`, which is one of the three that restrict its use.
    pub(super) fn refuse_if(&self, flag: AccessMode) -> Result<()> {
        let path = &self.path;
        match self.mode & flag {
            AccessMode::READ_ONLY => fail!(ReadOnly, "{path:?} is open for reading only"),
            AccessMode::WRITE_ONLY => fail!(Access, "{path:?} is open for writing only"),
            AccessMode::SEQUENTIAL => fail!(
                UnsupportedOperation,
                "{path:?} is open for sequential access; use its shared pointer"
            ),
            _ => Ok(()),
        }
    }

    pub(super) fn failure(&self, verb: &'static str) -> impl Fn(io::Error) -> Error {
        failure(verb, &self.path)
    }
}

/// Splits off a prefix that names a file system, and makes the path survive a change of directory.
fn resolve(name: &Path) -> (Option<&'static str>, PathBuf) {
    const PREFIXES: [&str; 6] = ["ufs:", "nfs:", "lustre:", "gpfs:", "panfs:", "xfs:"];
    let name = name.as_os_str().as_bytes();
    let prefix = (PREFIXES.into_iter()).find(|prefix| name.starts_with(prefix.as_bytes()));
    let path = Path::new(OsStr::from_bytes(&name[prefix.map_or(0, str::len)..]));
    let absolute = path::absolute(path).unwrap_or_else(|_| path.to_owned());
    (prefix, absolute)
}

/// Makes the error of an attempt to `verb` the file at `path`.
fn failure(verb: &'static str, path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::new(class_of(&error), format!("cannot {verb} {path:?}: {error}"))
}

fn class_of(error: &io::Error) -> Class {
    use io::ErrorKind as Kind;
    match error.kind() {
        Kind::NotFound => Class::NoSuchFile,
        Kind::AlreadyExists => Class::FileExists,
        Kind::PermissionDenied => Class::Access,
        Kind::ReadOnlyFilesystem => Class::ReadOnly,
        Kind::StorageFull | Kind::FileTooLarge | Kind::WriteZero => Class::NoSpace,
        Kind::QuotaExceeded => Class::Quota,
        Kind::IsADirectory | Kind::NotADirectory | Kind::InvalidFilename => Class::BadFile,
        Kind::ResourceBusy | Kind::ExecutableFileBusy => Class::FileInUse,
        _ => Class::Io,
    }
}
