//! Parses the values of `--map-by`, `--rank-by` and `--bind-to`, which `job::mapping` then
//! combines.

use std::path::PathBuf;
use std::str::FromStr;

use crate::cpu_list::{CpuList, Unit};
use crate::protocol::Rule;

/// What Open MPI lets users shorten.
const KEYWORDS: &str = "none node slot socket package numa core hwthread l1cache l2cache l3cache \
    seq rankfile span fill ordered oversubscribe overload-allowed if-supported nooversubscribe \
    nolocal hwtcpus corecpus inherit noinherit";

/// The only keyword that `word` begins, or else `word`.
fn complete(word: &str) -> &str {
    let mut meant = KEYWORDS.split(' ').filter(|it| it.starts_with(word));
    match (meant.next(), meant.next()) {
        (Some(keyword), None) => keyword,
        _ => word,
    }
}

fn unit(word: &str) -> Option<Unit> {
    Some(match word {
        "hwthread" | "thread" => Unit::Thread,
        "core" | "l1cache" | "l1dcache" | "l1icache" | "l1ucache" => Unit::Core,
        "l2cache" | "l2dcache" | "l2icache" | "l2ucache" => Unit::L2Cache,
        "l3cache" | "l3dcache" | "l3icache" | "l3ucache" => Unit::L3Cache,
        "numa" => Unit::Numa,
        "socket" | "package" => Unit::Socket,
        _ => return None,
    })
}

fn count(word: &str) -> Result<u32, String> {
    let count = word.parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| format!("{word:?} is not a positive number"))
}

fn is_number(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_digit())
}

/// `--bind-to`.
#[derive(Clone, Debug, PartialEq)]
pub enum BindTo {
    /// A unit, and how many if that is said.
    Units(Unit, Option<u32>),
    /// The entries of `--cpu-set`, one each.
    Ordered,
    /// No binding, or one of Hydra's ways of naming the kernel's CPUs.
    Explicit(Rule),
}

impl FromStr for BindTo {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const EXPECTED: &str = "expected none, hwthread, core, l2cache, l3cache, numa or socket, \
                                perhaps with :COUNT, or user:0+1,2+3";
        let text = text.to_ascii_lowercase();
        if let Some(ranks) = text.strip_prefix("user:") {
            let list = |cpus: &str| CpuList::physical(&cpus.replace('+', ","));
            let lists = ranks.split(',').map(list).collect::<Result<_, _>>()?;
            return Ok(Self::Explicit(Rule::ByLocalRank(lists)));
        }
        let is_harmless = |word: &&str| matches!(*word, "overload-allowed" | "if-supported");
        let words: Vec<_> = text
            .split([':', ','])
            .map(complete)
            .filter(|it| !is_harmless(it))
            .collect();
        let unit = |name| unit(name).ok_or(EXPECTED);
        Ok(match words[..] {
            ["none" | "slot" | "machine" | "board" | "cpu-list"] => Self::Explicit(Rule::None),
            ["cpu-list", "ordered"] => Self::Ordered,
            ["rr"] => Self::Explicit(Rule::InTurn(CpuList::physical("*")?)),
            [name] => Self::Units(unit(name)?, None),
            [name, width] if is_number(width) => Self::Units(unit(name)?, Some(count(width)?)),
            _ => return Err(EXPECTED.into()),
        })
    }
}

/// `--map-by`.
#[derive(Clone, Debug, Default)]
pub struct MapBy {
    /// Deal ranks to hosts in turn instead of filling each.
    pub round_robin: bool,
    /// Deal a host's ranks in turn to groups of so many of a unit.
    pub spread: Option<(Unit, u32)>,
    /// Consecutive ranks are on consecutive cores or threads.
    pub packed: Option<Unit>,
    /// This many ranks on each unit, or on each host.
    pub per_resource: Option<(u32, Option<Unit>)>,
    pub cores_per_rank: Option<u32>,
    /// One rank for each mention of a host.
    pub sequential: bool,
    pub by_rank_file: bool,
    /// The file of `seq` or `rankfile`.
    pub file: Option<PathBuf>,
    pub cpus: Option<CpuList>,
    pub ordered: bool,
    pub hardware_threads: bool,
    pub no_local: bool,
    pub no_oversubscribe: bool,
    pub span: bool,
}

