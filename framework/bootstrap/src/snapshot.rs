//! A rank's watchdog sends a [`Snapshot`] when `mpirun` asks what the rank is waiting for.
//!
//! Processes are named by their ids, which are the same everywhere: a job's id above a rank.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// How many low bits of a process's id are its rank.
pub const RANK_BITS: u32 = 24;

/// How many runs of a communicator's members a rank sends, besides one for each job.
const MOST_RUNS: usize = 32;

/// One rank at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// An entry for each thread that has been idle in MPI for a while.
    pub waits: Vec<Wait>,
    /// The function that the program called last, if it uses a C or Fortran binding.
    pub latest_call: Option<String>,
    /// The first few sends and receives that have not ended.
    pub pending: Vec<Transfer>,
    /// How many there are in all.
    pub pending_count: usize,
    /// The messages without a receive that come nearest to what is awaited.
    pub near_misses: Vec<NearMiss>,
    /// The latest collectives of each communicator.
    pub histories: Vec<History>,
    /// What it takes to prove that the waits will never end.
    pub evidence: Evidence,
}

/// A job is deadlocked if all ranks wait, all accounts balance, and no mark changes while every
/// waiter looks again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Evidence {
    /// Changes whenever anything happens.
    pub mark: u64,
    /// Every waiter has looked for its event since the previous snapshot.
    pub looked: bool,
    /// A transfer, a recovery or a timer may yet end a wait, or there is no telling.
    pub moving: bool,
    /// One for each job with which it has exchanged frames, or may.
    pub accounts: Vec<Account>,
    /// The threads that may call MPI but are not waiting in it.
    pub threads: Threads,
}

/// The credit that has flowed between a rank and the processes of one job.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Account {
    /// That job's id.
    pub job: u64,
    /// What it has spent on frames to them, less what it has booked for frames from them.
    pub balance: i64,
}

/// What a process's other threads could do, in ascending order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Threads {
    /// There are none, or they may not call MPI.
    #[default]
    Powerless,
    /// They all wait for a lock or the like, with no time limit.
    Parked,
    /// Some run, or will after a sleep or some input.
    Active,
}

/// One thread's wait.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait {
    /// As [`Snapshot::latest_call`], for this thread.
    pub call: Option<String>,
    /// How long it has lasted.
    pub seconds: f64,
    /// What would end it.
    pub cause: Cause,
}

/// What a wait is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Cause {
    /// One send, receive or probe.
    Transfer(Transfer),
    /// The other members of a communicator.
    Collective(Collective),
    /// The other ranks, to finalise.
    Finalize,
    /// Something other than a rank: a port, a clock or the program itself.
    Outside,
    /// Some of [`Snapshot::pending`], or a flag in shared memory.
    Anything,
}

/// A communicator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Communicator {
    /// The same in every member.
    pub identity: u64,
    /// Empty unless the program or the standard has named it.
    pub name: String,
    /// How many members it has.
    pub size: usize,
}

/// What is done with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names are MPI's")]
pub enum Direction {
    Send,
    Receive,
    Probe,
}

/// A send, receive or probe.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfer {
    /// Which of those.
    pub direction: Direction,
    /// The other process; `None` for any.
    pub peer: Option<u64>,
    /// `None` for any.
    pub tag: Option<i32>,
    /// `None` if that is not known any more.
    pub communicator: Option<Communicator>,
    /// It is the library's own, so its tag means nothing to the program.
    pub internal: bool,
    /// The length of the message, if that is known.
    pub bytes: Option<usize>,
    /// It has been matched, and its data is on the way.
    pub matched: bool,
    /// The rail that reaches the peer; empty for any peer.
    pub transport: String,
}

/// A message that has arrived, and differs from a receive in few things.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NearMiss {
    /// The message, as a receive that would match it.
    pub message: Transfer,
    /// Whether the source, the tag and the communicator differ.
    pub differs: [bool; 3],
}

/// A collective that is under way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Collective {
    /// Where.
    pub communicator: Communicator,
    /// The ids of its members, ascending. Of a scattered group, each rank sends only a part.
    pub members: Vec<Range<u64>>,
    /// Which.
    pub entry: Entry,
}

