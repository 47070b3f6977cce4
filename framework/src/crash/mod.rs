//! Has the stack of a rank printed when a signal or an error ends it.
//!
//! The rank itself does next to nothing, since it may be damaged: it calls its launcher, which reads
//! the stack from outside. All of this belongs to the process, not to a runtime.

mod handlers;
mod last_words;

use std::path::Path;
use trunkline_bootstrap::Bootstrap;
pub(crate) use trunkline_bootstrap::stacks::Cause;

/// Prepares [`report`], and takes the fatal signals that the program has left alone.
pub(crate) fn prepare(launcher: &Bootstrap, prefix: Option<&Path>) {
    if last_words::prepare(launcher, prefix) {
        handlers::install();
    }
}

/// Returns once the calling thread's stack has been read.
pub(crate) fn report(cause: Cause) {
    // The launcher may end the rank meanwhile.
    trunkline_bootstrap::stdio::flush_streams();
    last_words::send(cause);
}
