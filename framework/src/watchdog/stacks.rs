//! Says from where the program has made the calls that a snapshot describes.

use super::waits::Watchdog;
use trunkline_bootstrap::stacks::{ThreadStack, ThreadStacks};
use trunkline_symbols::{capture, python};

/// Enough to get from our own frames, even unoptimised, to a few of the program's.
const DEPTH: usize = 96;
const PYTHON_DEPTH: usize = 8;
const MOST_THREADS: usize = 16;

/// The waiting threads.
pub(crate) fn waiting_threads(watchdog: &Watchdog) -> ThreadStacks {
    let waits = watchdog.waits().take(MOST_THREADS);
    let threads = waits.map(|wait| {
        let stack = ThreadStack::Other(wait.thread, wait.python);
        (wait.call.map(str::to_owned), stack)
    });
    ThreadStacks(threads.collect())
}

/// Adds the calling thread's stack, if it is among the waiting threads or there are none. That takes
/// the loader's lock, so the runtime's must not be held.
pub(crate) fn with_own_stack(ThreadStacks(mut threads): ThreadStacks) -> ThreadStacks {
    let own = nix::unistd::gettid().as_raw();
    if threads.is_empty() {
        threads.push((None, ThreadStack::Other(own, python::Thread::default())));
    }
    for (_, stack) in &mut threads {
        if matches!(stack, ThreadStack::Other(thread, _) if *thread == own) {
            let addresses = Vec::from_iter(capture(&mut [0; DEPTH]).iter().map(|&it| it as u64));
            let python = python::stack().into_iter().take(PYTHON_DEPTH).collect();
            *stack = ThreadStack::Captured(addresses, python);
        }
    }
    ThreadStacks(threads)
}
