//! The traffic counters as performance variables, which a tool reads through a [`Meter`].
//!
//! Nothing is counted until there is a report or a meter.

use crate::error::Error;
use crate::runtime::Runtime;
use Source::{BySize, Fetched, FetchedByPeer, Sent, SentByPeer, Waiting};
use Unit::{Bytes, Messages, Nanoseconds};
use std::sync::atomic::Ordering::Relaxed;
use trunkline_bootstrap::traffic::{Counter, SIZE_CLASSES};

/// What a variable's values count.
#[derive(Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say all")]
pub enum Unit {
    Messages,
    Bytes,
    Nanoseconds,
}

#[derive(Clone, Copy)]
enum Source {
    Sent,
    SentByPeer,
    Fetched,
    FetchedByPeer,
    BySize,
    Waiting,
}

/// One figure, or an array of them.
pub struct Variable {
    /// What tools ask for.
    pub name: &'static str,
    /// What it counts in.
    pub unit: Unit,
    source: Source,
}

/// Every variable, in the order of their indices.
pub static VARIABLES: [Variable; 11] = [
    Variable::new("traffic_messages_sent", Messages, Sent),
    Variable::new("traffic_bytes_sent", Bytes, Sent),
    Variable::new("traffic_messages_fetched", Messages, Fetched),
    Variable::new("traffic_bytes_fetched", Bytes, Fetched),
    Variable::new("traffic_wait_time", Nanoseconds, Waiting),
    Variable::new("traffic_messages_by_size", Messages, BySize),
    Variable::new("traffic_bytes_by_size", Bytes, BySize),
    Variable::new("traffic_messages_sent_by_peer", Messages, SentByPeer),
    Variable::new("traffic_bytes_sent_by_peer", Bytes, SentByPeer),
    Variable::new("traffic_messages_fetched_by_peer", Messages, FetchedByPeer),
    Variable::new("traffic_bytes_fetched_by_peer", Bytes, FetchedByPeer),
];

impl Variable {
    const fn new(name: &'static str, unit: Unit, source: Source) -> Self {
        Self { name, unit, source }
    }

    /// Its meaning, for people.
    pub fn help(&self) -> String {
        let what = match self.unit {
            Messages => "Messages",
            Bytes => "Bytes",
            Nanoseconds => "Time",
        };
        let how = match self.source {
            Sent => "has sent, in point-to-point, collective and one-sided calls",
            SentByPeer => "has sent to each rank of MPI_COMM_WORLD",
            Fetched => "has read from the memory of other ranks",
            FetchedByPeer => "has read from the memory of each rank of MPI_COMM_WORLD",
            BySize => "has sent or read, in messages of up to 0, 1, 2, 4, 8, ... bytes",
            Waiting => "has spent idle in MPI calls that wait",
        };
        format!("{what} that this rank {how}")
    }

    /// How many values it has. For some, that is unknown until the runtime has started.
    pub fn count(&self) -> Option<usize> {
        match self.source {
            SentByPeer | FetchedByPeer => Some(Runtime::current().job.get()?.size as usize),
            BySize => Some(SIZE_CLASSES),
            Sent | Fetched | Waiting => Some(1),
        }
    }

    /// The values since counting began, or none before that.
    fn totals(&self) -> Vec<u64> {
        let runtime = Runtime::current();
        let Some((traffic, job)) = runtime.traffic.get().zip(runtime.job.get()) else {
            return Vec::new();
        };
        let figure = |counter: &Counter| counter.volume()[usize::from(self.unit == Bytes)];
        // The last cell is that of other worlds, which counts only in the sums.
        let cells = (0..=job.size).map(|peer| traffic.counters.cell(peer));
        let by_peer = cells.map(|cell| match self.source {
            Sent | SentByPeer => figure(&cell.sent),
            _ => figure(&cell.fetched),
        });
        match self.source {
            Sent | Fetched => vec![by_peer.sum()],
            SentByPeer | FetchedByPeer => by_peer.take(job.size as usize).collect(),
            BySize => traffic.counters.head().sizes.iter().map(figure).collect(),
            Waiting => vec![traffic.counters.head().waited.load(Relaxed)],
        }
    }
}

/// One tool's values of a variable. They begin at zero, and grow only while the meter runs.
pub struct Meter {
    /// What it measures.
    pub variable: &'static Variable,
    is_running: bool,
    /// The values, or while it runs what the variable's totals exceed them by.
    stored: Vec<u64>,
}

impl Meter {
    /// A stopped meter, for a variable of that [`count`](Variable::count).
    pub fn new(variable: &'static Variable, count: usize) -> Result<Self, Error> {
        Runtime::current().start_counting()?;
        Ok(Self {
            variable,
            is_running: false,
            stored: vec![0; count],
        })
    }

    /// How many values it has.
    pub fn count(&self) -> usize {
        self.stored.len()
    }

    /// Its values.
    pub fn read(&self) -> Vec<u64> {
        let mut values = self.stored.clone();
        if self.is_running {
            let mut totals = self.variable.totals().into_iter();
            for value in &mut values {
                *value = totals.next().unwrap_or_default().wrapping_sub(*value);
            }
        }
        values
    }

    /// Returns its values and makes them zero, without losing what is counted meanwhile.
    pub fn take(&mut self) -> Vec<u64> {
        let values = self.read();
        for (stored, value) in self.stored.iter_mut().zip(&values) {
            *stored = match self.is_running {
                true => stored.wrapping_add(*value),
                false => 0,
            };
        }
        values
    }

    /// Replaces its values by as many others.
    pub fn write(&mut self, values: Vec<u64>) {
        let was_running = std::mem::take(&mut self.is_running);
        self.stored = values;
        self.set_running(was_running);
    }

    /// Starts or stops it.
    pub fn set_running(&mut self, is_running: bool) {
        if self.is_running != is_running {
            // Subtracting from the totals turns either kind of stored values into the other.
            self.is_running = true;
            self.stored = self.read();
            self.is_running = is_running;
        }
    }
}
