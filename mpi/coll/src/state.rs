//! What the collectives keep once for each rank. All else belongs to a communicator.

use std::sync::{Arc, OnceLock};

use trunkline_framework::{Guarded, RuntimeLocal, with_parameters};

use crate::tuning::{Overrides, Tuning};

pub(crate) struct State {
    tuning: Tuning,
    overrides: OnceLock<Overrides>,
    /// The priority of each component, which `select` reads from the parameters.
    pub priorities: OnceLock<Vec<i64>>,
    /// The memory that `scratch` keeps between calls.
    pub scratch: Guarded<Vec<Vec<CacheLine>>>,
    /// Each shared region holds a clone, so the reference count tells how many there are.
    pub regions: Arc<()>,
}

#[repr(align(64))]
pub(crate) struct CacheLine(#[expect(dead_code, reason = "reached by pointer")] [u8; 64]);

pub(crate) static STATE: RuntimeLocal<State> = RuntimeLocal::new(|| State {
    tuning: with_parameters(Tuning::read).expect("they were checked at the start"),
    overrides: OnceLock::new(),
    priorities: OnceLock::new(),
    scratch: Guarded::default(),
    regions: Arc::default(),
});

#[inline]
pub(crate) fn tuning() -> &'static Tuning {
    &STATE.get().tuning
}

pub(crate) fn overrides() -> Overrides {
    *STATE.get().overrides.get_or_init(|| tuning().overrides())
}
