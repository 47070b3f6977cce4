//! What Trunkline's launcher says of other processes: when it is asked, and whenever one dies in a
//! job that goes on.

use std::ops::Range;

use crate::ranges;
use crate::snapshot::RANK_BITS;
use crate::wire::Message;

/// The command of the line that carries a [`Verdict`].
pub const VERDICT: &str = "verdict";

/// How a process fares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// It runs, or sleeps.
    Running,
    /// A signal or a debugger has stopped it.
    Stopped,
    /// It has ended, and will never run again.
    Dead,
    /// Another launcher has started it, or its whole job has ended.
    Unknown,
}

impl Liveness {
    const NAMES: [(Self, &str); 4] = [
        (Self::Running, "running"),
        (Self::Stopped, "stopped"),
        (Self::Dead, "dead"),
        (Self::Unknown, "unknown"),
    ];
}

/// How some ranks of one job fare.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// The id of their job.
    pub job: u64,
    /// Their ranks in it.
    pub ranks: Vec<Range<u32>>,
    /// What holds for each of them.
    pub liveness: Liveness,
}

impl Verdict {
    /// The verdict on the one process with this `id`.
    pub fn on(id: u64, liveness: Liveness) -> Self {
        let rank = (id % (1 << RANK_BITS)) as u32;
        Self {
            job: id >> RANK_BITS,
            ranks: Vec::from_iter(Some(rank..rank + 1)),
            liveness,
        }
    }

    /// The id of each process.
    pub fn ids(&self) -> impl Iterator<Item = u64> {
        let ranks = self.ranks.iter().cloned().flatten();
        (ranks.take(1 << RANK_BITS)).map(|rank| self.job << RANK_BITS | u64::from(rank))
    }

    /// The line that the launcher sends.
    pub fn encode(&self) -> Message {
        Message::new(VERDICT)
            .with("job", self.job)
            .with("ranks", ranges::format(self.ranks.iter().cloned()))
            .with("are", Liveness::NAMES[self.liveness as usize].1)
    }

    /// `None` if the line is malformed.
    pub fn decode(line: &Message) -> Option<Self> {
        let mut names = Liveness::NAMES.into_iter();
        Some(Self {
            job: line.parse("job").ok()?,
            ranks: ranges::parse(line.get("ranks")?)?,
            liveness: names.find(|&(_, name)| line.get("are") == Some(name))?.0,
        })
    }
}
