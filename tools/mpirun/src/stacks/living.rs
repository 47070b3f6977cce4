//! Finds where in their programs the ranks of this host are, for a description of the job.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use trunkline_bootstrap::stacks::{ThreadStack, ThreadStacks};
use trunkline_symbols::{Memory, ObjectMap, Symbolizer, python};

use super::{trace, words};
use crate::protocol::{Pids, RankId};

/// After this long, no further rank is looked at from outside.
const TIME_FOR_TRACING: Duration = Duration::from_secs(3);

/// A rank that is to be located.
pub struct Subject {
    pub id: RankId,
    pub pid: i32,
    /// What it has said with its latest snapshot, if it has answered.
    pub threads: ThreadStacks,
    /// Its main thread, if it may be looked at from outside.
    pub traceable: Option<python::Thread>,
}

/// The ranks, grouped by their lines.
pub fn locate(subjects: Vec<Subject>, symbolizer: &mut Symbolizer) -> Vec<(Vec<String>, Pids)> {
    let (mut groups, started) = (BTreeMap::<_, Pids>::new(), Instant::now());
    for mut subject in subjects {
        let rank = (subject.id, subject.pid);
        subject
            .traceable
            .take_if(|_| started.elapsed() > TIME_FOR_TRACING);
        let lines = subject.lines(symbolizer).unwrap_or_default();
        groups.entry(lines).or_default().push(rank);
    }
    groups.into_iter().collect()
}

impl Subject {
    fn lines(self, symbolizer: &mut Symbolizer) -> Option<Vec<String>> {
        let ThreadStacks(mut threads) = self.threads;
        if threads.is_empty() {
            threads.push((None, ThreadStack::Other(self.pid, self.traceable?)));
        }
        let (map, is_alone) = (
            ObjectMap::of_process(self.pid as u32).ok()?,
            threads.len() == 1,
        );
        let line = |(call, stack): (Option<String>, ThreadStack)| {
            let (addresses, python) = match stack {
                ThreadStack::Captured(addresses, python) => {
                    let calls = addresses.into_iter().filter_map(|it| map.locate_call(it));
                    (calls.collect(), python)
                }
                ThreadStack::Other(thread, python) => {
                    let memory = self
                        .traceable
                        .and(Memory::of_process(self.pid as u32).ok())?;
                    trace::with_registers(self.pid, thread, |top| {
                        (symbolizer.unwind(&map, &memory, top), python.stack(&memory))
                    })?
                }
            };
            let mut native = symbolizer.callers(&addresses);
            // The kernel's clock, and code that is in no file.
            native.retain(|frame| frame.object.starts_with('/'));
            let place = words::callers(native, python)?;
            Some(match call.filter(|_| !is_alone) {
                Some(call) => format!("{call} {place}"),
                None => place,
            })
        };
        let mut lines = Vec::from_iter(threads.into_iter().filter_map(line));
        lines.sort();
        lines.dedup();
        Some(lines)
    }
}
