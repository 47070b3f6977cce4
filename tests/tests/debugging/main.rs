//! Crashes and hangs name the user's line, and other people's tools work.

mod crashes;
mod debuggers;
mod hangs;
mod ompi_info;
mod pmpi;
mod programs;
