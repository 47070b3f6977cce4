//! What the host offers a plugin: logging, notices, parameters and a place for its last error.
//!
//! Each component gets a [`Context`] and a `HostTable` that points to it. The plugin calls the
//! table's functions, which pass the work on to the caller's [`Services`].

use mca_params::{Declaration, Kind, Registry, Value};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use trunkline_plugin_sdk::abi::{self, Bytes, ErrorInfo, HostTable, Param, Status};
use trunkline_plugin_sdk::{Error, Scope};

/// The text of the error of a call that failed without `set_error`.
pub const NO_REASON: &str = "the plugin gave no reason";

/// What the program that loads a plugin does for it. A plugin may keep the host's table for as
/// long as the process lives, so the value is never dropped.
pub trait Services: Send + Sync {
    /// Prints a line of a plugin's log, which starts with its name and the level.
    fn log(&self, line: &str);

    /// Tells the user something, once per job for each `key`.
    fn notice(&self, key: &str, text: &str);

    /// Locks the parameters. Never hold them during a call into a plugin.
    fn parameters(&self) -> MutexGuard<'_, Registry>;

    /// A used-up limit that explains why a file did not load, with the remedy.
    fn exhausted_limit(&self) -> Option<String> {
        None
    }
}

/// The host's state for one component. Plugins are never unloaded, so it is never freed.
pub(crate) struct Context {
    services: Arc<dyn Services>,
    /// `<framework>_<component>`, once the component's name is known.
    prefix: OnceLock<String>,
    error: Mutex<Option<Error>>,
    /// Keeps the text of the last parameter alive.
    text: Mutex<String>,
}

impl Context {
    /// Makes the state and the table that refers to it.
    pub fn leak(
        services: Arc<dyn Services>,
        verbosity: u64,
    ) -> (&'static Self, &'static HostTable) {
        let host: &Self = Box::leak(Box::new(Self {
            services,
            prefix: OnceLock::new(),
            error: Mutex::default(),
            text: Mutex::default(),
        }));
        let table = HostTable {
            size: size_of::<HostTable>() as u32,
            version: abi::ABI_VERSION,
            context: std::ptr::from_ref(host).cast_mut().cast(),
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
        (host, Box::leak(Box::new(table)))
    }

    /// Sets the prefix of the component's parameters and log lines. The first call wins.
    pub fn set_name(&self, framework: &str, component: &str) {
        self.prefix
            .get_or_init(|| format!("{framework}_{component}"));
    }

    fn prefix(&self) -> &str {
        self.prefix.get().map_or("plugin", String::as_str)
    }

    /// Why the plugin's last call returned `status`, which the caller cannot go on with.
    #[cold]
    pub fn failure(&self, status: Status) -> Error {
        self.take_reason().unwrap_or_else(|| match status {
            abi::FAILED => Error::new(Scope::Rail, NO_REASON),
            _ => Error::new(
                Scope::Rail,
                format!("the plugin returned the status {status}, which this call may not"),
            ),
        })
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
/// `context` must come from a table of [`Context::leak`], as the ABI demands of plugins.
unsafe fn from_raw(context: *mut ()) -> &'static Context {
    // SAFETY: the caller vouches for the pointer, and the state is never freed.
    unsafe { &*context.cast() }
}

unsafe extern "C" fn log(context: *mut (), level: u32, text: Bytes) {
    // SAFETY: the plugin passes our context and lends the text.
    let (host, text) = unsafe { (from_raw(context), text.to_text()) };
    let names = ["error", "error", "warning", "info", "debug"];
    let level = names.get(level as usize).unwrap_or(&"trace");
    host.services
        .log(&format!("{} {level}: {text}", host.prefix()));
}

unsafe extern "C" fn notice(context: *mut (), text: Bytes) {
    // SAFETY: the plugin passes our context and lends the text.
    let (host, text) = unsafe { (from_raw(context), text.to_text()) };
    let key = format!("{}-{:x}", host.prefix(), crc32c::crc32c(text.as_bytes()));
    host.services.notice(&key, &text);
}

unsafe extern "C" fn set_error(context: *mut (), error: *const ErrorInfo) {
    // SAFETY: the plugin passes our context and lends the error.
    unsafe { from_raw(context).set_error(Error::from_info(&*error)) }
}

unsafe extern "C" fn param(context: *mut (), param: *mut Param) -> Status {
    // SAFETY: the plugin passes our context and lends the declaration with its texts.
    let (host, param, [name, default, help]) = unsafe {
        let param = &mut *param;
        let texts = [param.name, param.default_value, param.help].map(|text| text.to_text());
        (from_raw(context), param, texts)
    };
    let kind = match param.kind {
        abi::PARAM_BOOL => Kind::Bool,
        abi::PARAM_INTEGER => Kind::Integer,
        abi::PARAM_SIZE => Kind::Size,
        _ => Kind::Text,
    };
    let name = format!("{}_{name}", host.prefix());
    let declaration = Declaration::new(&name, kind, &default, &help);
    let value = host.services.parameters().register(declaration);
    match value {
        Ok(Value::Bool(value)) => param.number = value.into(),
        Ok(Value::Integer(value)) => param.number = value,
        Ok(Value::Size(value)) => param.number = value.try_into().unwrap_or(i64::MAX),
        Ok(value) => {
            let mut text = host.text.lock().unwrap_or_else(PoisonError::into_inner);
            *text = value.to_string();
            param.text = Bytes::text(&text);
        }
        Err(cause) => {
            host.set_error(Error::new(Scope::Settings, cause.to_string()));
            return abi::FAILED;
        }
    }
    abi::OK
}
