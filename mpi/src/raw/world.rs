//! The world model: `MPI_Init`, `MPI_Finalize` and the two communicators that exist between them.

use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, OnceLock};

use nix::unistd::{Pid, gettid};
use trunkline_framework::{PmlComm, RuntimeLocal, dpm::Connection};

use super::error::fail;
use super::{Comm, Config, Result, SendBuffer, ThreadLevel, dpm, runtime};

struct World {
    world: Arc<Comm>,
    alone: Arc<Comm>,
    level: ThreadLevel,
    /// The standard library's handle for a thread would show as a leak in C programs.
    main_thread: Pid,
}

#[derive(Default)]
struct State {
    init_called: AtomicBool,
    world: OnceLock<World>,
    /// Set after `running`, so that a thread which sees it can use the world.
    is_initialized: AtomicBool,
    /// Points into `world` from `init` to `finalize` and is null otherwise, so that a call checks
    /// both with one load.
    running: AtomicPtr<World>,
}

static STATE: RuntimeLocal<State> = RuntimeLocal::new(State::default);

/// Starts the world model, once, and returns the thread level that it provides.
pub fn init(config: Config) -> Result<ThreadLevel> {
    let state = STATE.get();
    if state.init_called.swap(true, Relaxed) {
        fail!(
            Other,
            "MPI was initialised before; a process can do that only once"
        );
    }
    let wanted = config.threads;
    runtime::acquire(config)?;
    let started = state.world.get_or_init(|| World {
        world: Comm::predefined(PmlComm::world(), "MPI_COMM_WORLD"),
        alone: Comm::predefined(PmlComm::alone(), "MPI_COMM_SELF"),
        level: wanted.granted(),
        main_thread: gettid(),
    });
    // Pairs with the load in `running`.
    (state.running).store(ptr::from_ref(started).cast_mut(), Release);
    state.is_initialized.store(true, Release);
    dpm::connect_to_parent(&started.world)?;
    Ok(started.level)
}

/// Ends the world model, together with the other ranks.
pub fn finalize() -> Result<()> {
    let World { world, alone, .. } = running()?;
    let freed = alone
        .free()
        .and(world.free())
        .and(SendBuffer::process().flush_for_good());
    STATE.get().running.store(ptr::null_mut(), Release);
    freed.and(runtime::release_world())
}

/// Whether [`init`] has succeeded, even if [`finalize`] followed.
#[inline]
pub fn is_initialized() -> bool {
    // Pairs with the store in `init`.
    STATE.get().is_initialized.load(Acquire)
}

/// The level that [`init`] returned.
pub fn thread_level() -> Option<ThreadLevel> {
    STATE.get().world.get().map(|world| world.level)
}

/// Whether this thread called [`init`].
pub fn is_thread_main() -> bool {
    (STATE.get().world.get()).is_some_and(|world| world.main_thread == gettid())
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

#[inline]
fn running() -> Result<&'static World> {
    // SAFETY: the pointer is null, or `init` took it from a `&'static World` before the store with
    // which this load pairs.
    unsafe { STATE.get().running.load(Acquire).as_ref() }.ok_or_else(runtime::not_running)
}

impl Comm {
    /// An intercommunicator with the process at the other end of a connected socket.
    pub fn join_socket(socket: BorrowedFd<'_>) -> Result<Arc<Self>> {
        comm_self()?.join_over(0, || Ok(Connection::over(socket)?))
    }
}
