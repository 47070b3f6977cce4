//! Turns implementations of the safe traits into the ABI's tables. Plugins use it only through
//! [`export_plugin!`](crate::export_plugin).

mod component;
mod extensions;
mod guard;
mod module;

pub use abi_stable::type_layout::TypeLayout;
pub use component::{dynamic_entry, linked_entry};
pub(crate) use module::module_table;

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