impl FromStr for MapBy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut policy = Self::default();
        let mut words = Vec::new();
        for part in text.split(':') {
            let (key, value) = part.split_once('=').unwrap_or_default();
            match &*key.to_ascii_lowercase() {
                "file" => policy.file = Some(value.into()),
                "pe-list" => policy.cpus = Some(value.parse()?),
                _ => words.extend(part.split(',').map(str::to_ascii_lowercase)),
            }
        }
        let mut words = words.iter().map(|word| complete(word)).peekable();
        while let Some(word) = words.next() {
            match (word, unit(word)) {
                (_, Some(unit)) => match words.next_if(|next| is_number(next)) {
                    Some(width) => policy.spread = Some((unit, count(width)?)),
                    None if unit > Unit::Core => policy.spread = Some((unit, 1)),
                    None => policy.packed = Some(unit),
                },
                ("" | "slot" | "board" | "machine" | "oversubscribe" | "corecpus", _) => {}
                ("inherit" | "noinherit", _) => {}
                ("node", _) => policy.round_robin = true,
                ("seq", _) => policy.sequential = true,
                ("rankfile", _) => policy.by_rank_file = true,
                ("ordered", _) => policy.ordered = true,
                ("hwtcpus", _) => policy.hardware_threads = true,
                ("nolocal", _) => policy.no_local = true,
                ("nooversubscribe", _) => policy.no_oversubscribe = true,
                ("span", _) => policy.span = true,
                ("ppr", _) => {
                    let ranks = count(words.next().unwrap_or_default())?;
                    let resource = words.next().unwrap_or_default();
                    if resource != "node" && unit(resource).is_none() {
                        return Err("expected ppr:COUNT:node, socket, numa or core".into());
                    }
                    policy.per_resource = Some((ranks, unit(resource)));
                }
                _ if word.starts_with("pe=") => policy.cores_per_rank = Some(count(&word[3..])?),
                _ => {
                    return Err(format!(
                        "{word:?} is none of slot, node, socket, numa, l3cache, ppr, seq, rankfile, \
                         PE=, PE-LIST=, FILE=, ordered, hwtcpus, nolocal, nooversubscribe"
                    ));
                }
            }
        }
        if policy.file.is_some() && !(policy.sequential || policy.by_rank_file) {
            return Err("FILE= belongs to seq or rankfile, as in seq:FILE=hosts".into());
        }
        Ok(policy)
    }
}

/// `--rank-by`: how ranks are numbered once their places are chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RankBy {
    /// Host by host, in the order of mapping.
    Slot,
    /// Over the hosts in turn.
    Node,
    /// Host by host, in the order of the CPUs.
    Fill,
    /// Host by host, over these units in turn.
    Across(Unit),
    /// Over these units of all hosts in turn; by default those of `--map-by`.
    Span(Option<Unit>),
}

impl FromStr for RankBy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.to_ascii_lowercase();
        let (name, modifier) = text.split_once(':').unwrap_or((&text, ""));
        let name = complete(name);
        Ok(match (name, unit(name), modifier) {
            ("slot" | "board", _, "") => Self::Slot,
            ("node", _, "") => Self::Node,
            ("span", _, "") => Self::Span(None),
            ("fill", _, "") | (_, Some(Unit::Thread | Unit::Core), "") => Self::Fill,
            (_, Some(_), "fill") => Self::Fill,
            (_, Some(unit), "") => Self::Across(unit),
            (_, Some(unit), "span") => Self::Span(Some(unit)),
            _ => return Err("expected slot, node, fill, span, or a unit such as core or socket"),
        })
    }
}
