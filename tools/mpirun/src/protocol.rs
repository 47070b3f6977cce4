//! The messages of the launcher's tree. The root sends an [`Order`] to one host or to all, and
//! hosts send each [`Report`] to the root. A change here needs a new `remote::contact::VERSION`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::io::{self, Write};
use std::net::IpAddr;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use trunkline_bootstrap::profile::ProfileTotals;
use trunkline_bootstrap::snapshot::Snapshot;
use trunkline_bootstrap::traffic::{TrafficTotals, Volume};

use crate::cpu_list::{CpuList, Unit};
use crate::redirect::Redirect;

/// A host's index in the job. `mpirun`'s own is [`ROOT`].
pub type HostId = u32;
/// Counts a job's worlds: 0 from the command line, then those that ranks spawn.
pub type WorldId = u32;
/// Counts the rounds of snapshots.
pub type Round = u32;
/// Keys and values of a world's store.
pub type Values = Vec<(String, String)>;
/// Keys that were asked for, with their values if they have any.
pub type Answers = Vec<(String, Option<String>)>;
pub type Variables = Vec<(OsString, OsString)>;

pub const ROOT: HostId = 0;
/// The most ranks in one world.
pub const MAX_RANKS: u32 = 1 << 22;
/// The exit status of a failure that has none of its own.
pub const FAILURE: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RankId {
    pub world: WorldId,
    pub rank: u32,
}

impl fmt::Display for RankId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.world {
            0 => write!(f, "{}", self.rank),
            world => write!(f, "{} of spawned world {world}", self.rank),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Binding {
    pub rule: Rule,
    /// The part of each host that the rule divides.
    pub within: Option<CpuList>,
    pub numbering: Numbering,
}

/// In which order a host's ranks get the masks that a rule makes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub enum Numbering {
    #[default]
    AsMapped,
    /// In the order of the CPUs.
    Fill,
    /// Over these units in turn.
    Across(Unit),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Rule {
    #[default]
    None,
    /// Equal shares of these units, if there are enough.
    Shares(Unit),
    /// `width` units for each rank. Ranks go to the `spread` groups of units in turn, `run` at a time.
    Units {
        unit: Unit,
        width: u32,
        spread: Option<(Unit, u32)>,
        run: u32,
    },
    /// One of the list's cores for each rank, wrapping around.
    InTurn(CpuList),
    /// A list for each of a host's first ranks.
    ByLocalRank(Vec<CpuList>),
    /// A list for each rank that is bound: of the world in the plan, and of the host in a [`Share`].
    ByRank(Vec<Option<CpuList>>),
}

/// What a host file says about the ranks of one host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostSettings {
    /// The name or address whose interface carries their TCP traffic.
    pub interface: Option<String>,
    /// Replaces the world's rule.
    pub rule: Option<Rule>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Program {
    pub command: Vec<OsString>,
    pub count: u32,
    pub directory: OsString,
    /// Whether a host without `directory` is an error; otherwise its ranks start at home.
    pub directory_required: bool,
    pub search_path: Option<OsString>,
    pub variables: Variables,
}

/// One `MPI_COMM_WORLD`. Every host gets this, so nothing in it is per rank or per host.
#[derive(Clone, Serialize, Deserialize)]
pub struct World {
    pub id: WorldId,
    /// A `trunkline_bootstrap::Identity`, with the secret.
    pub identity: String,
    pub programs: Vec<Program>,
    pub size: u32,
    /// `PMI_process_mapping`, unless that would be too long.
    pub process_mapping: Option<String>,
    /// A fence broadcasts at most this many bytes. Each host's part is in proportion to its ranks.
    pub broadcast_limit: u64,
    pub universe_size: u32,
    pub binding: Binding,
    pub report_bindings: bool,
    pub input: Option<Input>,
    /// Set if a person reads the output, so that ranks should write to terminals.
    pub terminal: Option<TerminalSize>,
    /// What the spawning rank wants the new ones to know.
    pub parent: Option<String>,
    /// Whether ranks count their traffic.
    pub counted: bool,
    /// Whether the others go on when a rank dies.
    pub survives_deaths: bool,
    pub redirect: Redirect,
}

impl World {
    /// The index of the program that `rank` runs.
    pub fn appnum(&self, rank: u32) -> usize {
        let mut end = 0;
        let before = self.programs.iter().take_while(|program| {
            end += program.count;
            end <= rank
        });
        before.count()
    }
}

/// One host's part of a world.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Share {
    pub ranks: Vec<u32>,
    pub settings: HostSettings,
}

