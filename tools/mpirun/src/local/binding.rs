//! Chooses the CPUs of a host's ranks when they start, always within the mask that we were given.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};

use super::topology::{Cpus, THIS_HOST, Topology, allowed};
use crate::cpu_list::{CpuList, Unit};
use crate::protocol::{Binding, Numbering, Rule};

/// How many of each of `units` ranks may use.
pub fn count(units: [Unit; 2], within: Option<&CpuList>) -> [u32; 2] {
    let cpus = allowed();
    // A list that does not fit this host is an error only once the host is to run ranks.
    let cpus = within
        .and_then(|list| union(THIS_HOST, &cpus, list).ok())
        .unwrap_or(cpus);
    units.map(|unit| THIS_HOST.divide(&cpus, unit).len().max(1) as u32)
}

/// The CPUs for each of a host's `ranks`, or `None` to leave it unbound.
pub fn assign(binding: &Binding, ranks: &[u32]) -> Result<Vec<Option<Cpus>>> {
    assign_on(THIS_HOST, &allowed(), binding, ranks)
}

fn union(topology: Topology, cpus: &[usize], list: &CpuList) -> Result<Cpus> {
    Ok(sorted(topology.select(cpus, list)?))
}

fn sorted(units: impl IntoIterator<Item = Cpus>) -> Cpus {
    let cpus: BTreeSet<_> = units.into_iter().flatten().collect();
    cpus.into_iter().collect()
}

fn assign_on(
    topology: Topology,
    all: &[usize],
    binding: &Binding,
    ranks: &[u32],
) -> Result<Vec<Option<Cpus>>> {
    let count = ranks.len();
    if all.is_empty() {
        return Ok(vec![None; count]);
    }
    let within = binding.within.as_ref().map(|it| union(topology, all, it));
    let within = within.transpose()?;
    let cpus = within.as_deref().unwrap_or(all);
    let listed = |rank: u32, list: Option<&CpuList>| {
        let cpus = list.map(|list| union(topology, all, list)).transpose();
        cpus.with_context(|| format!("rank {rank}"))
    };
    let masks = match &binding.rule {
        Rule::None => None,
        Rule::Shares(_) if count == 1 || count > cpus.len() => None,
        Rule::Shares(unit) => shares(&topology.divide(cpus, *unit), count),
        &Rule::Units {
            unit,
            width,
            spread,
            run,
        } => {
            let domains = spread.map_or(vec![cpus.to_vec()], |(unit, size)| {
                let units = topology.logical(cpus, unit);
                units.chunks(size as usize).map(<[_]>::concat).collect()
            });
            // Single threads go to separate cores first; several belong on one.
            let divide = if width > 1 {
                Topology::logical
            } else {
                Topology::divide
            };
            // A unit may be larger than a domain, as with `--map-by core --bind-to socket`.
            let units = divide(topology, cpus, unit);
            let units_in = |domain: Cpus| {
                let domain = BTreeSet::from_iter(domain);
                let meets = |unit: &&Cpus| unit.iter().any(|cpu| domain.contains(cpu));
                let units: Vec<_> = units.iter().filter(meets).collect();
                units.into_iter().cycle().cloned()
            };
            let mut domains: Vec<_> = domains.into_iter().map(units_in).collect();
            let take = |rank: usize| {
                let domain = rank / run as usize % domains.len();
                let width = cpus.len().min(width as usize);
                sorted(domains[domain].by_ref().take(width))
            };
            Some((0..count).map(take).collect())
        }
        Rule::InTurn(list) => {
            let cores = topology.select(all, list)?;
            Some(cores.into_iter().cycle().take(count).collect())
        }
        Rule::ByLocalRank(lists) => {
            let numbered = ranks.iter().enumerate();
            return numbered
                .map(|(at, &rank)| listed(rank, lists.get(at)))
                .collect();
        }
        Rule::ByRank(lists) => {
            let each = ranks.iter().zip(lists);
            return each
                .map(|(&rank, list)| listed(rank, list.as_ref()))
                .collect();
        }
    };
    Ok(match masks {
        Some(masks) => (renumber(topology, cpus, masks, binding.numbering).map(Some)).collect(),
        None => vec![within; count],
    })
}

fn shares(units: &[Cpus], ranks: usize) -> Option<Vec<Cpus>> {
    let share = |rank: usize| {
        let start = rank * units.len() / ranks;
        units[start..start + units.len() / ranks].concat()
    };
    (ranks <= units.len()).then(|| (0..ranks).map(share).collect())
}

/// Puts the masks in the order in which ranks get them.
fn renumber(
    topology: Topology,
    cpus: &[usize],
    mut masks: Vec<Cpus>,
    numbering: Numbering,
) -> impl Iterator<Item = Cpus> {
    let index = |unit| -> HashMap<usize, usize> {
        let units = topology.logical(cpus, unit).into_iter().enumerate();
        units
            .flat_map(|(at, cpus)| cpus.into_iter().map(move |cpu| (cpu, at)))
            .collect()
    };
    match numbering {
        Numbering::AsMapped => {}
        Numbering::Fill => {
            let threads = index(Unit::Thread);
            masks.sort_by_key(|mask| threads.get(&mask[0]));
        }
        Numbering::Across(unit) => {
            let (units, mut turns) = (index(unit), HashMap::new());
            let key = |mask: Cpus| {
                let unit = units.get(&mask[0]);
                (turns.entry(unit).or_insert(0..).next(), unit, mask)
            };
            let keyed: BTreeSet<_> = masks.into_iter().map(key).collect();
            masks = keyed.into_iter().map(|(.., mask)| mask).collect();
        }
    }
    masks.into_iter()
}

