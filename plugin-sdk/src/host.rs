//! [`Host`] is how a plugin declares parameters and gives notices. It also receives what the
//! plugin logs with the `log` crate.

use crate::abi::{self, Bytes, HostTable, Param};
use crate::{Error, Result, Scope};
use std::sync::OnceLock;

/// The host, as one component sees it.
///
/// Parameter names leave out the `<framework>_<component>_` prefix, and defaults are written as a
/// user would write them.
#[derive(Clone, Copy)]
pub struct Host(&'static HostTable);

// SAFETY: the table is constant, and the host guards the state behind it.
unsafe impl Send for Host {}
// SAFETY: as for `Send`.
unsafe impl Sync for Host {}

impl Host {
    /// # Safety
    /// `table` must be a host's table, which lives as long as the process.
    pub(crate) unsafe fn from_raw(table: *const HostTable) -> Self {
        // SAFETY: the caller vouches for the table.
        Self(unsafe { &*table })
    }

    /// Declares a parameter that is true or false.
    pub fn flag(&self, name: &str, default: &str, help: &str) -> Result<bool> {
        Ok(self.declare(abi::PARAM_BOOL, name, default, help)?.number != 0)
    }

    /// Declares a parameter that is a whole number.
    pub fn integer(&self, name: &str, default: &str, help: &str) -> Result<i64> {
        Ok(self
            .declare(abi::PARAM_INTEGER, name, default, help)?
            .number)
    }

    /// Declares a parameter that is a number of bytes.
    pub fn size(&self, name: &str, default: &str, help: &str) -> Result<usize> {
        Ok(self.declare(abi::PARAM_SIZE, name, default, help)?.number as usize)
    }

    /// Declares a parameter that is text.
    pub fn text(&self, name: &str, default: &str, help: &str) -> Result<String> {
        let param = self.declare(abi::PARAM_TEXT, name, default, help)?;
        // SAFETY: the host keeps the text until the next declaration.
        Ok(unsafe { param.text.to_text() })
    }

    /// Declares a parameter that is a list of names with commas between them, empty by default.
    pub fn list(&self, name: &str, help: &str) -> Result<Vec<String>> {
        let text = self.text(name, "", help)?;
        let names = text.split(',').map(str::trim);
        Ok(names
            .filter(|name| !name.is_empty())
            .map(str::to_owned)
            .collect())
    }

    /// Tells the user something once per job, whatever the log level.
    pub fn notice(&self, text: &str) {
        // SAFETY: the function gets its own context, and text that outlives the call.
        unsafe { (self.0.notice)(self.0.context, Bytes::text(text)) }
    }

    fn declare(&self, kind: u32, name: &str, default: &str, help: &str) -> Result<Param> {
        let mut param = Param {
            name: Bytes::text(name),
            kind,
            default_value: Bytes::text(default),
            help: Bytes::text(help),
            number: 0,
            text: Bytes::EMPTY,
        };
        // SAFETY: the function gets its own context, and texts that outlive the call.
        match unsafe { (self.0.param)(self.0.context, &mut param) } {
            abi::OK => Ok(param),
            _ => Err(Error::new(
                Scope::Settings,
                format!("the parameter {name} is malformed"),
            )),
        }
    }

    pub(crate) fn set_error(&self, error: &Error) {
        // SAFETY: the function gets its own context, and an error that outlives the call.
        unsafe { (self.0.set_error)(self.0.context, &error.as_info()) }
    }

    /// Sends this library's `log` output to the host.
    pub(crate) fn take_over_log(self) {
        static LOGGER: OnceLock<Host> = OnceLock::new();
        if log::set_logger(LOGGER.get_or_init(|| self)).is_ok() {
            let level = log::LevelFilter::iter().nth(self.0.log_level as usize);
            log::set_max_level(level.unwrap_or(log::LevelFilter::Trace));
        }
    }
}

impl log::Log for Host {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.level() as u32 <= self.0.log_level
    }

    fn log(&self, record: &log::Record<'_>) {
        let line = record.args().to_string();
        // SAFETY: the function gets its own context, and text that outlives the call.
        unsafe { (self.0.log)(self.0.context, record.level() as u32, Bytes::text(&line)) }
    }

    fn flush(&self) {}
}
