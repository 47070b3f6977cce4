//! Calls into a module's one-sided extension.
//!
//! Each `unsafe` call below passes an open module its own state and arguments that outlive the call.

use crate::module::{Module, Outcome};
use trunkline_plugin_sdk::abi::{self, OneSidedTable, Operation};
use trunkline_plugin_sdk::{Atomicity, Endpoint, Registration, Result};

/// What [`Module::one_sided`] gives.
#[derive(Clone, Copy)]
pub struct OneSided<'a> {
    module: &'a Module,
    table: &'a OneSidedTable,
}

impl Module {
    /// Its short operations on a peer's memory, if it has them and still works.
    #[inline]
    pub fn one_sided(&self) -> Option<OneSided<'_>> {
        Some(OneSided {
            module: self,
            table: self.one_sided_table()?,
        })
    }
}

impl OneSided<'_> {
    /// What its atomic operations are atomic against.
    pub fn atomicity(self) -> Atomicity {
        match self.table.atomicity {
            abi::ATOMICITY_MODULE => Atomicity::Module,
            abi::ATOMICITY_GLOBAL => Atomicity::Global,
            _ => Atomicity::None,
        }
    }

    /// The longest read or write.
    pub fn max_len(self) -> usize {
        self.table.max_len
    }

    /// Makes memory ready for operations and transfers, until [`Module::deregister`].
    ///
    /// # Safety
    /// The memory must stay mapped and writable until then.
    pub unsafe fn register(self, base: *mut u8, len: usize) -> Result<Registration> {
        let (register, mut registration) = (self.table.register_window, Registration::default());
        // SAFETY: see the note at the top; the caller keeps the memory.
        let status = unsafe { register(self.module.state, base, len, &mut registration) };
        self.module.check(status).map(|()| registration)
    }

    /// Whether operations need nothing more of the peer. If they do, it starts to connect.
    pub fn connect(self, endpoint: Endpoint) -> Result<bool> {
        // SAFETY: see the note at the top.
        match unsafe { (self.table.connect)(self.module.state, endpoint) } {
            abi::AGAIN => Ok(false),
            status => self.module.check(status).map(|()| true),
        }
    }

    /// Starts an operation.
    ///
    /// # Safety
    /// Its local memory must be valid as [`Operation`] says.
    pub unsafe fn start(self, endpoint: Endpoint, operation: &Operation) -> Outcome {
        // SAFETY: see the note at the top; the caller keeps the memory.
        let status = unsafe { (self.table.start)(self.module.state, endpoint, operation) };
        self.module.outcome(status)
    }

    /// The endpoint that leads back to the module.
    pub fn loopback(self) -> Result<Endpoint> {
        let mut endpoint = 0;
        // SAFETY: see the note at the top.
        let status = unsafe { (self.table.loopback)(self.module.state, &mut endpoint) };
        self.module.check(status).map(|()| endpoint)
    }
}
