//! Parses lists of processors as users write them. Each host resolves them against its own
//! topology.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use trunkline_bootstrap::{CpuMask, ranges};

/// A group of CPUs, smallest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Unit {
    Thread,
    Core,
    L2Cache,
    L3Cache,
    Numa,
    Socket,
}

/// Some numbers, or `None` for `*`.
pub type Choice = Option<Vec<Range<u32>>>;

/// `CORES`, `SOCKETS:CORES` or `SOCKETS:CORES:THREADS`, or several with `,` or `;` between them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuList {
    text: String,
    pub terms: Vec<Vec<Choice>>,
    /// What counts as a core.
    pub core: Unit,
    /// The numbers are the kernel's for CPUs, and each stands for the `core` that has that CPU.
    pub is_physical: bool,
}

impl CpuList {
    /// The CPUs with these numbers.
    pub fn physical(text: &str) -> Result<Self, String> {
        text.parse::<Self>()?.counting(Unit::Thread).into_physical()
    }

    pub fn counting(self, core: Unit) -> Self {
        Self { core, ..self }
    }

    pub fn into_physical(mut self) -> Result<Self, String> {
        self.is_physical = true;
        match self.terms.iter().all(|term| term.len() == 1) {
            true => Ok(self),
            false => Err(format!(
                "\"{self}\" names a socket; write only numbers of CPUs"
            )),
        }
    }
}

impl FromStr for CpuList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let terms = parse_terms(text).ok_or_else(|| {
            format!(
                "\"{text:.60}\" is not a list of processors; write numbers below {}, as in 0,2-3, \
                 or SOCKET:CORES, as in 1:0-3",
                CpuMask::CAPACITY
            )
        })?;
        Ok(Self {
            text: text.to_owned(),
            terms,
            core: Unit::Core,
            is_physical: false,
        })
    }
}

fn parse_terms(text: &str) -> Option<Vec<Vec<Choice>>> {
    let mut total = 0;
    let mut choice = |word: &str| {
        let is_sound = |it: &Range<u32>| !it.is_empty() && it.end as usize <= CpuMask::CAPACITY;
        let choice = match word {
            "*" => None,
            _ => Some(ranges::parse(word).filter(|it| it.len() == 1 && is_sound(&it[0]))?),
        };
        total += choice.as_ref().map_or(1, |ranges| ranges[0].len());
        (total <= 2 * CpuMask::CAPACITY).then_some(choice)
    };
    let mut terms: Vec<Vec<Choice>> = Vec::new();
    for group in text.split(';') {
        for (index, piece) in group.split(',').enumerate() {
            let mut term: Vec<_> = piece.split(':').map(&mut choice).collect::<Option<_>>()?;
            if term.len() > 3 {
                return None;
            }
            // In 0:1,2 both cores are socket 0's.
            if let Some(last) = terms.last().filter(|_| index > 0 && term.len() == 1) {
                term.splice(..0, last[..last.len() - 1].to_vec());
            }
            terms.push(term);
        }
    }
    Some(terms)
}

impl fmt::Display for CpuList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.60}", self.text)
    }
}