/// What a host's ranks have put before a fence.
#[derive(Serialize, Deserialize)]
pub enum Published {
    /// It is little enough to go to every host.
    Values(Values),
    /// The values stay on the host until somebody asks.
    Keys(Vec<String>),
}

/// What every host learns at the end of a fence.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Commit {
    pub values: Values,
    /// The keys that had a value before, and the hosts that have their new ones.
    pub replaced: BTreeMap<String, HostId>,
}

/// Where `mpirun`'s standard input goes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Input {
    pub rank: u32,
    /// The rank inherits the descriptor, instead of being sent what is read from it.
    pub inherited: bool,
    /// It comes from a person or a program, who may be waiting for the rank's prompt.
    pub prompted: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RemoteHost {
    pub id: HostId,
    pub name: String,
}

/// The command that starts a daemon on another host.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Agent {
    /// Called as ssh is: with a host and the words for a shell there, whose output comes back.
    Shell(Vec<String>),
    Slurm,
    /// PBS's. It runs no shell and its output goes to the batch job's, so daemons write to files
    /// in `folder`.
    TaskManager {
        command: Vec<String>,
        folder: PathBuf,
    },
}

/// How daemons are started and kept.
#[derive(Clone, Serialize, Deserialize)]
pub struct RemoteSettings {
    pub agent: Agent,
    pub executable: String,
    pub radix: usize,
    pub start_timeout: Duration,
    pub link_timeout: Duration,
    /// Whether the job goes on when a host is lost.
    pub survives_deaths: bool,
}

/// What a parent needs to connect to a daemon that has started.
#[derive(Clone, Serialize, Deserialize)]
pub struct Introduction {
    pub port: u16,
    pub addresses: Vec<IpAddr>,
    /// The daemon's public key.
    pub key: [u8; 32],
    /// The seed of the keys that this daemon, and no other, takes for its parent's.
    pub seed: [u8; 32],
}

/// An order on its way down the tree, to one host or to all.
#[derive(Clone, Serialize, Deserialize)]
pub struct Addressed {
    pub to: Option<HostId>,
    pub order: Order,
}

