//! Where the ranks' time went. Like those of `data`, these types are the JSON format.

use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// The program's calls. Times are summed over ranks and threads, unless they are one rank's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// How many ranks have contributed.
    pub rank_count: u32,
    /// Their time from the end of `MPI_Init` to the end of `MPI_Finalize`, or to their deaths.
    pub seconds: f64,
    /// By falling time, as the next two.
    pub functions: Vec<Function>,
    /// Communicators, windows and files.
    pub communicators: Vec<Communicator>,
    /// One for each place in the program, function and communicator.
    pub sites: Vec<Site>,
    /// In rank order. A large job has only a sample.
    pub ranks: Vec<RankProfile>,
    /// How long a step of the timelines is.
    pub step_seconds: f64,
    /// The time in MPI during each step.
    pub timeline: Vec<Step>,
    /// The hosts that have an active InfiniBand port.
    pub infiniband_hosts: Vec<String>,
}

/// What was counted of some calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    /// Their number.
    pub calls: u64,
    /// Their data.
    pub bytes: u64,
    /// The time in them.
    pub seconds: f64,
    /// The part of that which was spent waiting for a late partner. The rest moved data.
    pub late_seconds: f64,
}

impl AddAssign for Totals {
    fn add_assign(&mut self, more: Self) {
        self.calls = self.calls.saturating_add(more.calls);
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.seconds += more.seconds;
        self.late_seconds += more.late_seconds;
    }
}

/// What calls are for. A wait is for whatever its first request is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "they are chapters of the standard")]
pub enum Kind {
    PointToPoint,
    Collective,
    OneSided,
    File,
    #[default]
    #[serde(other)]
    Other,
}

/// The calls of one MPI function.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Function {
    /// Its name in C.
    pub name: String,
    /// Over all sites.
    #[serde(flatten)]
    pub totals: Totals,
}

/// The calls on the communicators, windows or files that have one size, and one name or origin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Communicator {
    /// The program's name for them, or nothing.
    pub name: String,
    /// For those without a name, the call that made them and its place.
    pub origin: Option<String>,
    /// The ranks in each.
    pub size: u32,
    /// Over all sites.
    #[serde(flatten)]
    pub totals: Totals,
}

/// A place in the program. What is not known is empty or null.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    /// The program's function.
    pub function: String,
    /// The path of its source.
    pub file: Option<String>,
    /// The line there.
    pub line: Option<u32>,
    /// Without a line, the path of the executable or library.
    pub object: String,
    /// Without a line, the address in that file, as `addr2line` takes it.
    pub address: u64,
}

/// The calls of one function from one place, on one communicator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Site {
    /// The MPI function.
    pub call: String,
    /// What it is for.
    pub kind: Kind,
    /// An index into [`Profile::communicators`].
    pub communicator: Option<u32>,
    /// Where the program makes them.
    #[serde(flatten)]
    pub place: Place,
    /// Over all ranks.
    #[serde(flatten)]
    pub totals: Totals,
}

/// One rank's time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RankProfile {
    /// An index into [`Report::ranks`](crate::Report::ranks).
    pub rank: u32,
    /// Its part of [`Profile::seconds`].
    pub seconds: f64,
    /// All its calls.
    pub mpi: Totals,
    /// The time in which it accessed files, without that of waiting for partners.
    pub file_seconds: f64,
    /// The time in the calls in which it died.
    pub unfinished_seconds: f64,
    /// The processor time of all its threads.
    pub processor_seconds: f64,
    /// How long it was ready to run, and had no processor.
    pub delayed_seconds: f64,
    /// How long several of its threads were ready to run.
    pub parallel_seconds: f64,
    /// Their mean number in that time.
    pub parallel_threads: f32,
    /// The most threads that were alive at once and had called MPI.
    pub calling_threads: u32,
    /// The processors that it was allowed to use, as in `0-3,8`.
    pub processors: String,
    /// Its own figures, for the sites with the most time.
    pub sites: Vec<Share>,
    /// For each step, the percentages of time in MPI, and of waiting for late partners.
    pub timeline: Vec<[u8; 2]>,
}

/// One rank's part of a site.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Share {
    /// An index into [`Profile::sites`].
    pub site: u32,
    /// The rank's calls from there.
    #[serde(flatten)]
    pub totals: Totals,
}

/// The seconds that all ranks together spent in MPI during one step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the rest of the time is listed by kind")]
pub struct Step {
    /// Waiting for late partners.
    pub late: f64,
    pub point_to_point: f64,
    pub collective: f64,
    pub one_sided: f64,
    pub file: f64,
    pub other: f64,
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// As in `solve (cg.c:12)` or `solve (cg+0x11d9)`.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let position = match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{}:{line}", file_name(file)),
            _ if self.object.is_empty() => "an unknown place".to_owned(),
            _ => format!("{}+{:#x}", file_name(&self.object), self.address),
        };
        match self.function.as_str() {
            "" => f.write_str(&position),
            function => write!(f, "{function} ({position})"),
        }
    }
}

impl Site {
    /// As in `MPI_Allreduce in solve (cg.c:12)`.
    pub fn describe(&self) -> String {
        let word = if self.place.function.is_empty() {
            "at"
        } else {
            "in"
        };
        format!("{} {word} {}", self.call, self.place)
    }
}

impl Communicator {
    /// Its name, or else where it comes from.
    pub fn describe(&self) -> String {
        match (self.name.as_str(), &self.origin) {
            ("", Some(origin)) => format!("from {origin}"),
            ("", None) => "unnamed".to_owned(),
            (name, _) => name.to_owned(),
        }
    }
}
