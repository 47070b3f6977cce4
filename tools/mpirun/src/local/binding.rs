//! Choosing CPUs for ranks, always within the mask that we were given.

use std::collections::BTreeSet;
use std::fs;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use trunkline_bootstrap::ranges;

use crate::protocol::{Binding, Unit};

type Cpus = Vec<usize>;

/// The CPUs that this process may use.
pub fn allowed() -> Cpus {
    let mask = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
    (0..CpuSet::count())
        .filter(|&cpu| mask.is_set(cpu) == Ok(true))
        .collect()
}

/// How many of `unit` this process may use.
pub fn count(unit: Unit) -> u32 {
    divide(&allowed(), unit, &siblings).len().max(1) as u32
}

/// The CPUs for each of a host's ranks, or `None` to leave them unbound.
pub fn assign(binding: Binding, ranks: usize) -> Option<Vec<Cpus>> {
    assign_within(&allowed(), binding, ranks, &siblings)
}

/// The CPUs that share `unit` with `cpu`, if the kernel says.
type Topology<'a> = &'a dyn Fn(usize, Unit) -> Option<Cpus>;

fn siblings(cpu: usize, unit: Unit) -> Option<Cpus> {
    let base = format!("/sys/devices/system/cpu/cpu{cpu}");
    let file = match unit {
        Unit::Thread => return None,
        Unit::Core => "topology/thread_siblings_list".to_owned(),
        Unit::Cache => "cache/index3/shared_cpu_list".to_owned(),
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

/// Divides `cpus` into units, keeping those of one socket next to each other.
fn divide(cpus: &[usize], unit: Unit, topology: Topology) -> Vec<Cpus> {
    let group = |cpus: &[usize], unit| {
        let mut left: BTreeSet<usize> = cpus.iter().copied().collect();
        let mut groups = Vec::new();
        while let Some(first) = left.pop_first() {
            let guess = || {
                if unit > Unit::Core {
                    cpus.to_vec()
                } else {
                    Vec::new()
                }
            };
            let others = topology(first, unit).unwrap_or_else(guess).into_iter();
            groups.push(
                [first]
                    .into_iter()
                    .chain(others.filter(|cpu| left.remove(cpu)))
                    .collect(),
            );
        }
        groups
    };
    let sockets: Vec<Cpus> = group(cpus, Unit::Socket);
    sockets
        .iter()
        .flat_map(|socket| group(socket, unit))
        .collect()
}

fn assign_within(
    cpus: &[usize],
    binding: Binding,
    ranks: usize,
    topology: Topology,
) -> Option<Vec<Cpus>> {
    match binding {
        Binding::None => None,
        _ if cpus.is_empty() => None,
        Binding::Shares(_) if ranks == 1 || ranks > cpus.len() => None,
        Binding::Shares(unit) => {
            let units = divide(cpus, unit, topology);
            let share = |rank: usize| {
                let start = rank * units.len() / ranks;
                units[start..start + units.len() / ranks].concat()
            };
            (ranks <= units.len()).then(|| (0..ranks).map(share).collect())
        }
        Binding::Units {
            unit,
            width,
            spread,
            run,
        } => {
            let domains =
                spread.map_or(vec![cpus.to_vec()], |spread| divide(cpus, spread, topology));
            let mut domains: Vec<_> = (domains.iter())
                .map(|domain| divide(domain, unit, topology).into_iter().cycle())
                .collect();
            let take = |rank: usize| {
                let domain = rank / run as usize % domains.len();
                let units = domains[domain]
                    .by_ref()
                    .take(cpus.len().min(width as usize));
                units
                    .flatten()
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .collect()
            };
            Some((0..ranks).map(take).collect())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets with interleaved numbers, of two cores with two threads.
    fn machine(cpu: usize, unit: Unit) -> Option<Cpus> {
        let period = match unit {
            Unit::Thread => 8,
            Unit::Core => 4,
            _ => 2,
        };
        Some((cpu % period..8).step_by(period).collect())
    }

    fn masks(binding: Binding, ranks: usize) -> String {
        format!(
            "{:?}",
            assign_within(&[0, 1, 2, 3, 4, 5, 6, 7], binding, ranks, &machine).unwrap_or_default()
        )
    }

    #[test]
    fn shares_are_equal_whole_cores_of_one_socket() {
        let shares = Binding::Shares(Unit::Core);
        assert_eq!(masks(shares, 2), "[[0, 4, 2, 6], [1, 5, 3, 7]]");
        assert_eq!(masks(shares, 3), "[[0, 4], [2, 6], [1, 5]]");
        assert_eq!(masks(shares, 5), "[]");
    }

    #[test]
    fn units_spread_and_wrap() {
        let cores = |width, spread| Binding::Units {
            unit: Unit::Core,
            width,
            spread,
            run: 1,
        };
        assert_eq!(
            masks(cores(1, Some(Unit::Socket)), 3),
            "[[0, 4], [1, 5], [2, 6]]"
        );
        assert_eq!(
            masks(cores(2, None), 3),
            "[[0, 2, 4, 6], [1, 3, 5, 7], [0, 2, 4, 6]]"
        );
    }
}
