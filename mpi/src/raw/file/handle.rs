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
    /// Opens `name` on every process of `comm`. Collective.
    pub fn open(comm: &Comm, name: &Path, mode: AccessMode, info: &Info) -> Result<Self> {
        let comm = FileComm::new(comm)?;
        comm.agree(mode.check())?;
        comm.require_same("access mode", mode.bits())?;
        let mut hints = Hints::for_processes(comm.size()).updated(info);
        let (prefix, path) = resolve(name);
        let to_storage = |opened: io::Result<_>| match opened {
            Ok(file) => Ok(Storage::new(file, prefix)),
            Err(error) => Err(failure("open", &path, error)),
        };

        let mut created = None;
        let end = comm.ask_root(|| {
            let opened = mode.create(&path, hints.permissions as u32, wanted_striping(info));
            let storage = created.insert(to_storage(opened)?);
            hints.striping = Striping::of(&storage.file);
            storage
                .size()
                .map_err(|error| failure("measure", &path, error))
        })?;
        let hints = comm.broadcast(hints)?;
        let storage = comm.agree(created.map_or_else(|| to_storage(mode.open(&path)), Ok))?;
        let pointer = if mode.contains(AccessMode::APPEND) {
            end as usize
        } else {
            0
        };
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
            file.comm
                .on_root(|| file.move_shared(|_| pointer).map(drop))?;
        }
        Ok(file)
    }

    /// Takes part in [`open`](Self::open) only to fail it everywhere, for a binding that has
    /// rejected an argument. Returns the error to report.
    pub fn decline_open(comm: &Comm, error: Error) -> Error {
        match FileComm::new(comm) {
            Ok(comm) => comm.decline(error),
            Err(_) => error,
        }
    }

    /// Like [`decline_open`](Self::decline_open), for [`set_info`](Self::set_info),
    /// [`set_view`](Self::set_view), [`seek_shared`](Self::seek_shared) and collective accesses.
    pub fn decline(&self, error: Error) -> Error {
        self.comm.decline(error)
    }

    /// Finishes with the file, which must not be used afterwards. Collective.
    pub fn close(&self) -> Result<()> {
        let flushed = self
            .storage
            .flush()
            .map_err(|error| self.failure("close", error));
        let flushed = self.comm.agree(flushed);
        let deletes = self.mode.contains(AccessMode::DELETE_ON_CLOSE);
        let deleted = self.comm.on_root(|| {
            self.shared.unlink();
            if deletes {
                Self::delete(&self.path)
            } else {
                Ok(())
            }
        });
        flushed.and(deleted)
    }

    /// Removes the file called `name`.
    pub fn delete(name: &Path) -> Result<()> {
        let (_, path) = resolve(name);
        fs::remove_file(&path).map_err(|error| failure("delete", &path, error))
    }

    /// The size of the file in bytes.
    pub fn size(&self) -> Result<i64> {
        tick();
        let size = self
            .storage
            .size()
            .map_err(|error| self.failure("measure", error))?;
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
        self.require_writable()?;
        self.require_random_access()?;
        let size = not_negative("size", size)?;
        let change =
            || change(&self.storage.file, size).map_err(|error| self.failure("resize", error));
        self.comm.on_root(change)
    }

    /// Makes all processes' writes durable and visible. Collective.
    pub fn sync(&self) -> Result<()> {
        self.comm.agree(
            self.storage
                .sync()
                .map_err(|error| self.failure("synchronise", error)),
        )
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
        old.map_err(|error| self.failure("keep the shared pointer of", error))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn require_writable(&self) -> Result<()> {
        self.refuse_if(
            AccessMode::READ_ONLY,
            Class::ReadOnly,
            "is open for reading only",
        )
    }

    pub(super) fn require_random_access(&self) -> Result<()> {
        let complaint = "is open for sequential access; use its shared pointer";
        self.refuse_if(
            AccessMode::SEQUENTIAL,
            Class::UnsupportedOperation,
            complaint,
        )
    }

    pub(super) fn refuse_if(&self, mode: AccessMode, class: Class, complaint: &str) -> Result<()> {
        match self.mode.contains(mode) {
            true => Err(Error::new(class, format!("{:?} {complaint}", self.path))),
            false => Ok(()),
        }
    }

    pub(super) fn failure(&self, verb: &str, error: io::Error) -> Error {
        failure(verb, &self.path, error)
    }
}

/// Splits off a prefix that names a file system, and makes the path survive a change of directory.
fn resolve(name: &Path) -> (Option<&'static str>, PathBuf) {
    const PREFIXES: [&str; 6] = ["ufs:", "nfs:", "lustre:", "gpfs:", "panfs:", "xfs:"];
    let name = name.as_os_str().as_bytes();
    let prefix = (PREFIXES.into_iter()).find(|prefix| name.starts_with(prefix.as_bytes()));
    let path = Path::new(OsStr::from_bytes(&name[prefix.map_or(0, str::len)..]));
    (
        prefix,
        path::absolute(path).unwrap_or_else(|_| path.to_owned()),
    )
}

fn failure(verb: &str, path: &Path, error: io::Error) -> Error {
    use io::ErrorKind as Kind;
    let class = match error.kind() {
        Kind::NotFound => Class::NoSuchFile,
        Kind::AlreadyExists => Class::FileExists,
        Kind::PermissionDenied => Class::Access,
        Kind::ReadOnlyFilesystem => Class::ReadOnly,
        Kind::StorageFull | Kind::FileTooLarge | Kind::WriteZero => Class::NoSpace,
        Kind::QuotaExceeded => Class::Quota,
        Kind::IsADirectory | Kind::NotADirectory | Kind::InvalidFilename => Class::BadFile,
        Kind::ResourceBusy | Kind::ExecutableFileBusy => Class::FileInUse,
        _ => Class::Io,
    };
    Error::new(class, format!("cannot {verb} {path:?}: {error}"))
}
