//! Reads how this host's CPUs form cores, caches and sockets, and resolves users' lists against
//! that.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Mutex;

use anyhow::{Context, Result};
use trunkline_bootstrap::{CpuMask, ranges};

use crate::cpu_list::{Choice, CpuList, Unit};
use crate::events::lock;

pub type Cpus = Vec<usize>;

/// Tells which CPUs share a unit with a CPU, if that is known.
#[derive(Clone, Copy)]
pub struct Topology(pub fn(usize, Unit) -> Option<Cpus>);

pub const THIS_HOST: Topology = Topology(siblings);

/// The CPUs that this process may use.
pub fn allowed() -> Cpus {
    CpuMask::own().map_or(Vec::new(), |mask| mask.cpus().collect())
}

pub fn format(cpus: &[usize]) -> String {
    ranges::format(cpus.iter().map(|&cpu| cpu as u32..cpu as u32 + 1))
}

/// Each line of a rank file asks about every CPU, so the answers are kept.
fn siblings(cpu: usize, unit: Unit) -> Option<Cpus> {
    static KNOWN: Mutex<BTreeMap<(usize, Unit), Option<Cpus>>> = Mutex::new(BTreeMap::new());
    let read = || read_siblings(cpu, unit);
    lock(&KNOWN).entry((cpu, unit)).or_insert_with(read).clone()
}

fn read_siblings(cpu: usize, unit: Unit) -> Option<Cpus> {
    let base = format!("/sys/devices/system/cpu/cpu{cpu}");
    let file = match unit {
        Unit::Thread => return None,
        Unit::Core => "topology/thread_siblings_list".to_owned(),
        Unit::L2Cache => "cache/index2/shared_cpu_list".to_owned(),
        Unit::L3Cache => "cache/index3/shared_cpu_list".to_owned(),
        Unit::Socket => "topology/core_siblings_list".to_owned(),
        Unit::Numa => {
            let mut names = fs::read_dir(&base)
                .ok()?
                .filter_map(|e| e.ok()?.file_name().into_string().ok());
            names.find(|name| name.starts_with("node"))? + "/cpulist"
        }
    };
    let list = ranges::parse(fs::read_to_string(format!("{base}/{file}")).ok()?.trim())?;
    Some(list.into_iter().flatten().map(|cpu| cpu as usize).collect())
}

impl Topology {
    /// Divides `cpus` into units, keeping those of one socket next to each other.
    pub fn divide(self, cpus: &[usize], unit: Unit) -> Vec<Cpus> {
        let mut sockets = self.group(cpus, Unit::Socket);
        // Their order must not depend on which of their CPUs are among `cpus`.
        sockets
            .sort_by_cached_key(|socket| self.0(socket[0], Unit::Socket).unwrap_or(socket.clone()));
        sockets.iter().flat_map(|it| self.group(it, unit)).collect()
    }

    /// The same in hwloc's logical order, where the threads of a core are next to each other too.
    pub fn logical(self, cpus: &[usize], unit: Unit) -> Vec<Cpus> {
        match unit {
            Unit::Thread => {
                let threads = self.divide(cpus, Unit::Core).into_iter().flatten();
                threads.map(|cpu| vec![cpu]).collect()
            }
            _ => self.divide(cpus, unit),
        }
    }

    fn group(self, cpus: &[usize], unit: Unit) -> Vec<Cpus> {
        let mut left: BTreeSet<usize> = cpus.iter().copied().collect();
        let mut groups = Vec::new();
        while let Some(first) = left.pop_first() {
            let guess = || match unit > Unit::L2Cache {
                true => cpus.to_vec(),
                false => Vec::new(),
            };
            let others = self.0(first, unit).unwrap_or_else(guess).into_iter();
            let others = others.filter(|cpu| left.remove(cpu));
            groups.push([first].into_iter().chain(others).collect());
        }
        groups
    }

    /// The cores among `cpus` that `list` names, in its order.
    pub fn select(self, cpus: &[usize], list: &CpuList) -> Result<Vec<Cpus>> {
        let mut cores = Vec::new();
        for term in &list.terms {
            let selected = match list.is_physical {
                true => self.select_physical(cpus, &term[0], list.core),
                false => self.select_logical(cpus, term, list.core),
            };
            cores.extend(selected.with_context(|| format!("cannot bind to \"{list}\""))?);
        }
        Ok(cores)
    }

    fn select_physical(self, cpus: &[usize], choice: &Choice, core: Unit) -> Result<Vec<Cpus>> {
        let core_of = |cpu: usize| {
            let found = cpus.binary_search(&cpu).ok();
            found.with_context(|| {
                format!("CPU {cpu} is not available; choose from {}", format(cpus))
            })?;
            let mut siblings = self.0(cpu, core).unwrap_or(vec![cpu]);
            siblings.retain(|sibling| cpus.binary_search(sibling).is_ok());
            Ok(siblings)
        };
        numbers(choice, cpus.iter().copied())
            .into_iter()
            .map(core_of)
            .collect()
    }

    fn select_logical(self, cpus: &[usize], term: &[Choice], core: Unit) -> Result<Vec<Cpus>> {
        let levels: &[Unit] = match term.len() {
            1 => &[core],
            2 => &[Unit::Socket, core],
            _ => &[Unit::Socket, Unit::Core, Unit::Thread],
        };
        let mut selected = vec![cpus.to_vec()];
        for (&unit, choice) in levels.iter().zip(term) {
            for parent in std::mem::take(&mut selected) {
                let parts = self.logical(&parent, unit);
                for number in numbers(choice, 0..parts.len()) {
                    let part = parts.get(number).with_context(|| {
                        let (name, last) = (format!("{unit:?}").to_lowercase(), parts.len() - 1);
                        format!("there is no {name} {number}; choose from 0 to {last}")
                    })?;
                    selected.push(part.clone());
                }
            }
        }
        Ok(selected)
    }
}

fn numbers(choice: &Choice, all: impl Iterator<Item = usize>) -> Vec<usize> {
    match choice {
        Some(ranges) => (ranges.iter().cloned().flatten().map(|it| it as usize)).collect(),
        None => all.collect(),
    }
}
