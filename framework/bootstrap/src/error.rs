//! The errors that a rank can meet while it talks to its launcher.

/// The largest modex entry, in bytes.
pub const MAX_MODEX_ENTRY: usize = 256 << 10;

/// The result of talking to the launcher.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to talk to the launcher.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The process is one of several, but cannot reach the others.
    #[error(
        "cannot join the job: {0}. Start the program with Trunkline's mpirun, \
         `srun --mpi=pmi2`, Hydra or a PMIx launcher"
    )]
    Unsupported(String),
    /// Only Trunkline's launcher offers this service.
    #[error("{0} needs a job started by Trunkline's mpirun")]
    NeedsMpirun(&'static str),
    /// The private `mpirun` that ran spawned worlds has ended them, and has said why.
    #[error("a spawned world has failed")]
    SpawnedWorldFailed,
    /// The connection to the launcher has closed.
    #[error("the launcher has gone away")]
    LauncherGone,
    /// The launcher broke the protocol.
    #[error("the launcher's protocol was broken: {0}")]
    Protocol(String),
    /// The launcher understood a request and declined it.
    #[error("{0}")]
    Refused(String),
    /// The rank is outside the job, or the launcher is no longer connected.
    #[error("the addresses of rank {0} are not available")]
    NoCard(u32),
    /// The modex entry exceeds [`MAX_MODEX_ENTRY`].
    #[error(
        "this rank's addresses take {0} bytes and the limit is {MAX_MODEX_ENTRY}; exclude some interfaces"
    )]
    CardTooLarge(usize),
    /// A system call failed.
    #[error("cannot talk to the launcher: {}", crate::limits::describe(.0))]
    Io(#[from] std::io::Error),
}
