//! What a report holds. These types are the JSON format, so within a version fields are only added.

use std::io::{self, Write};
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::profile::Profile;

/// The version of the JSON format.
pub const VERSION: u32 = 1;

/// Everything that is known of one job. Other fields name a rank by its index in `ranks`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// [`VERSION`], when it was written.
    pub version: u32,
    /// The release that wrote it.
    pub trunkline: String,
    /// Each program of the command line, with its arguments.
    pub programs: Vec<Vec<String>>,
    /// When the job started, in seconds since 1970 (UTC).
    pub started: u64,
    /// How long it ran.
    pub seconds: f64,
    /// `mpirun`'s exit status.
    pub status: u8,
    /// Why it failed, if it did.
    pub failure: Option<String>,
    /// What the ranks were waiting for, if a deadlock or the time limit ended the job.
    pub stuck: Option<String>,
    /// The command line's world in rank order, then each spawned world.
    pub ranks: Vec<Rank>,
    /// Every distinct way in which a rank reached a peer.
    pub routes: Vec<Route>,
    /// Every direction that carried something, sorted by sender and then by receiver, except for
    /// what [`Rank::unlisted`] counts.
    pub pairs: Vec<Pair>,
    /// The messages by size, ascending, without empty classes.
    pub sizes: Vec<SizeClass>,
    /// Failovers and other warnings, in the order of time.
    pub events: Vec<Event>,
    /// How many later events there were, for which the report has no room.
    #[serde(default)]
    pub unlisted_events: u64,
    /// The parameters that differ from their defaults, by name.
    pub parameters: Vec<Parameter>,
    /// What looks wrong, and what to do about it. What matters most comes first.
    pub advice: Vec<String>,
    /// Where the time went, if any rank has said so.
    #[serde(default)]
    pub profile: Option<Profile>,
}

/// One process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    /// 0 for the command line's world; spawned worlds count up from 1.
    pub world: u32,
    /// Its rank in that world.
    pub rank: u32,
    /// Its host's name.
    pub host: String,
    /// False if it never initialised MPI or its host was lost, so that its figures are unknown.
    pub measured: bool,
    /// Whether the ranks of its host outnumber their processors.
    pub oversubscribed: bool,
    /// From `MPI_Init` to `MPI_Finalize`, or to its death.
    pub seconds: f64,
    /// How long it was idle in blocking calls, summed over its threads.
    pub waiting_seconds: f64,
    /// What it sent to processes of other worlds and jobs.
    pub to_other_worlds: Volume,
    /// Its traffic in pairs for which the report has no room.
    #[serde(default)]
    pub unlisted: Volume,
}

/// An amount of traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    /// Sends, steps of collectives and one-sided accesses.
    pub messages: u64,
    /// Their data, without headers.
    pub bytes: u64,
}

impl AddAssign for Volume {
    fn add_assign(&mut self, more: Self) {
        self.messages = self.messages.saturating_add(more.messages);
        self.bytes = self.bytes.saturating_add(more.bytes);
    }
}

/// The traffic from one rank to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pair {
    /// The sender.
    pub from: u32,
    /// The receiver.
    pub to: u32,
    /// As in [`Volume`].
    pub messages: u64,
    /// As in [`Volume`].
    pub bytes: u64,
    /// The index in `routes` of the last way that worked, if there was one.
    pub route: Option<u32>,
}

/// How a peer was reached, and why.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Route {
    /// The rails that carried traffic. The first took the small messages.
    pub chosen: Vec<Rail>,
    /// Rails that were passed over for their lower exclusivity.
    pub standby: Vec<Rail>,
    /// Every other module or component.
    pub rejected: Vec<Rejection>,
}

/// One module, with the figures that it was ranked by.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rail {
    /// The component, such as `tcp`.
    pub transport: String,
    /// The interface or port; empty if the component has only one module.
    pub module: String,
    /// Lower takes the small messages.
    pub latency_ns: u64,
    /// Large messages are first shared out in proportion to this.
    pub bandwidth_mbps: u64,
    /// Only the highest carry traffic.
    pub exclusivity: u32,
}

/// A module or component that did not reach a peer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rejection {
    /// Such as `sm` or `tcp:eth1`.
    pub name: String,
    /// Why not.
    pub reason: String,
}

/// The messages that have at most `up_to` bytes, and more than half of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SizeClass {
    /// 0 or a power of two.
    pub up_to: u64,
    /// As in [`Volume`].
    pub messages: u64,
    /// As in [`Volume`].
    pub bytes: u64,
}

/// Something that a rank warned of, or a death that the job has outlived.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// Since that rank's `MPI_Init`.
    pub seconds: f64,
    /// Who saw it, or died.
    pub rank: u32,
    /// `failover`, `damage`, `budget` or `death`; later releases may add others.
    pub kind: String,
    /// The warning.
    pub text: String,
}

/// A value that some ranks have instead of the default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    /// Its name.
    pub name: String,
    /// Its value.
    pub value: String,
    /// Its default.
    pub default: String,
    /// Who set it.
    pub source: String,
    /// Who has it, as in `0-3,8`; empty for a parameter of `mpirun` itself.
    pub ranks: String,
}

impl Report {
    /// Writes the report as JSON.
    pub fn write_json(&self, mut to: impl Write) -> io::Result<()> {
        serde_json::to_writer(&mut to, self)?;
        writeln!(to)
    }
}
