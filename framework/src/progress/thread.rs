//! The progress thread, which serves the peers while the program computes.
//!
//! It looks now and then at when the program last made progress, which costs the program's calls
//! nothing. Once that is long ago, it suspends the bias of the locks, polls, and sleeps on the
//! modules' descriptors as a wait would. It withdraws when the program returns, and does not even
//! look while the program sleeps in a wait.

use super::rounds::ABSENCE_COST;
use super::sleep::Sleep;
use super::tasks;
use crate::lock::{self, lock};
use crate::runtime::Runtime;
use nix::sys::signal::Signal::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
use nix::sys::signal::{SigSet, SigmaskHow};
use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, process, slice};

/// How long the program may be away before the thread steps in. Each look takes the processor from
/// the program for some microseconds, so this is long unless the last absence held a peer up.
const LONGEST_PATIENCE: Duration = Duration::from_millis(4);
const SHORTEST_PATIENCE: Duration = Duration::from_micros(250);
/// How long it polls for a peer's next step, which is about what a sleep and a wake-up cost.
const LINGER: Duration = Duration::from_micros(30);
/// A sleep with a limit returns at once if another thread has armed the modules.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
/// How long an exit without `MPI_Finalize` waits for it to leave the modules.
const EXIT_GRACE: Duration = Duration::from_millis(200);
const STACK: usize = 2 << 20;

/// The thread, and the process that has it; a forked child has none. Like the locks' bias, it
/// belongs to the process.
static THREAD: Mutex<Option<(JoinHandle<()>, u32)>> = Mutex::new(None);
/// With `Presence::is_replaced`: the thread sees this, or whoever sets this sees that.
static IS_STOPPING: AtomicBool = AtomicBool::new(false);

/// Starts the thread of the process's runtime, in which so many ranks share a processor.
pub(crate) fn start(runtime: &'static Runtime, ranks_per_processor: u32) -> io::Result<()> {
    IS_STOPPING.store(false, SeqCst);
    // The thread inherits this mask, so the program's signals never land on it. A blocked fault
    // would bypass the program's handler, which may be there to unprotect the buffer.
    let mut blocked = SigSet::all();
    ([SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS].into_iter())
        .for_each(|it| blocked.remove(it));
    let mask = blocked.thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let builder = thread::Builder::new().name("trunkline-async".into());
    let builder = builder.stack_size(STACK + thread_local_bytes());
    let patience = LONGEST_PATIENCE * ranks_per_processor;
    let thread = builder.spawn(move || lock::as_progress_thread(|| run(runtime, patience)));
    mask.thread_set_mask()?;
    *lock(&THREAD) = Some((thread?, process::id()));
    // SAFETY: the function takes no arguments, and the C library runs it before this code is
    // unloaded. Each start registers it, so that it precedes the handlers of the plugins.
    unsafe { libc::atexit(stop_at_exit) };
    Ok(())
}

/// Whether this process has a progress thread.
pub fn has_progress_thread() -> bool {
    lock(&THREAD).is_some()
}

/// The C library takes the thread-local variables of the program and its libraries out of each stack.
fn thread_local_bytes() -> usize {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, sum: *mut c_void) -> c_int {
        // SAFETY: the C library describes a loaded object, and `sum` is the variable below.
        unsafe {
            let segments = slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            let local = segments.iter().filter(|it| it.p_type == libc::PT_TLS);
            *sum.cast::<usize>() += local.map(|it| it.p_memsz as usize).sum::<usize>();
        }
        0
    }
    let mut sum = 0usize;
    // SAFETY: `add` expects a pointer to a `usize`.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut sum).cast()) };
    sum
}

pub(crate) fn stop(runtime: &Runtime) {
    if let Some(thread) = ask_to_stop(runtime) {
        let _never_panics = thread.join();
    }
}

/// The exiting thread may hold a lock that the progress thread wants, so this wait has a limit.
extern "C" fn stop_at_exit() {
    let runtime = Runtime::current();
    let deadline = ask_to_stop(runtime).map(|_| runtime.env.now() + EXIT_GRACE);
    while runtime.presence.is_replaced() && deadline.is_some_and(|at| runtime.env.now() < at) {
        thread::sleep(LINGER);
    }
}

