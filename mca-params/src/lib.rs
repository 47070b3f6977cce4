//! Typed run-time parameters, each declared once and remembering where its value came from.
//!
//! A [`Registry`] gathers settings from every [`Source`]; code then declares the parameters that
//! it understands and gets their values.
//!
//! ```
//! use mca_params::{Declaration, Kind, Registry, Source};
//!
//! let mut registry = Registry::load(None, [("btl_demo_eager_limit", "16k")])?;
//! let limit = registry.register(Declaration {
//!     name: "btl_demo_eager_limit",
//!     kind: Kind::Size,
//!     default: "4k",
//!     help: "Largest message sent without a handshake",
//!     aliases: &[],
//! })?;
//! assert_eq!(limit.as_size(), Some(16 * 1024));
//! assert_eq!(registry.get("btl_demo_eager_limit").unwrap().source, Source::Code);
//! # Ok::<(), mca_params::Error>(())
//! ```
//!
//! A launcher hands `--mca` and `--tune` to its ranks with [`Launch`].

#![forbid(unsafe_code)]

mod error;
mod file;
mod foreign;
mod forward;
mod launch;
mod registry;
mod selection;
mod setting;
mod text;
mod unknown;
mod value;

pub use error::Error;
pub use file::{ParameterFile, Syntax};
#[cfg(fuzzing)]
pub use forward::fuzz_forwarded;
pub use launch::Launch;
pub use registry::{Declaration, Parameter, Registry, environment_of};
pub use selection::Selection;
pub use setting::{FORWARD_VARIABLE, Setting, Source};
pub use text::{MAX_FILE_BYTES, read_text};
pub use unknown::Unknown;
pub use value::{Kind, Value};
