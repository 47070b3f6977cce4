//! What concerns the rank as a whole: its place in the job, its parameters, and words to the user.

use crate::crash::{self, Cause};
use crate::env::Resource;
use crate::error::Error;
use crate::group::Members;
use crate::parameters::Parameters;
use crate::proc::Peer;
use crate::runtime::{Job, Runtime, with_worker};
use crate::watchdog::CommRecord;
use mca_params::Registry;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use trunkline_plugin_host::Services;

/// The job, once [`init`](crate::init) has succeeded.
#[inline]
pub fn job() -> Option<&'static Job> {
    Runtime::current().job.get()
}

/// The largest tag of the program's messages, which a fabric that matches them may lower.
pub fn max_tag() -> i32 {
    with_worker(|worker| worker.pml.max_tag())
}

/// How often the runtime has stopped. What was made at a lower count can no longer communicate.
#[inline(always)]
pub fn generation() -> u32 {
    Runtime::current().generation.load(Relaxed)
}

/// Whether calls act on the process's own runtime, and not on one that a test has made.
pub fn is_process_runtime() -> bool {
    Runtime::current().is_of_process()
}

/// Whether traffic is counted, for a report or a tool.
#[inline(always)]
pub fn is_counting() -> bool {
    Runtime::current().traffic.get().is_some()
}

/// Ends the whole job with exit status `code` and one message. Works before `init` too.
pub fn abort(code: i32, message: &str) -> ! {
    crash::report(Cause::Abort);
    Runtime::current().abort(code, message)
}

/// Like [`abort`], for an error in the MPI function `call`. The user is shown the whole stack.
pub fn abort_on_error(code: i32, call: &str, message: &str) -> ! {
    let runtime = Runtime::current();
    // Where MPI could not start, the place of the call is of no interest.
    if !["MPI_Init", "MPI_Init_thread", "MPI_Session_init"].contains(&call) {
        if runtime.job.get().is_none()
            && let Ok(mut registry) = runtime.env.parameters(&[])
            && Parameters::prints_stacks(&mut registry).is_ok_and(|is_wanted| is_wanted)
            && let Ok(launcher) = runtime.launcher.lock()
        {
            crash::prepare(&launcher, runtime.env.host().prefix.as_deref());
        }
        let cut = message.char_indices().nth(200);
        crash::report(Cause::Error(
            call,
            cut.map_or(message, |(at, _)| &message[..at]),
        ));
    }
    runtime.abort(code, &format!("{call}: {message}"))
}

/// Tells the user something, once per job for each `key`.
pub fn notice(key: &str, text: &str) {
    Runtime::current().launcher.notice(key, text);
}

/// Runs `body` on the parameters, which `init` has read.
pub fn with_parameters<R>(body: impl FnOnce(&mut Registry) -> R) -> R {
    body(&mut Runtime::current().services.parameters())
}

/// Call it once all parameters are declared.
///
/// Warns of those that are set but not declared, or fails on them in strict mode.
pub fn check_parameters() -> Result<(), Error> {
    let (unknown, strict) = with_parameters(|registry| {
        (Runtime::current().traffic.get()).inspect(|traffic| traffic.note_parameters(registry));
        (registry.unknown(), registry.is_strict())
    });
    for parameter in unknown {
        let text = parameter.to_string();
        if strict {
            return Err(Error::new(text));
        }
        notice(&format!("unknown-{}", parameter.name), &text);
    }
    Ok(())
}

impl Resource {
    /// What tells this thread's instance from the host's others, if it is confined to one.
    pub fn instance(self) -> Option<String> {
        match self {
            Self::Host => Some(String::new()),
            _ => Runtime::current().env.instance_of(self),
        }
    }
}

impl CommRecord {
    /// Like [`of`](Self::of), from tables.
    pub fn new(context: u32, identity: u64, groups: Vec<Arc<[Peer]>>) -> Self {
        Self::of(
            context,
            identity,
            groups.into_iter().map(Members::from).collect(),
        )
    }

    /// `identity` is the same in every member of the `groups`, and in no other communicator.
    pub fn of(context: u32, identity: u64, groups: Vec<Members>) -> Self {
        Self::listed_in(Runtime::current().comms.clone(), context, identity, groups)
    }
}