impl Order {
    pub fn to(self, host: HostId) -> Addressed {
        Addressed {
            to: Some(host),
            order: self,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Order {
    /// The first order to a daemon: who it is, and which daemons it starts.
    Configure(HostId, Vec<RemoteHost>, RemoteSettings),
    /// The host's daemon has started. This goes no further than its parent.
    Introduce(Introduction),
    /// Asks how many of each unit the host has.
    Count {
        units: [Unit; 2],
        within: Option<CpuList>,
    },
    /// The host has ranks in the world that starts next.
    Assign(Box<Share>),
    Start(Box<World>),
    /// Ends a world's fence.
    Release(WorldId, Commit),
    /// Asks for values that the host has put.
    LookUp(WorldId, Vec<String>),
    /// Answers all or part of a [`Report::Fetch`].
    Answers(WorldId, Answers),
    /// All ranks of the world have ended, so nobody needs its values.
    Forget(WorldId),
    /// A PMI line that answers a [`Report::Request`].
    Reply(RankId, String),
    /// Standard input; empty at its end.
    Input(Vec<u8>),
    /// This many bytes of the host's output have been written.
    Written(usize),
    Signal(i32),
    /// `mpirun`'s terminal has a new size.
    Resize(TerminalSize),
    /// Asks what every rank is doing.
    RequestSnapshots(Round),
    /// Kills a world that could not start in full.
    Cancel(WorldId),
    /// Tells a daemon that its last message has arrived, so that it may go.
    Exit,
    /// Ends the job: ranks that still run get this signal, and SIGKILL after this grace.
    End(i32, Duration),
    /// Asks whether the first rank is stopped, on behalf of the second.
    Judge(RankId, RankId),
    /// These ranks of the world with this job id are dead, and the job goes on.
    Dead(WorldId, u64, Vec<Range<u32>>),
    /// Asks for the process ids and the lines of the ranks, in order to describe this round.
    Locate(Round),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

/// How far a rank came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    Started,
    Joined,
    Finalized,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExitCause {
    Exited(u8),
    Signalled(i32),
    /// The MPI process is gone, but its wrapper lives on and keeps the status to itself.
    Vanished,
}

/// What a launcher can see of a rank from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProcState {
    Uninitialised,
    Initialising,
    Running,
    Sleeping,
    Stopped,
    /// It uses another MPI library.
    Foreign,
    Finalized,
    Ended,
}

impl ProcState {
    /// Whether it sends a snapshot, should it be in MPI.
    pub fn may_answer(self) -> bool {
        matches!(self, Self::Running | Self::Sleeping)
    }
}

/// One of a rank's two streams of output.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Source {
    pub host: HostId,
    pub rank: RankId,
    pub stream: Stream,
}

#[derive(Serialize, Deserialize)]
pub struct Output {
    pub source: Source,
    pub bytes: Vec<u8>,
    pub tail: Tail,
}

/// What is known of the bytes after the last newline of some output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tail {
    /// The rest of their line should follow.
    Unfinished,
    /// The rest may not come until somebody has seen them.
    Prompt,
    /// The stream has ended.
    Last,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The answer to [`Order::Count`].
    Counted(HostId, [u32; 2]),
    /// The host has started its share of a world, or failed to.
    Started(HostId, WorldId, Option<Failure>),
    /// The first of the host's ranks in this world has initialised MPI.
    Joined(WorldId),
    /// The rank has started MPI again, after finalising it.
    Rejoined(RankId),
    /// All of the host's ranks in this world are in the barrier.
    Arrived(HostId, WorldId, Published),
    /// The host lacks these values. Its parent answers, instead of passing this on.
    Fetch(HostId, WorldId, Vec<String>),
    /// The answer to [`Order::LookUp`].
    Found(HostId, WorldId, Answers),
    /// A PMI line that only the root can handle.
    Request(RankId, String),
    Output(Output),
    InputTaken,
    Ended(RankId, ExitCause, Stage),
    /// Every rank of the host has stalled since the last round of snapshots.
    Stalled(HostId),
    /// The host's own answer to a round of snapshots, which precedes its ranks'.
    ProcStates(Round, Vec<(RankId, ProcState)>),
    Snapshot(Round, RankId, Box<Snapshot>),
    Traffic(RankId, Box<Counted>),
    /// A line for the user.
    Note(String),
    /// A daemon did not start, died, or can no longer be reached, and the cause.
    Lost(HostId, String),
    /// The answer to [`Order::Judge`].
    Judged {
        rank: RankId,
        is_stopped: bool,
        asker: RankId,
    },
    Failed(Failure),
    /// A rank is about to die.
    Stack(Box<FatalStack>),
    /// The answer to [`Order::Locate`]: where in the program ranks are, with a line for each thread.
    Locations(Round, HostId, Vec<(Vec<String>, Pids)>),
    /// The executables that the host's ranks of the first world run.
    Executables(Vec<(OsString, Pids)>),
}

/// Ranks, with the ids of their processes.
pub type Pids = Vec<(RankId, i32)>;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fatality {
    Signal,
    Error,
    Abort,
}

/// The stack of a rank that is about to die, in words.
#[derive(Serialize, Deserialize)]
pub struct FatalStack {
    /// The id of the rank's world.
    pub job: u64,
    pub rank: u32,
    pub fatality: Fatality,
    pub heading: String,
    /// What follows the heading, and may differ between ranks that fail for one reason.
    pub detail: String,
    pub lines: Vec<String>,
}

/// What an MPI process that has ended counted for the report.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Counted {
    pub totals: TrafficTotals,
    /// The sum for the peers that are left out of the totals.
    pub unlisted: Volume,
    pub profile: Option<ProfileTotals>,
}

/// Why the job ends, and with which exit status.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub status: u8,
    pub message: String,
}

impl Failure {
    /// A failure with no exit status of its own.
    pub fn new(message: impl Into<String>) -> Self {
        Self::with_status(FAILURE, message.into())
    }

    pub fn with_status(status: u8, message: String) -> Self {
        Self { status, message }
    }

    /// Prints it in one write, for when there is no job to report it to. Returns the exit status.
    pub fn print(self) -> u8 {
        let _ = io::stderr().write_all(format!("mpirun: {}\n", self.message).as_bytes());
        self.status
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::new(format!("{error:#}"))
    }
}
