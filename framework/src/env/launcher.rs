//! A runtime's connection to its launcher, made on first use and shared by its threads.
//!
//! Any use of it may block. Its holder may take the worker's lock, but never the other way round.

use super::environment::Environment;
use super::services::print;
use crate::error::Error;
use crate::lock::lock;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use trunkline_bootstrap::Bootstrap;

pub(crate) struct Launcher {
    env: Arc<dyn Environment>,
    connection: OnceLock<Result<Mutex<Bootstrap>, Error>>,
}

impl Launcher {
    pub fn new(env: Arc<dyn Environment>) -> Self {
        Self {
            env,
            connection: OnceLock::new(),
        }
    }

    pub fn lock(&self) -> Result<MutexGuard<'_, Bootstrap>, Error> {
        let connection = (self.connection).get_or_init(|| Ok(Mutex::new(self.env.connect()?)));
        connection.as_ref().map(lock).map_err(Error::clone)
    }

    fn connected(&self) -> Option<&Mutex<Bootstrap>> {
        self.connection.get()?.as_ref().ok()
    }

    /// `None` if it is not connected, or another thread is using it.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, Bootstrap>> {
        self.connected()?.try_lock().ok()
    }

    pub fn notice(&self, key: &str, text: &str) {
        match self.connected() {
            Some(launcher) => lock(launcher).notice(key, text),
            None => print(text),
        }
    }

    pub fn abort(&self, code: i32, message: &str) -> ! {
        if let Ok(launcher) = self.lock() {
            launcher.abort(code, message);
        }
        print(message);
        std::process::exit(trunkline_bootstrap::abort_status(code).into())
    }
}
