//! Turns implementations of the safe traits into the ABI's tables.

mod component;
mod extensions;
mod module;
mod tagged;

pub use component::{dynamic_entry, linked_entry};
pub(crate) use extensions::{packing_table, rdma_table, region_table, withdrawal_table};
pub(crate) use module::module_table;
pub(crate) use tagged::tagged_table;

pub use abi_stable::type_layout::TypeLayout;

use crate::abi::{self, Status};
use crate::{Error, Host, Result, Scope};
use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Exports a [`Component`](crate::Component) from a `cdylib`.
#[macro_export]
macro_rules! export_plugin {
    ($component:ty) => {
        /// The plugin's entry point.
        ///
        /// # Safety
        /// `host` must be a host's table, which lives as long as the process.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn trunkline_plugin(
            host: *const $crate::abi::HostTable,
        ) -> *const $crate::abi::ComponentTable {
            // SAFETY: the caller vouches for the table.
            unsafe { $crate::export::dynamic_entry::<$component>(host) }
        }

        /// The layout that the plugin was compiled against.
        #[unsafe(no_mangle)]
        pub extern "C" fn trunkline_plugin_layout() -> &'static $crate::export::TypeLayout {
            $crate::abi::layout()
        }
    };
}

/// Runs a plugin's code, and turns an error or a panic into `FAILED`.
#[inline(always)]
fn guard(host: &Host, call: impl FnOnce() -> Result<Status>) -> Status {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(status)) => status,
        Ok(Err(error)) => fail(host, error),
        Err(panic) => fail(host, panic_error(panic)),
    }
}

#[cold]
fn fail(host: &Host, error: Error) -> Status {
    host.set_error(&error);
    abi::FAILED
}

#[cold]
fn panic_error(panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text
        .or(panic.downcast_ref::<&str>().copied())
        .unwrap_or("no message");
    Error::new(Scope::Rail, format!("the plugin panicked: {text}"))
}
