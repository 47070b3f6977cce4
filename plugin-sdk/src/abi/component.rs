//! The tables that the host and a component exchange when the plugin is loaded.

use super::{Bytes, ErrorInfo, ModuleTable, Process, Status};
use abi_stable::StableAbi;

/// A parameter that is true or false.
pub const PARAM_BOOL: u32 = 0;
/// A parameter that is a whole number.
pub const PARAM_INTEGER: u32 = 1;
/// A parameter that is a number of bytes.
pub const PARAM_SIZE: u32 = 2;
/// A parameter that is text.
pub const PARAM_TEXT: u32 = 3;

/// Declares a parameter and receives its value.
#[repr(C)]
#[derive(StableAbi)]
pub struct Param {
    /// The name without its `<framework>_<component>_` prefix.
    pub name: Bytes,
    /// One of the `PARAM_` values.
    pub kind: u32,
    /// The default, written as a user would write it.
    pub default_value: Bytes,
    /// One sentence for `trunkline-info`.
    pub help: Bytes,
    /// Set by the host: the value, unless it is text.
    pub number: i64,
    /// Set by the host: the text, valid until the next `param` call.
    pub text: Bytes,
}

/// What the host offers a component. Each function takes `context` first.
#[repr(C)]
#[derive(StableAbi)]
pub struct HostTable {
    /// The size of this table in bytes.
    pub size: u32,
    /// The host's ABI version.
    pub version: u32,
    /// The host's own state.
    pub context: *mut (),
    /// The highest level that `log` prints: 0 none, 1 error, 2 warning, 3 info, 4 debug, 5 trace.
    pub log_level: u32,
    /// Logs one line. May be called from any thread.
    pub log: unsafe extern "C" fn(context: *mut (), level: u32, text: Bytes),
    /// Tells the user something once per job, whatever the log level.
    pub notice: unsafe extern "C" fn(context: *mut (), text: Bytes),
    /// Declares a parameter, during `open` or `query`. On `FAILED` the error is already set.
    pub param: unsafe extern "C" fn(context: *mut (), param: *mut Param) -> Status,
    /// Records why the current call is about to return `FAILED`.
    pub set_error: unsafe extern "C" fn(context: *mut (), error: *const ErrorInfo),
}

/// Takes the modules that `query` finds.
#[repr(C)]
#[derive(StableAbi)]
pub struct OfferTable {
    /// The size of this table in bytes.
    pub size: u32,
    /// The host's own state.
    pub context: *mut (),
    /// Hands over one module. The host copies the table and the module's name.
    pub offer: unsafe extern "C" fn(context: *mut (), module: *const ModuleTable),
}

/// A kind of transport.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct ComponentTable {
    /// The size of this table in bytes.
    pub size: u32,
    /// The ABI version that the plugin was built for.
    pub version: u32,
    /// The name that users select; the file is `mca_<framework>_<name>.so`.
    pub name: Bytes,
    /// Declares the parameters and stores the component's state. Touches no device.
    pub open: Option<unsafe extern "C" fn(host: *const HostTable, state: *mut *mut ()) -> Status>,
    /// Offers a module per usable interface or port. `AGAIN` with an error set means that there
    /// is none here, which is no fault; the text says why.
    pub query: Option<
        unsafe extern "C" fn(
            state: *mut (),
            process: *const Process,
            offers: *const OfferTable,
        ) -> Status,
    >,
    /// Optional. Frees the state, after every module is closed.
    pub close: Option<unsafe extern "C" fn(state: *mut ())>,
}

// SAFETY: the table is never written, and its name points to constant text.
unsafe impl Sync for ComponentTable {}
