//! Reads the command line, in Open MPI's spelling and in Hydra's. [`parse`] has `split` rewrite it,
//! with the other launchers' options from `manuals`, into words that clap reads into `options`.

mod app_file;
mod manuals;
mod options;
mod output;
mod parse;
mod placement;
mod split;
pub mod values;

pub use options::{CommandLine, Options, OutputOptions, PlacementOptions, Program, command};
pub use output::{Directive, Display};
#[cfg(fuzzing)]
pub use parse::fuzz_command_line;
pub use parse::parse;
pub use placement::{BindTo, MapBy, RankBy};
