//! Counts the calls of this API for `mpirun --report`, under the names of MPI's functions.
//!
//! Each method that is counted is `#[track_caller]`, which gives the report the program's line.

pub(super) use trunkline_framework::profile::{Call, Kind, Subject};

use crate::raw::Comm;

/// A call that is counted until this is dropped, if a report is being made.
pub(super) struct Profiled(Option<Call>);

impl Profiled {
    #[inline(always)]
    #[track_caller]
    pub fn new(name: &'static &'static str, on: impl FnOnce() -> Subject, bytes: usize) -> Self {
        let mut profiled = Self(Call::from_rust(name, on));
        profiled.set_bytes(bytes);
        profiled
    }

    #[inline(always)]
    #[track_caller]
    pub fn on_comm(name: &'static &'static str, comm: &Comm, kind: Kind, bytes: usize) -> Self {
        Self::new(name, || Subject(kind, comm.profile_label()), bytes)
    }

    #[inline(always)]
    pub fn set_bytes(&mut self, bytes: usize) {
        if let Some(call) = &mut self.0 {
            call.outcome.bytes = bytes;
        }
    }

    /// Says whether a test or a probe has found something.
    #[inline(always)]
    pub fn set_found(&mut self, found: bool) {
        if let Some(call) = &mut self.0 {
            call.outcome.in_vain = !found;
        }
    }

    #[inline(always)]
    pub fn subject(&self) -> Subject {
        (self.0.as_ref()).map_or(Subject(Kind::Other, 0), Call::subject)
    }
}
