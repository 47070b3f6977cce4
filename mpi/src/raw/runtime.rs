//! Starting and ending MPI.
//!
//! The framework runs once per process. The world model and every session share it, so whichever
//! comes first fixes the thread level.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use nix::unistd::{Pid, gettid};
use trunkline_framework::{self as framework, Job, Team};
#[cfg(feature = "linked")]
use trunkline_plugin_sdk::export::linked_entry;

use super::error::fail;
use super::{Class, Comm, Error, Result, SendBuffer, controls};

/// How threads may call MPI.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ThreadLevel {
    /// There is one thread.
    #[default]
    Single,
    /// Only the thread that initialised MPI calls it.
    Funneled,
    /// Any thread calls, but never two at once.
    Serialized,
    /// Any thread calls at any time.
    Multiple,
}

impl ThreadLevel {
    /// Every level, in ascending order.
    pub const ALL: [Self; 4] = [
        Self::Single,
        Self::Funneled,
        Self::Serialized,
        Self::Multiple,
    ];

    /// The standard's name.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Single => "MPI_THREAD_SINGLE",
            Self::Funneled => "MPI_THREAD_FUNNELED",
            Self::Serialized => "MPI_THREAD_SERIALIZED",
            Self::Multiple => "MPI_THREAD_MULTIPLE",
        }
    }

    /// This level, or the highest that the running framework allows.
    pub(super) fn granted(self) -> Self {
        if framework::is_threaded() {
            self
        } else {
            self.min(Self::Serialized)
        }
    }
}

/// How to start MPI.
#[derive(Debug, Clone, Default)]
pub struct Config {
    /// The level that the program needs.
    pub threads: ThreadLevel,
    /// MCA parameters by name, which beat every other source.
    pub parameters: Vec<(String, String)>,
}

struct World {
    world: Arc<Comm>,
    alone: Arc<Comm>,
    level: ThreadLevel,
    /// The standard library's handle for a thread would show as a leak in C programs.
    main_thread: Pid,
}

static WORLD: OnceLock<World> = OnceLock::new();
static FINALIZED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
enum Phase {
    Unstarted,
    /// `users` counts the world model and the open sessions.
    Running {
        users: usize,
        process: u32,
    },
    Ended,
}

fn phase() -> MutexGuard<'static, Phase> {
    static PHASE: Mutex<Phase> = Mutex::new(Phase::Unstarted);
    PHASE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn options(config: Config) -> framework::Options {
    framework::Options {
        threads: config.threads == ThreadLevel::Multiple,
        parameters: [controls::written(), config.parameters].concat(),
        #[cfg(feature = "linked")]
        linked: vec![
            linked_entry::<mca_btl_self::SelfComponent>,
            linked_entry::<mca_btl_sm::SmComponent>,
            linked_entry::<mca_btl_tcp::TcpComponent>,
        ],
        #[cfg(not(feature = "linked"))]
        linked: Vec::new(),
    }
}

pub(super) fn declare_own_parameters() -> Result<()> {
    trunkline_coll::declare_parameters()
        .map_err(|cause| Error::new(Class::Other, cause.to_string()))
}

/// Runs `body`, during which MPI cannot start, unless it has started already.
pub(super) fn before_start<T>(body: impl FnOnce() -> T) -> Option<T> {
    let phase = phase();
    matches!(*phase, Phase::Unstarted).then(body)
}

/// Starts the framework if need be, and keeps it running until the matching [`release`].
pub(super) fn acquire(config: Config) -> Result<()> {
    match &mut *phase() {
        Phase::Running { users, .. } => *users += 1,
        Phase::Ended => fail!(
            Other,
            "MPI has ended in this process and cannot start again"
        ),
        unstarted => {
            *unstarted = Phase::Ended;
            framework::init(options(config))?;
            declare_own_parameters()?;
            framework::check_parameters()?;
            *unstarted = Phase::Running {
                users: 1,
                process: std::process::id(),
            };
            // SAFETY: the function takes no arguments, and the C library runs it before this
            // code is unloaded.
            unsafe { libc::atexit(end_at_exit) };
        }
    }
    Ok(())
}

