//! The safe, typed API.

mod collectives;
mod communicator;
mod dpm;
mod element;
mod envelope;
mod file;
mod grid;
mod messages;
mod operator;
mod profile;
mod recovery;
mod scope;
mod start;
mod window;

pub use communicator::{Communicator, Shared};
pub use dpm::Port;
pub use element::{Element, describe_struct};
pub use envelope::{Any, Destination, Source, Status, Tag};
pub use file::{AccessMode, File, Place, Whence};
pub use grid::Grid;
pub use operator::Operator;
pub use scope::{Pending, Scope, scope};
pub use start::{Builder, run};
pub use window::{Epoch, Window};