#[cfg(test)]
mod tests {
    use mca_params::Registry;

    use super::*;
    use crate::job::Mapping;
    use crate::local::topology::format;

    /// Two sockets with interleaved numbers, of two cores with two threads.
    const INTERLEAVED: Topology = Topology(|cpu, unit| {
        let period = match unit {
            Unit::Thread => 8,
            Unit::Core => 4,
            _ => 2,
        };
        Some((cpu % period..8).step_by(period).collect())
    });

    /// What hwloc calls `package:2 core:4 pu:2`.
    const PLAIN: Topology = Topology(|cpu, unit| {
        let size = match unit {
            Unit::Thread => 1,
            Unit::Core => 2,
            _ => 8,
        };
        Some((cpu / size * size..).take(size).collect())
    });

    fn shown(topology: Topology, cpus: usize, binding: &Binding, ranks: u32) -> String {
        let (cpus, ranks): (Cpus, Vec<_>) = ((0..cpus).collect(), (0..ranks).collect());
        let masks = assign_on(topology, &cpus, binding, &ranks).unwrap();
        let masks = masks
            .iter()
            .map(|it| it.as_deref().map_or("-".into(), format));
        masks.collect::<Vec<_>>().join(" ")
    }

    fn masks(topology: Topology, cpus: usize, options: &str) -> String {
        let words: Vec<_> = options.split(' ').chain(["app"]).map(Into::into).collect();
        let line = crate::cli::parse(&words).unwrap();
        let mapping = Mapping::new(&line.options.placement, &mut Registry::default()).unwrap();
        shown(
            topology,
            cpus,
            &mapping.binding,
            line.programs[0].count.unwrap(),
        )
    }

    #[test]
    fn interleaved_numbers_keep_cores_and_sockets_together() {
        for (options, expected) in [
            ("-n 2", "0,2,4,6 1,3,5,7"),
            ("-n 3", "0,4 2,6 1,5"),
            ("-n 5", "- - - - -"),
            ("-n 3 --map-by socket --bind-to core", "0,4 1,5 2,6"),
            ("-n 3 --map-by slot:PE=2", "0,2,4,6 1,3,5,7 0,2,4,6"),
            ("-n 3 --bind-to hwthread", "0 2 4"),
            ("-n 2 --map-by slot:PE=2:hwtcpus", "0,4 2,6"),
            ("-n 2 --cpu-set 1-2", "2,6 1,5"),
            ("-n 3 --cpu-set 1-2", "1-2,5-6 1-2,5-6 1-2,5-6"),
        ] {
            assert_eq!(masks(INTERLEAVED, 8, options), expected, "{options}");
        }
    }

    /// The masks are those that Open MPI 5.0 and MPICH's Hydra give on this topology.
    #[test]
    fn masks_equal_those_of_the_other_launchers() {
        for (options, expected) in [
            (
                "-n 4 --map-by package --rank-by fill --bind-to core",
                "0-1 2-3 8-9 10-11",
            ),
            (
                "-n 4 --map-by package --rank-by slot --bind-to core",
                "0-1 8-9 2-3 10-11",
            ),
            (
                "-n 4 --map-by ppr:2:package --rank-by span --bind-to core",
                "0-1 8-9 2-3 10-11",
            ),
            ("-n 3 --map-by pe-list=2,3,5:ordered", "4-5 6-7 10-11"),
            ("-n 3 --map-by slot:pe=2:hwtcpus", "0-1 2-3 4-5"),
            ("-n 3 -bind-to core:2", "0-3 4-7 8-11"),
            ("-n 3 -bind-to user:0+2,5", "0,2 5 -"),
            ("-n 3 -bind-to core -map-by socket", "0-1 8-9 2-3"),
            ("-n 3 -bind-to core -map-by core:2", "0-1 4-5 8-9"),
            ("-n 3 -bind-to rr", "0 1 2"),
            ("-n 5 -bind-to socket -map-by core", "0-7 0-7 0-7 0-7 8-15"),
            ("-n 3 --map-by hwthread --bind-to hwthread", "0 1 2"),
            ("-n 2 --map-by pack:pe=2:oversub --bind-to core", "0-3 8-11"),
        ] {
            assert_eq!(masks(PLAIN, 16, options), expected, "{options}");
        }
    }

    #[test]
    fn slots_name_sockets_cores_and_threads() {
        let slots = [
            "1:0-2", "0:0,1", "5-6", "1:1:0", "0:*", "0:1;1:1", "0:0,1:3",
        ];
        let binding = Binding {
            rule: Rule::ByRank(slots.map(|it| Some(it.parse().unwrap())).into()),
            ..Binding::default()
        };
        assert_eq!(
            shown(PLAIN, 16, &binding, 7),
            "8-13 0-3 10-13 10 0-7 2-3,10-11 0-1,14-15"
        );
    }
}
