//! Finds plugins, opens the components that the user selected, and collects their modules.
//!
//! The runtime makes one [`Loader`], opens a [`Framework`] with it, and queries that for its
//! [`Module`]s. The crate `trunkline-plugin-host` loads each plugin and makes the calls into it.

mod figures;
mod framework;
mod payload;
mod search;

pub(crate) use figures::{at_least, parameter_for_module};
pub(crate) use framework::Framework;
pub(crate) use payload::Payload;
pub(crate) use search::Loader;
pub(crate) use trunkline_plugin_host::{Module, Outcome};
