//! The plugin ABI of Trunkline and safe wrappers for it.
//!
//! [`abi`] is the contract: `repr(C)` tables that C and Rust plugins fill alike. A Rust transport
//! implements [`Component`] and [`Btl`] and ends with [`export_plugin!`]; the wrappers build the
//! tables and keep panics on the plugin's side.

pub mod abi;
mod btl;
mod component;
mod error;
#[doc(hidden)]
pub mod export;
mod extensions;
mod host;
mod layout;
mod sink;

pub use abi::{Endpoint, Figures, Header, PeerId, Process, Registration, Token, Transfer};
pub use btl::{Btl, Extensions, Lent, Link, Loan, ModuleInfo, Peer, SendFlags, Sent, Wait};
pub use component::{Component, Offers};
pub use error::{Error, Result, Scope};
pub use extensions::{Atomicity, OneSided, Packing, Rdma, Regions, Tagged};
pub use host::Host;
pub use layout::layouts_agree;
pub use sink::{Flow, Placement, Sink};
