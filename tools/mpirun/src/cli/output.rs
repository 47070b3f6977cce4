//! Parses the values of `--output` and `--display`.

use std::path::Path;
use std::str::FromStr;

use crate::pattern::Pattern;

/// One entry of `--output`.
#[derive(Clone, Debug, PartialEq)]
pub enum Directive {
    Tag,
    /// The tag, with the host.
    DetailedTag,
    Rank,
    Timestamp,
    Merge,
    /// Files for each rank with these names, and whether the output is shown as well.
    Files(Pattern, bool),
    /// It changes nothing here.
    Needless,
}

impl Directive {
    /// Open MPI's layout of files under a directory.
    pub fn directory(path: &Path, is_shown: bool) -> Self {
        Self::Files(Pattern::new(path, "/%j/rank.%r/%s"), is_shown)
    }
}

impl FromStr for Directive {
    type Err = &'static str;

    fn from_str(mut text: &str) -> Result<Self, Self::Err> {
        let mut is_shown = true;
        while let Some((rest, qualifier)) = text.rsplit_once(':') {
            match &*qualifier.to_ascii_lowercase() {
                "nocopy" => is_shown = false,
                "copy" | "raw" => {}
                _ => break,
            }
            text = rest;
        }
        let (name, path) = text.split_once('=').unwrap_or((text, ""));
        let name = name.to_ascii_lowercase();
        // Open MPI takes any unambiguous start of a word.
        let starts = |word: &str, least| name.len() >= least && word.starts_with(&name);
        Ok(match path {
            "" if name.is_empty() => Self::Needless,
            "" if starts("tag-fullname", 3) => Self::Tag,
            "" if starts("tag-detailed", 5) => Self::DetailedTag,
            "" if starts("rank", 3) => Self::Rank,
            "" if starts("timestamp", 2) => Self::Timestamp,
            "" if starts("merge-stderr-to-stdout", 1) => Self::Merge,
            _ if !path.is_empty() && starts("directory", 1) => {
                Self::directory(path.as_ref(), is_shown)
            }
            _ if !path.is_empty() && starts("filename", 1) => {
                Self::Files(Pattern::new(path.as_ref(), ".%j.%r.%e"), is_shown)
            }
            _ => {
                return Err(
                    "expected tag, tag-detailed, rank, timestamp, merge, dir=DIR or \
                            file=NAME; the last two may end in :nocopy",
                );
            }
        })
    }
}

/// One entry of `--display`.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Display {
    /// Each rank's host and CPUs
    #[value(aliases = ["bindings", "bind", "map-devel"])]
    Map,
    /// The hosts and their slots
    #[value(alias = "alloc")]
    Allocation,
}