/// A collective, and its place among those of its communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    /// Which.
    pub kind: Kind,
    /// Blocking and non-blocking calls are counted apart.
    pub blocking: bool,
    /// From 1; 0 for calls that ranks need not make in one order.
    pub number: u64,
    /// Its root, in an intracommunicator.
    pub root: Option<u32>,
}

/// The collectives, without their variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names are MPI's")]
pub enum Kind {
    Barrier,
    Bcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
    NeighborAllgather,
    NeighborAlltoall,
}

impl Kind {
    /// How many bits one takes in [`History::kinds`].
    pub const BITS: u32 = 4;

    const NAMES: [&str; 13] = [
        "barrier",
        "bcast",
        "gather",
        "scatter",
        "allgather",
        "alltoall",
        "reduce",
        "allreduce",
        "reduce_scatter",
        "scan",
        "exscan",
        "neighbor_allgather",
        "neighbor_alltoall",
    ];

    /// The name of its blocking or its non-blocking function.
    pub fn function(self, blocking: bool) -> String {
        function(Self::NAMES[self as usize], blocking)
    }
}

fn function(name: &str, blocking: bool) -> String {
    match blocking {
        true => format!("MPI_{}{}", name[..1].to_ascii_uppercase(), &name[1..]),
        false => format!("MPI_I{name}"),
    }
}

/// The latest blocking, or non-blocking, collectives of a communicator.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct History {
    /// See [`Communicator::identity`].
    pub identity: u64,
    /// See [`Entry::blocking`].
    pub blocking: bool,
    /// How many this rank has entered.
    pub count: u64,
    /// Their [`Kind`]s, the latest in the lowest bits.
    pub kinds: u64,
}

impl History {
    /// How many it remembers.
    pub const DEPTH: u64 = (u64::BITS / Kind::BITS) as u64;

    /// The function of the collective with this [`Entry::number`], if that is remembered.
    pub fn function(&self, number: u64) -> Option<String> {
        let age = self.count.checked_sub(number)?;
        let kind = (age < Self::DEPTH && number > 0)
            .then(|| (self.kinds >> (age as u32 * Kind::BITS)) % (1 << Kind::BITS))?;
        Some(function(Kind::NAMES.get(kind as usize)?, self.blocking))
    }
}

impl Snapshot {
    /// Keeps of each collective's members the runs from the rank with `id` on, and one for each
    /// job. The launcher puts the parts of all ranks together.
    pub(crate) fn keep_members_near(&mut self, id: u64) {
        for wait in &mut self.waits {
            if let Cause::Collective(Collective { members, .. }) = &mut wait.cause {
                let (count, own) = (members.len(), members.partition_point(|run| run.end <= id));
                let (mut places, mut last_job) = (count - own.., None);
                members.retain(|run| {
                    let is_near = places.next().is_some_and(|it| it % count < MOST_RUNS);
                    let job = Some(run.start >> RANK_BITS);
                    std::mem::replace(&mut last_job, job) != job || is_near
                });
            }
        }
    }

    /// The form in which it travels.
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).unwrap_or_default()
    }

    /// The inverse of [`encode`](Self::encode).
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_sends_the_members_after_it_and_one_of_each_job() {
        let (own, other) = (1 << RANK_BITS, 2 << RANK_BITS);
        let even = (0..50_000).map(|at| own + 2 * at);
        let collective = Collective {
            communicator: Communicator {
                identity: 1,
                name: String::new(),
                size: 50_002,
            },
            members: even
                .chain([other, other + 2])
                .map(|id| id..id + 1)
                .collect(),
            entry: Entry {
                kind: Kind::Barrier,
                blocking: true,
                number: 1,
                root: None,
            },
        };
        let mut snapshot = Snapshot::default();
        snapshot.waits.push(Wait {
            call: None,
            seconds: 1.0,
            cause: Cause::Collective(collective),
        });
        snapshot.keep_members_near(own + 500);
        let Cause::Collective(kept) = &snapshot.waits[0].cause else {
            unreachable!()
        };
        let near = (0..MOST_RUNS as u64).map(|at| own + 500 + 2 * at);
        let expected = [own].into_iter().chain(near).chain([other]);
        assert!(kept.members.iter().map(|run| run.start).eq(expected));
    }
}
