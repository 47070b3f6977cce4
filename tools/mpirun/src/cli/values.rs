//! The values that options take.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;
use std::time::Duration;

use crate::protocol::Unit;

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
    Slurm,
}

/// `--stdin`: the rank that reads, if any.
#[derive(Clone, Copy, Debug)]
pub struct Stdin(pub Option<u32>);

impl FromStr for Stdin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "none" => Ok(Self(None)),
            _ => (text.parse().map(|rank| Self(Some(rank)))).or(Err("expected a rank or none")),
        }
    }
}

fn unit(word: &str) -> Option<Unit> {
    Some(match word {
        "hwthread" | "thread" => Unit::Thread,
        "core" => Unit::Core,
        "l3cache" | "l3" => Unit::Cache,
        "numa" => Unit::Numa,
        "socket" | "package" => Unit::Socket,
        _ => return None,
    })
}

/// `--bind-to`: a unit, or none.
#[derive(Clone, Copy, Debug)]
pub struct BindTo(pub Option<Unit>);

impl FromStr for BindTo {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.to_ascii_lowercase();
        let mut words = text.split([':', ',']);
        let name = words.next().unwrap_or_default();
        let harmless = |word| matches!(word, "overload-allowed" | "if-supported");
        match unit(name) {
            unit if (unit.is_some() || name == "none") && words.all(harmless) => Ok(Self(unit)),
            _ => Err("expected none, hwthread, core, l3cache, numa or socket"),
        }
    }
}

/// `--map-by`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MapBy {
    /// Deal ranks to hosts in turn instead of filling each.
    pub round_robin: bool,
    /// Deal a host's ranks to these units in turn.
    pub spread: Option<Unit>,
    /// This many ranks on each unit, or on each host.
    pub per_resource: Option<(u32, Option<Unit>)>,
    pub cores_per_rank: Option<u32>,
}

impl FromStr for MapBy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = |word: &str| {
            let count = word.parse().ok().filter(|&count| count > 0);
            count.ok_or_else(|| format!("{word:?} is not a positive number"))
        };
        let text = text.to_ascii_lowercase();
        let mut words = text.split([':', ',']);
        let mut policy = Self::default();
        while let Some(word) = words.next() {
            match word {
                "" | "slot" | "core" | "hwthread" | "oversubscribe" | "span" => {}
                "node" => policy.round_robin = true,
                "ppr" => {
                    let ranks = count(words.next().unwrap_or_default())?;
                    let resource = words.next().unwrap_or_default();
                    if resource != "node" && unit(resource).is_none() {
                        return Err("expected ppr:COUNT:node, socket, numa or core".into());
                    }
                    policy.per_resource = Some((ranks, unit(resource)));
                }
                _ if word.starts_with("pe=") => policy.cores_per_rank = Some(count(&word[3..])?),
                _ if unit(word).is_some() => policy.spread = unit(word),
                _ => {
                    return Err(format!(
                        "{word:?} is none of slot, node, socket, numa, ppr, PE="
                    ));
                }
            }
        }
        Ok(policy)
    }
}

/// A report's file, whose ending gives its format.
pub fn report_file(text: &str) -> Result<std::path::PathBuf, String> {
    let is_known = |ending| text.to_ascii_lowercase().ends_with(ending);
    match [".html", ".htm", ".json"].into_iter().any(is_known) {
        true => Ok(text.into()),
        false => Err("the name must end in .html or .json".to_owned()),
    }
}
