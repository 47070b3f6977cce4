//! The safe, typed API.

mod communicator;
mod element;
mod envelope;
mod file;
mod grid;
mod messages;
mod scope;
mod start;

pub use communicator::{Communicator, Shared};
pub use element::{Element, describe_struct};
pub use envelope::{Any, Destination, Source, Status, Tag};
pub use file::{AccessMode, File, Place, Whence};
pub use grid::Grid;
pub use scope::{Pending, Scope, scope};
pub use start::{Builder, run};
