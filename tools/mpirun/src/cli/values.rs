//! Parses the values of the simpler options.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

/// Splits `NAME=VALUE`.
pub fn assignment(word: &OsStr) -> Option<(OsString, OsString)> {
    let bytes = word.as_bytes();
    let equals = bytes.iter().position(|&byte| byte == b'=')?;
    let owned = |bytes| OsStr::from_bytes(bytes).to_owned();
    Some((owned(&bytes[..equals]), owned(&bytes[equals + 1..])))
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let number = text.trim().parse::<f64>().ok().filter(|&n| n < 1e9);
    (number.and_then(|number| Duration::try_from_secs_f64(number).ok()))
        .ok_or_else(|| "expected a number of seconds, such as 90 or 0.5".to_owned())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Launcher {
    #[value(alias = "rsh")]
    Ssh,
    #[value(alias = "srun")]
    Slurm,
    Pbs,
    Pbsdsh,
    #[value(alias = "blaunch")]
    Lsf,
    #[value(alias = "qrsh")]
    Sge,
    Fork,
}

/// `--stdin`: the rank that reads, if any.
pub type Stdin = Option<u32>;

pub fn stdin(text: &str) -> Result<Stdin, &'static str> {
    match text {
        "none" => Ok(None),
        "all" => Err("one rank can read it; for all, write `sh -c './app <FILE'` as the program"),
        _ => text.parse().map(Some).or(Err("expected a rank or none")),
    }
}

/// `-usize`: a number, or `None` for the hosts' slots.
pub type UniverseSize = Option<u32>;

pub fn universe_size(text: &str) -> Result<UniverseSize, &'static str> {
    match (&*text.to_ascii_lowercase(), text.parse()) {
        ("system" | "infinite", _) => Ok(None),
        (_, Ok(size)) if size <= i32::MAX as u32 => Ok(Some(size)),
        _ => Err("expected a number or SYSTEM"),
    }
}

/// A report's file, whose ending gives its format.
pub fn report_file(text: &str) -> Result<std::path::PathBuf, String> {
    trunkline_bootstrap::report_folder::check_name(text)?;
    Ok(text.into())
}

/// What `--with-ft` takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum FaultTolerance {
    /// User-Level Failure Mitigation
    #[value(aliases = ["mpi", "yes", "true"])]
    Ulfm,
    /// The job ends at its first failure
    #[value(aliases = ["none", "false"])]
    No,
}
