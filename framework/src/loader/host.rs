//! The host's table, as one component sees it.

use crate::{launcher, with_parameters};
use mca_params::{Declaration, Kind, Value};
use std::sync::{Mutex, PoisonError};
use trunkline_plugin_sdk::abi::{self, Bytes, ErrorInfo, HostTable, Param, Status};
use trunkline_plugin_sdk::{Error, Scope};

/// The host's state for one component. Plugins are never unloaded, so it is never freed.
pub(crate) struct HostSide {
    /// `<framework>_<component>`.
    pub prefix: String,
    error: Mutex<Option<Error>>,
    /// Keeps the text of the last parameter alive.
    text: Mutex<String>,
}

impl HostSide {
    /// Makes the state and the table that refers to it.
    pub fn leak(prefix: String, verbosity: u64) -> (&'static Self, &'static HostTable) {
        let side: &Self = Box::leak(Box::new(Self {
            prefix,
            error: Mutex::default(),
            text: Mutex::default(),
        }));
        let table = HostTable {
            size: size_of::<HostTable>() as u32,
            version: abi::ABI_VERSION,
            context: std::ptr::from_ref(side).cast_mut().cast(),
            // Open MPI's scale: 10 is component selection, 40 information, 80 debugging.
            log_level: match verbosity {
                0 => 0,
                1..10 => 2,
                10..50 => 3,
                50..100 => 4,
                _ => 5,
            },
            log,
            notice,
            param,
            set_error,
        };
        (side, Box::leak(Box::new(table)))
    }

    /// Why the plugin's last call failed.
    #[cold]
    pub fn take_error(&self) -> Error {
        self.take_reason()
            .unwrap_or_else(|| Error::new(Scope::Rail, "the plugin gave no reason"))
    }

    /// The error that the plugin set last, if any.
    pub fn take_reason(&self) -> Option<Error> {
        self.error
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
    }

    fn set_error(&self, error: Error) {
        let mut kept = self.error.lock().unwrap_or_else(PoisonError::into_inner);
        // A malformed parameter is the cause of whatever the plugin says next.
        if kept
            .as_ref()
            .is_none_or(|earlier| earlier.scope() != Scope::Settings)
        {
            *kept = Some(error);
        }
    }
}

/// # Safety
/// `context` must come from a table of [`HostSide::leak`], as the ABI demands of plugins.
unsafe fn side(context: *mut ()) -> &'static HostSide {
    // SAFETY: the caller vouches for the pointer, and the state is never freed.
    unsafe { &*context.cast() }
}

unsafe extern "C" fn log(context: *mut (), level: u32, text: Bytes) {
    // SAFETY: the plugin passes our context and lends the text.
    let (side, text) = unsafe { (side(context), text.to_text()) };
    let names = ["error", "error", "warning", "info", "debug"];
    let level = names.get(level as usize).unwrap_or(&"trace");
    let process = match crate::job() {
        Some(job) => format!("rank {}", job.rank),
        None => format!("pid {}", std::process::id()),
    };
    launcher::print(&format!("[{process}] {} {level}: {text}", side.prefix));
}

unsafe extern "C" fn notice(context: *mut (), text: Bytes) {
    // SAFETY: the plugin passes our context and lends the text.
    let (side, text) = unsafe { (side(context), text.to_text()) };
    launcher::notice(
        &format!("{}-{:x}", side.prefix, crc32c::crc32c(text.as_bytes())),
        &text,
    );
}

unsafe extern "C" fn set_error(context: *mut (), error: *const ErrorInfo) {
    // SAFETY: the plugin passes our context and lends the error.
    unsafe { side(context).set_error(Error::from_info(&*error)) }
}

unsafe extern "C" fn param(context: *mut (), param: *mut Param) -> Status {
    // SAFETY: the plugin passes our context and lends the declaration with its texts.
    let (side, param, [name, default, help]) = unsafe {
        let param = &mut *param;
        let texts = [param.name, param.default_value, param.help].map(|text| text.to_text());
        (side(context), param, texts)
    };
    let kind = match param.kind {
        abi::PARAM_BOOL => Kind::Bool,
        abi::PARAM_INTEGER => Kind::Integer,
        abi::PARAM_SIZE => Kind::Size,
        _ => Kind::Text,
    };
    let name = format!("{}_{name}", side.prefix);
    let declaration = Declaration::new(&name, kind, &default, &help);
    match with_parameters(|registry| registry.register(declaration)) {
        Ok(Value::Bool(value)) => param.number = value.into(),
        Ok(Value::Integer(value)) => param.number = value,
        Ok(Value::Size(value)) => param.number = value.try_into().unwrap_or(i64::MAX),
        Ok(value) => {
            let mut text = side.text.lock().unwrap_or_else(PoisonError::into_inner);
            *text = value.to_string();
            param.text = Bytes::text(&text);
        }
        Err(cause) => {
            side.set_error(Error::new(Scope::Settings, cause.to_string()));
            return abi::FAILED;
        }
    }
    abi::OK
}
