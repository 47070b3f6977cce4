//! The host's side of the plugin ABI, shared by the runtime and by `trunkline-info --check-plugin`.
//!
//! The caller implements [`Services`], loads a plugin with [`Component::open`] and gets its
//! [`Module`]s from [`Component::query`]. At the end it closes the modules and then the component.
//! Whether a plugin is accepted is decided here and nowhere else. The crate has no global state,
//! so one process can open the same plugin for many runtimes.

mod component;
mod context;
mod module;
mod one_sided;
mod tables;

pub use component::{Component, Origin, parse_file_name};
pub use context::{NO_REASON, Services};
pub use module::{AddedPeer, LEAST_INLINE, Module, Outcome, Pack};
pub use one_sided::OneSided;
pub use tables::{Extension, Table};
