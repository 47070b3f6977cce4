//! Copes with running out of file descriptors. Open each through [`with_room`], and report a
//! failure through [`explain`].

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use std::io;
use trunkline_net::is_out_of_descriptors;
use trunkline_plugin_sdk::{Error, Scope};

/// A module needs an epoll instance, a timer, two listeners and a connection to be of use.
pub(crate) const PER_MODULE: usize = 5;

/// Runs `open`, and again with a higher soft limit if that is what stopped it.
pub(crate) fn with_room<T>(open: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match open() {
        Err(cause) if is_out_of_descriptors(&cause) && raise_limit() => open(),
        outcome => outcome,
    }
}

fn raise_limit() -> bool {
    getrlimit(Resource::RLIMIT_NOFILE).is_ok_and(|(soft, hard)| {
        let raised = soft.saturating_mul(2).min(hard);
        soft < raised && setrlimit(Resource::RLIMIT_NOFILE, raised, hard).is_ok()
    })
}

/// The failure of `action`. If descriptors ran out, `more` is how many more may be needed.
pub(crate) fn explain(action: &str, cause: io::Error, more: usize) -> Error {
    if cause.raw_os_error() != Some(libc::EMFILE) {
        return Error::os(Scope::Rail, action, cause);
    }
    let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
    let need = limit + more as u64;
    let text = format!(
        "{action}: the limit of {limit} open files is used up, and this process needs about \
         {need}; raise it with `ulimit -n {need}`"
    );
    Error::new(Scope::Settings, text)
}
