//! The host's table. A process loads one plugin, so the state behind the table is global.

use anyhow::anyhow;
use mca_params::{Declaration, Kind, Registry, Value};
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use trunkline_plugin_sdk::abi::{self, Bytes, ErrorInfo, HostTable, Param, Status};

struct State {
    /// The parameters, and the prefix of the plugin's own.
    parameters: Option<(Registry, String)>,
    error: Option<String>,
    /// Keeps the text of the last parameter alive.
    text: String,
}

fn state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> = Mutex::new(State {
        parameters: None,
        error: None,
        text: String::new(),
    });
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn table() -> &'static HostTable {
    Box::leak(Box::new(HostTable {
        size: size_of::<HostTable>() as u32,
        version: abi::ABI_VERSION,
        context: ptr::null_mut(),
        log_level: 2,
        log,
        notice,
        param,
        set_error,
    }))
}

pub(crate) fn serve_parameters(registry: &Registry, component: &str) {
    state().parameters = Some((registry.clone(), format!("btl_{component}_")));
}

/// The reason that the plugin gave last.
pub(crate) fn take_error() -> Option<String> {
    state().error.take()
}

/// The error for a `call` that returned a `status` which the check cannot go on with.
pub(crate) fn unexpected(call: &str, status: Status) -> anyhow::Error {
    match take_error() {
        Some(reason) if status == abi::FAILED => anyhow!("{call} failed: {reason}"),
        None if status == abi::FAILED => anyhow!("{call} failed without calling set_error"),
        _ => anyhow!("{call} returned the status {status}, which it may not"),
    }
}

unsafe extern "C" fn log(context: *mut (), _level: u32, text: Bytes) {
    // SAFETY: the plugin lends the text.
    unsafe { notice(context, text) }
}

unsafe extern "C" fn notice(_context: *mut (), text: Bytes) {
    // SAFETY: the plugin lends the text.
    eprintln!("the plugin says: {}", unsafe { text.to_text() });
}

unsafe extern "C" fn set_error(_context: *mut (), error: *const ErrorInfo) {
    // SAFETY: the plugin lends the error and its text.
    state().error = Some(unsafe { (*error).text.to_text() });
}

unsafe extern "C" fn param(_context: *mut (), param: *mut Param) -> Status {
    // SAFETY: the plugin lends the declaration and its texts.
    let (param, [name, default, help]) = unsafe {
        let param = &mut *param;
        let texts = [param.name, param.default_value, param.help];
        (param, texts.map(|text| text.to_text()))
    };
    let kind = match param.kind {
        abi::PARAM_BOOL => Kind::Bool,
        abi::PARAM_INTEGER => Kind::Integer,
        abi::PARAM_SIZE => Kind::Size,
        _ => Kind::Text,
    };
    let state = &mut *state();
    let Some((registry, prefix)) = &mut state.parameters else {
        state.error = Some(format!("{name} was declared before open"));
        return abi::FAILED;
    };
    let name = format!("{prefix}{name}");
    match registry.register(Declaration::new(&name, kind, &default, &help)) {
        Ok(Value::Bool(value)) => param.number = value.into(),
        Ok(Value::Integer(value)) => param.number = value,
        Ok(Value::Size(value)) => param.number = value.try_into().unwrap_or(i64::MAX),
        Ok(value) => {
            state.text = value.to_string();
            param.text = Bytes::text(&state.text);
        }
        Err(cause) => {
            state.error = Some(cause.to_string());
            return abi::FAILED;
        }
    }
    abi::OK
}
