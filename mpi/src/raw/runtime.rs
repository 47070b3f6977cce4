//! Starts and stops the framework for its users, which are the world model and the sessions.
//!
//! Each user calls [`acquire`] and later [`release`]. All share one framework, so whichever comes
//! first fixes the thread level. `MPI_Finalize` stops it, and a later session starts it again,
//! together with the other ranks.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard, OnceLock};

use trunkline_framework::{self as framework, Job, RuntimeLocal};
#[cfg(feature = "linked")]
use trunkline_plugin_sdk::export::linked_entry;

use super::error::fail;
use super::mutex::lock;
use super::{Class, Error, Result, SendBuffer, ft};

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
    /// MCA parameters by name, which beat every other source but the installation's override file.
    pub parameters: Vec<(String, String)>,
}

/// Where one rank stands between its first start and its last stop.
#[derive(Default)]
struct Lifecycle {
    /// MCA parameters that tools have set, the latest last.
    written: Mutex<Vec<(String, String)>>,
    finalized: AtomicBool,
    /// The process that started the framework. A forked child is no member of the job.
    member: OnceLock<u32>,
    /// Whether the program uses sessions. The lock of the phase orders it.
    has_sessions: AtomicBool,
    phase: Mutex<Phase>,
}

static LIFECYCLE: RuntimeLocal<Lifecycle> = RuntimeLocal::new(Lifecycle::default);

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Stopped,
    Running {
        /// The world model and the open sessions.
        users: usize,
        /// Whether the world model has ended, so that the last user stops the framework.
        ending: bool,
    },
    /// A start or a stop has failed.
    Broken,
}

fn phase() -> MutexGuard<'static, Phase> {
    lock(&LIFECYCLE.get().phase)
}

/// Sets an MCA parameter for every later start, above every source but [`Config::parameters`].
pub(super) fn set_parameter(name: &str, text: &str) {
    lock(&LIFECYCLE.get().written).push((name.to_owned(), text.to_owned()));
}

pub(super) fn options(config: Config) -> framework::Options {
    framework::Options {
        threads: config.threads == ThreadLevel::Multiple,
        parameters: [lock(&LIFECYCLE.get().written).clone(), config.parameters].concat(),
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

/// Runs `body`, during which MPI cannot start, unless it is running.
pub(super) fn before_start<T>(body: impl FnOnce() -> T) -> Option<T> {
    let phase = phase();
    matches!(*phase, Phase::Stopped).then(body)
}

/// Starts the framework if need be, and keeps it running until the matching [`release`].
pub(super) fn acquire(config: Config) -> Result<()> {
    match &mut *phase() {
        Phase::Running { users, .. } => *users += 1,
        Phase::Broken => fail!(
            Other,
            "MPI has failed in this process and cannot start again"
        ),
        stopped => {
            *stopped = Phase::Broken;
            framework::init(options(config))?;
            declare_own_parameters()?;
            framework::check_parameters()?;
            ft::start();
            *stopped = Phase::Running {
                users: 1,
                ending: false,
            };
            LIFECYCLE.get().member.get_or_init(std::process::id);
            if framework::is_process_runtime() {
                // SAFETY: the function takes no arguments, and the C library runs it before this
                // code is unloaded. Each start registers it, so that it precedes the plugins' own.
                unsafe { libc::atexit(end_at_exit) };
            }
        }
    }
    Ok(())
}

/// Like [`acquire`], for a session.
pub(super) fn acquire_for_session() -> Result<()> {
    LIFECYCLE.get().has_sessions.store(true, Relaxed);
    // Whatever this session needs, another may be used from another thread at the same time.
    acquire(Config {
        threads: ThreadLevel::Multiple,
        ..Config::default()
    })
}

/// After the last session the framework stays up until the process exits, since another may follow.
pub(super) fn release() -> Result<()> {
    let mut phase = phase();
    if let Phase::Running { users, ending } = &mut *phase {
        *users -= 1;
        if *ending {
            return stop_if_unused(&mut phase);
        }
    }
    Ok(())
}

/// Like [`release`], for the world model, whose end lets the last user stop the framework.
pub(super) fn release_world() -> Result<()> {
    // Pairs with the load in `is_finalized`.
    LIFECYCLE.get().finalized.store(true, Release);
    if let Phase::Running { ending, .. } = &mut *phase() {
        *ending = true;
    }
    release()
}

fn is_member() -> bool {
    LIFECYCLE.get().member.get() == Some(&std::process::id())
}

fn stop_if_unused(phase: &mut Phase) -> Result<()> {
    if matches!(*phase, Phase::Running { users: 0, .. }) && is_member() {
        *phase = Phase::Broken;
        SendBuffer::process().flush_for_good()?;
        framework::stop()?;
        ft::stop();
        // Some launchers take no process back, so a program that may want that leaves as it exits.
        if !LIFECYCLE.get().has_sessions.load(Relaxed) {
            framework::leave()?;
        }
        *phase = Phase::Stopped;
    }
    Ok(())
}

extern "C" fn end_at_exit() {
    if !is_member() || !LIFECYCLE.get().has_sessions.load(Relaxed) {
        return;
    }
    let mut phase = phase();
    let ended = stop_if_unused(&mut phase).and_then(|()| match *phase {
        Phase::Stopped => Ok(framework::leave()?),
        _ => Ok(()),
    });
    if let Err(error) = ended {
        framework::notice("finalize", error.message());
    }
}

/// Whether [`finalize`](super::finalize) has been called.
#[inline]
pub fn is_finalized() -> bool {
    // Pairs with the store in `release_world`.
    LIFECYCLE.get().finalized.load(Acquire)
}

/// This process's place in its job.
pub fn job() -> Result<&'static Job> {
    framework::job().ok_or_else(not_running)
}

#[cold]
pub(super) fn not_running() -> Error {
    let message = if is_finalized() {
        "MPI was finalised; make this call before MPI_Finalize"
    } else {
        "MPI is not initialised; call MPI_Init first"
    };
    Error::new(Class::Other, message)
}
