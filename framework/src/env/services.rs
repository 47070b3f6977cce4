//! What a runtime offers its plugins and its lower layers: parameters, a log, and notices to the user.

use crate::lock::lock;
use mca_params::Registry;
use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use trunkline_bootstrap::limits;
use trunkline_plugin_host::Services;

/// Prints in one write, so that ranks' lines do not mix, and never panics.
pub(super) fn print(text: &str) {
    let _ = std::io::stderr().write_all(format!("trunkline: {text}\n").as_bytes());
}

/// Ends this process, and so its job, from under the runtime's lock.
pub(crate) fn exit_at_once(text: &str) -> ! {
    print(text);
    // SAFETY: always safe; exit handlers are skipped because they may call MPI.
    unsafe { libc::_exit(1) }
}

/// Notices that wait to be sent to the launcher, which may block and so cannot be done under a lock.
#[derive(Default)]
pub(crate) struct Notices {
    queued: Mutex<Vec<(String, String)>>,
    /// Only a hint whether to look; the lock orders the memory.
    has_any: AtomicBool,
}

impl Notices {
    /// The user sees `text` once per job for each `key`.
    pub fn queue(&self, key: &str, text: String) {
        lock(&self.queued).push((key.to_owned(), text));
        self.has_any.store(true, Relaxed);
    }

    pub fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    pub fn take(&self) -> Vec<(String, String)> {
        self.has_any.store(false, Relaxed);
        std::mem::take(&mut lock(&self.queued))
    }
}

#[derive(Default)]
pub(crate) struct PluginServices {
    parameters: Mutex<Registry>,
    pub notices: Arc<Notices>,
    /// What log lines call this process, once it has a rank.
    pub rank: OnceLock<u32>,
}

impl Services for PluginServices {
    fn log(&self, line: &str) {
        match self.rank.get() {
            Some(rank) => print(&format!("[rank {rank}] {line}")),
            None => print(&format!("[pid {}] {line}", std::process::id())),
        }
    }

    fn notice(&self, key: &str, text: &str) {
        self.notices.queue(key, text.to_owned());
    }

    fn parameters(&self) -> MutexGuard<'_, Registry> {
        lock(&self.parameters)
    }

    fn exhausted_limit(&self) -> Option<String> {
        limits::remedy(&limits::check_address_space().err()?)
    }
}
