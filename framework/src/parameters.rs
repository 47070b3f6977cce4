//! The process's parameters.

use crate::watchdog::traffic;
use crate::{Error, launcher};
use mca_params::Registry;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

pub(crate) fn lock() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `body` on the parameters, which `init` has read.
pub fn with_parameters<R>(body: impl FnOnce(&mut Registry) -> R) -> R {
    body(&mut lock())
}

/// Call it once all parameters are declared.
///
/// Warns of those that are set but not declared, or fails on them in strict mode.
pub fn check_parameters() -> Result<(), Error> {
    traffic::note_parameters();
    let (unknown, strict) = with_parameters(|registry| (registry.unknown(), registry.is_strict()));
    for parameter in unknown {
        let text = parameter.to_string();
        if strict {
            return Err(Error::new(text));
        }
        launcher::notice(&format!("unknown-{}", parameter.name), &text);
    }
    Ok(())
}

/// Declares a parameter that is a whole number of at least `least`.
pub(crate) fn at_least(name: &str, default: u64, least: u64, help: &str) -> Result<u64, Error> {
    Ok(crate::loader::at_least(
        &mut lock(),
        name,
        default,
        least,
        help,
    )?)
}
