//! The process's connection to its launcher.

use crate::Error;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};
use trunkline_bootstrap::Bootstrap;

static LAUNCHER: Mutex<Option<Bootstrap>> = Mutex::new(None);

fn lock() -> MutexGuard<'static, Option<Bootstrap>> {
    LAUNCHER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `body` on the launcher, connecting to it first if need be.
pub(crate) fn with<R>(
    body: impl FnOnce(&mut Bootstrap) -> trunkline_bootstrap::Result<R>,
) -> Result<R, Error> {
    let mut launcher = lock();
    let connected = match &mut *launcher {
        Some(connected) => connected,
        None => launcher.insert(Bootstrap::connect()?),
    };
    Ok(body(connected)?)
}

/// Runs `body` on the launcher, unless it is not connected or another thread is using it.
pub(crate) fn unless_busy<R>(
    body: impl FnOnce(&mut Bootstrap) -> trunkline_bootstrap::Result<R>,
) -> Option<trunkline_bootstrap::Result<R>> {
    LAUNCHER.try_lock().ok()?.as_mut().map(body)
}

/// Ends the whole job with exit status `code` and one message. Works before `init` too.
pub fn abort(code: i32, message: &str) -> ! {
    let _unreachable =
        with(|launcher| -> trunkline_bootstrap::Result<()> { launcher.abort(code, message) });
    print(message);
    std::process::exit(trunkline_bootstrap::abort_status(code).into())
}

/// Tells the user something, once per job for each `key`.
pub fn notice(key: &str, text: &str) {
    match &*lock() {
        Some(launcher) => launcher.notice(key, text),
        None => print(text),
    }
}

/// Prints in one write, so that ranks' lines do not mix, and never panics.
pub(crate) fn print(text: &str) {
    let _ = std::io::stderr().write_all(format!("trunkline: {text}\n").as_bytes());
}
