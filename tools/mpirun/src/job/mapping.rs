//! Turns the placement options into a policy for hosts and a binding for CPUs.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use mca_params::{Declaration, Registry};

use super::cluster::{Policy, Turn};
use crate::cli::{BindTo, MapBy, PlacementOptions, RankBy};
use crate::cpu_list::{CpuList, Unit};
use crate::hosts::Mention;
use crate::params;
use crate::placement::rank_file;
use crate::protocol::{Binding, Numbering, Order, Rule};

pub struct Mapping {
    pub policy: Policy,
    pub binding: Binding,
    /// The host file of `--map-by seq`.
    pub host_file: Option<PathBuf>,
    pub rank_file: Option<PathBuf>,
    core: Unit,
    /// What a host counts to find its slots, and its ranks in a turn of `span`.
    counted: [Unit; 2],
}

impl Mapping {
    pub fn new(options: &PlacementOptions, registry: &mut Registry) -> Result<Self> {
        let map: MapBy =
            or_default(&options.map_by, params::MAPPING, registry)?.unwrap_or_default();
        let bind_to = or_default(&options.bind_to, params::BINDING, registry)?;
        let rank_by = or_default(&options.rank_by, params::RANKING, registry)?;
        let core = match options.use_hwthread_cpus || map.hardware_threads {
            true => Unit::Thread,
            false => Unit::Core,
        };
        let within = options.cpu_set.clone().or(map.cpus);
        let within = within.map(|it| it.counting(core));
        let cores_per_rank = map.cores_per_rank.or(options.cpus_per_rank);
        let (per_host, per_unit, spread) = match map.per_resource {
            Some((ranks, Some(unit))) => (None, Some((ranks, unit)), Some((unit, 1))),
            other => (other.map(|(ranks, _)| ranks), None, map.spread),
        };
        let units = |unit, width: Option<u32>| {
            let width = width.or(cores_per_rank).unwrap_or(1);
            let packed = map.packed.filter(|_| width == 1);
            Rule::Units {
                unit,
                width,
                spread: spread.or(packed.map(|unit| (unit, 1))),
                run: per_unit.map_or(1, |(ranks, _)| ranks),
            }
        };
        let ordered = || {
            let list = within.clone().map(Rule::InTurn);
            list.context("\"ordered\" needs a list of cores; give one with --cpu-set")
        };
        let rule = match (bind_to, cores_per_rank, spread) {
            (Some(BindTo::Explicit(rule)), ..) => rule,
            (Some(BindTo::Ordered), ..) => ordered()?,
            (_, None, _) if map.ordered => ordered()?,
            (Some(BindTo::Units(unit, width)), ..) => units(unit, width),
            (None, None, Some((unit, width))) => units(unit, Some(width)),
            (None, Some(_), _) => units(core, None),
            (None, None, None) => Rule::Shares(core),
        };

        let (sequence_file, rank_file) = match map.by_rank_file {
            true => (None, map.file),
            false => (map.file, None),
        };
        let rank_file = options.rankfile.clone().or(rank_file);
        ensure!(
            rank_file.is_some() || !map.by_rank_file,
            "--map-by rankfile names no file; write rankfile:file=FILE"
        );
        let spanned = match rank_by {
            Some(RankBy::Span(Some(unit))) => unit,
            _ => spread.map_or(core, |(unit, _)| unit),
        };
        let (ranking, numbering) = match rank_by.filter(|_| rank_file.is_none()) {
            None => (None, Numbering::AsMapped),
            Some(RankBy::Slot) => (Some(Turn::All), Numbering::AsMapped),
            Some(RankBy::Node) => (Some(Turn::One), Numbering::AsMapped),
            Some(RankBy::Fill) => (Some(Turn::All), Numbering::Fill),
            Some(RankBy::Across(unit)) => (Some(Turn::All), Numbering::Across(unit)),
            Some(RankBy::Span(_)) => (Some(Turn::Units), Numbering::Across(spanned)),
        };
        Ok(Self {
            policy: Policy {
                mapping: match (map.round_robin, map.span && per_unit.is_none()) {
                    (true, _) => Turn::One,
                    (false, true) => Turn::Units,
                    (false, false) => Turn::All,
                },
                sequential: map.sequential || rank_file.is_some(),
                per_host: options.npernode.or(per_host),
                per_unit: per_unit.map(|(ranks, _)| ranks),
                cores_per_rank,
                has_cpu_set: within.is_some(),
                no_local: options.nolocal || map.no_local,
                no_oversubscribe: options.nooversubscribe || map.no_oversubscribe,
                ranking,
            },
            binding: Binding {
                rule,
                within,
                numbering,
            },
            host_file: sequence_file,
            rank_file,
            core,
            counted: [per_unit.map_or(core, |(_, unit)| unit), spanned],
        })
    }

    /// What every host must answer before ranks can be placed.
    pub fn count_order(&self) -> Order {
        Order::Count {
            units: self.counted,
            within: self.binding.within.clone(),
        }
    }

    /// Takes the binding from the rank file, if there is one, and returns each rank's host.
    pub fn read_rank_file(
        &mut self,
        known: &[&str],
        registry: &mut Registry,
    ) -> Result<Option<Vec<Mention>>> {
        let Some(path) = &self.rank_file else {
            return Ok(None);
        };
        let is_physical = registry.register(params::PHYSICAL)? == mca_params::Value::Bool(true);
        let context = || format!("rank file {}", path.display());
        let places =
            rank_file::parse(&mca_params::read_text(path)?, known).with_context(context)?;
        let (hosts, lists): (Vec<_>, Vec<_>) = places.into_iter().unzip();
        let interpret = |list: CpuList| match list.counting(self.core) {
            list if is_physical => list.into_physical().map_err(|cause| anyhow!(cause)),
            list => Ok(list),
        };
        let lists = lists
            .into_iter()
            .map(|list| list.map(interpret).transpose());
        self.binding.rule = Rule::ByRank(lists.collect::<Result<_>>().with_context(context)?);
        Ok(Some(hosts.into_iter().map(Into::into).collect()))
    }
}

/// Open MPI has more policies, and a site's file that names one must not stop every job.
fn or_default<T: Clone + FromStr<Err: Display>>(
    given: &Option<T>,
    parameter: Declaration,
    registry: &mut Registry,
) -> Result<Option<T>> {
    if given.is_some() {
        return Ok(given.clone());
    }
    let text = registry.register(parameter)?.to_string();
    let parsed = (!text.is_empty()).then(|| text.parse::<T>()).transpose();
    parsed.or_else(|cause| {
        let error = registry.invalid(parameter.name, cause.to_string());
        ensure!(!registry.is_strict(), error);
        eprintln!("mpirun: warning: ignoring {error}");
        Ok(None)
    })
}
