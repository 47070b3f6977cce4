//! Reads the stacks of ranks: of those that are about to die, and of those that the user asks about.
//!
//! Each host's [`Inspector`] does that on a thread of its own, since large programs take a while.

mod dying;
mod groups;
mod inspector;
mod living;
mod printer;
mod trace;
mod words;

pub use groups::StackGroups;
pub use inspector::Inspector;
pub use living::Subject;
pub use printer::print_for_other_launcher;