fn ask_to_stop(runtime: &Runtime) -> Option<JoinHandle<()>> {
    let is_ours = |(_, owner): &mut (_, u32)| *owner == process::id() && runtime.is_of_process();
    let (thread, _) = lock(&THREAD).take_if(is_ours)?;
    IS_STOPPING.store(true, SeqCst);
    runtime.env.end_sleep();
    thread.thread().unpark();
    Some(thread)
}

fn run(runtime: &Runtime, longest_patience: Duration) {
    ask_for_short_slices();
    let mut patience = longest_patience;
    while !IS_STOPPING.load(SeqCst) {
        let seen_at = runtime.presence.seen_at();
        let left = (seen_at + patience).saturating_sub(runtime.env.now());
        thread::park_timeout(if left.is_zero() { patience } else { left });
        let was_needed = runtime.presence.seen_at() == seen_at
            && !runtime.sleepers.park_while_anyone_sleeps()
            && !runtime.presence.is_yielding()
            && replace_program(runtime, seen_at);
        patience = match was_needed && runtime.env.now() > seen_at + longest_patience {
            true => SHORTEST_PATIENCE,
            false => longest_patience.min(2 * patience),
        };
    }
}

/// From Linux 6.12 on, a thread with a shorter slice takes the processor as soon as it wakes.
fn ask_for_short_slices() {
    // SAFETY: the structure is plain numbers, and both calls stay within the size that they are given.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let size = size_of_val(&attributes);
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0 {
            attributes.sched_runtime = SHORTEST_PATIENCE.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

/// Makes progress until the program returns, or until a wake-up has served nobody, so that a stream
/// of small messages cannot keep interrupting it. Returns whether some peer depended on that.
fn replace_program(runtime: &Runtime, seen_at: Duration) -> bool {
    let is_away = || runtime.presence.seen_at() == seen_at && !IS_STOPPING.load(SeqCst);
    runtime.presence.set_replaced(true);
    let mut was_needed = false;
    if is_away() {
        lock::suspend_bias();
        // The program holds the lock during a long copy.
        if !runtime.is_locked() {
            was_needed = work_off(runtime, is_away);
            while is_away() && await_event(runtime, is_away) && work_off(runtime, is_away) {
                was_needed = true;
            }
        }
        // SAFETY: this function holds no lock.
        unsafe { lock::return_bias() };
    }
    runtime.presence.set_replaced(false);
    was_needed
}

/// Polls until nothing happens any more. Returns whether that did more than take in messages.
fn work_off(runtime: &Runtime, is_away: impl Fn() -> bool) -> bool {
    let (mut is_needed, mut busy_at) = (false, runtime.env.now());
    while is_away() {
        let busy = runtime.with_worker(|worker| {
            worker.pml.base.bml.flush();
            let answers = worker.pml.base.bml.answers();
            let busy = worker.poll(ABSENCE_COST) | worker.take_activity();
            is_needed |= worker.pml.base.bml.answers() != answers || worker.pml.is_moving();
            busy
        });
        is_needed |= runtime.tasks.are_due();
        tasks::run(runtime);
        if busy {
            busy_at = runtime.env.now();
        } else if !is_needed || runtime.env.now() > busy_at + LINGER {
            break;
        }
    }
    is_needed
}

/// Returns false if it could not sleep.
fn await_event(runtime: &Runtime, is_away: impl Fn() -> bool) -> bool {
    let Some(mut sleep) = Sleep::prepare(runtime) else {
        return false;
    };
    // Tasks must have had their own last look before anybody sleeps.
    let may_sleep = tasks::run_surely(runtime) && is_away();
    if may_sleep {
        // SAFETY: this function holds no lock, and the sleep takes none on this thread.
        unsafe { lock::return_bias() };
        sleep.sleep(Some(LONGEST_SLEEP));
        lock::suspend_bias();
    }
    may_sleep
}