/// After the last session the framework stays up, since another may follow.
pub(super) fn release() -> Result<()> {
    let mut phase = phase();
    if let Phase::Running { users, .. } = &mut *phase {
        *users -= 1;
    }
    if is_finalized() {
        end_if_unused(&mut phase)
    } else {
        Ok(())
    }
}

fn end_if_unused(phase: &mut Phase) -> Result<()> {
    // A forked child inherits the exit handler, but is no member of the job.
    if matches!(*phase, Phase::Running { users: 0, process } if process == std::process::id()) {
        *phase = Phase::Ended;
        SendBuffer::process().flush()?;
        framework::finalize()?;
    }
    Ok(())
}

extern "C" fn end_at_exit() {
    if WORLD.get().is_none()
        && let Err(error) = end_if_unused(&mut phase())
    {
        framework::notice("finalize", error.message());
    }
}

/// Starts the world model, once, and returns the thread level that it provides.
pub fn init(config: Config) -> Result<ThreadLevel> {
    static CALLED: OnceLock<()> = OnceLock::new();
    if CALLED.set(()).is_err() {
        fail!(
            Other,
            "MPI was initialised before; a process can do that only once"
        );
    }
    let wanted = config.threads;
    acquire(config)?;
    let started = WORLD.get_or_init(|| World {
        world: Comm::predefined(Team::world(), "MPI_COMM_WORLD"),
        alone: Comm::predefined(Team::alone(), "MPI_COMM_SELF"),
        level: wanted.granted(),
        main_thread: gettid(),
    });
    super::joining::meet_parent(&started.world)?;
    Ok(started.level)
}

/// Ends the world model, together with the other ranks.
pub fn finalize() -> Result<()> {
    let World { world, alone, .. } = running()?;
    let freed = alone
        .free()
        .and(world.free())
        .and(SendBuffer::process().flush());
    // Pairs with the load in `is_finalized`.
    FINALIZED.store(true, Release);
    freed.and(release())
}

/// Ends every process of the job, with `code` as the exit status.
pub fn abort(code: i32, message: &str) -> ! {
    framework::abort(code, message)
}

/// Whether [`init`] has succeeded, even if [`finalize`] followed.
#[inline]
pub fn is_initialized() -> bool {
    WORLD.get().is_some()
}

/// Whether [`finalize`] has been called.
#[inline]
pub fn is_finalized() -> bool {
    // Pairs with the store in `finalize`.
    FINALIZED.load(Acquire)
}

/// The level that [`init`] returned.
pub fn thread_level() -> Option<ThreadLevel> {
    WORLD.get().map(|world| world.level)
}

/// Whether this thread called [`init`].
pub fn is_thread_main() -> bool {
    WORLD
        .get()
        .is_some_and(|world| world.main_thread == gettid())
}

/// `MPI_COMM_WORLD`.
#[inline]
pub fn world() -> Result<&'static Arc<Comm>> {
    Ok(&running()?.world)
}

/// `MPI_COMM_SELF`.
#[inline]
pub fn comm_self() -> Result<&'static Arc<Comm>> {
    Ok(&running()?.alone)
}

/// This process's place in its job.
pub fn job() -> Result<&'static Job> {
    framework::job().ok_or_else(not_running)
}

#[inline]
fn running() -> Result<&'static World> {
    WORLD
        .get()
        .filter(|_| !is_finalized())
        .ok_or_else(not_running)
}

#[cold]
fn not_running() -> Error {
    let message = if is_finalized() {
        "MPI was finalised; make this call before MPI_Finalize"
    } else {
        "MPI is not initialised; call MPI_Init first"
    };
    Error::new(Class::Other, message)
}
