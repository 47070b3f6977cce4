//! Starting this host's share of a world.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::Context;
use trunkline_bootstrap::{ADDRESS_VARIABLE, SOCKET_VARIABLE, host_name};

use super::foreign::Suspect;
use super::output::Holding;
use super::process::{Plan, Recipe};
use super::{Local, Rank, binding, input, pmi, topology};
use crate::protocol::{Failure, RankId, Report, Stream, World};

/// Tells ranks how many CPUs they share, which their own masks no longer show.
const LOCAL_CPUS: &str = "TRUNKLINE_LOCAL_CPUS";

impl Local {
    pub(super) fn start(&mut self, world: World) {
        let ranks: Vec<u32> = (0..)
            .zip(&world.hosts)
            .filter(|(_, host)| **host == self.host)
            .map(|(rank, _)| rank)
            .collect();
        if ranks.is_empty() {
            return;
        }
        let failure = self
            .start_ranks(&world, &ranks)
            .err()
            .map(|failure| Failure {
                message: format!("on {}: {}", host_name(), failure.message),
                ..failure
            });
        self.reports.push(Report::Started {
            world: world.id,
            failure,
        });
        self.worlds
            .insert(world.id, pmi::LocalWorld::new(world, ranks));
    }

    fn start_ranks(&mut self, world: &World, ranks: &[u32]) -> Result<(), Failure> {
        self.spawner.check_room(self.ranks.len() + ranks.len())?;
        let settings = world
            .host_settings
            .get(&self.host)
            .cloned()
            .unwrap_or_default();
        let mut binding = world.binding.clone();
        binding.rule = settings.rule.unwrap_or(binding.rule);
        let masks = binding::assign(&binding, ranks)?;
        let shared_cpus = match masks.contains(&None) {
            false => masks
                .iter()
                .flatten()
                .flatten()
                .collect::<BTreeSet<_>>()
                .len(),
            true => topology::allowed().len(),
        };
        let interface = settings.interface.as_deref().map(interface_variables);
        let interface = interface.transpose()?;
        let mut recipe = None;
        for (local_rank, &rank) in ranks.iter().enumerate() {
            let id = RankId {
                world: world.id,
                rank,
            };
            let appnum = pmi::appnum(world, rank);
            let is_first = recipe.as_ref().is_none_or(|(known, _)| *known != appnum);
            let recipe = match &mut recipe {
                Some((known, recipe)) if *known == appnum => recipe,
                stale => {
                    &mut stale
                        .insert((
                            appnum,
                            Recipe::new(&world.programs[appnum], self.host, world.redirect)?,
                        ))
                        .1
                }
            };
            let cpus = masks[local_rank].as_deref();
            if world.report_bindings {
                self.reports.push(Report::Note(describe_binding(id, cpus)));
            }
            let mut variables = place_variables(world, rank, local_rank, ranks.len());
            variables.extend(interface.iter().flatten().cloned());
            // An enclosing job's figure is not the caller's choice.
            if env::var_os(LOCAL_CPUS).is_none() || env::var_os(SOCKET_VARIABLE).is_some() {
                variables.push((LOCAL_CPUS, shared_cpus.to_string().into()));
            }
            variables.extend(
                self.listener
                    .iter()
                    .map(|it| (ADDRESS_VARIABLE, it.address())),
            );
            let input = world.input.filter(|input| input.rank == rank);
            let plan = Plan {
                variables,
                cpus,
                input,
                terminal: world.terminal,
            };
            let process = self.spawner.spawn(recipe, plan)?;

            if is_first {
                let pid = process.pid.as_raw();
                (self.suspects).push(Suspect::new(id, pid, &recipe.executable, world.redirect));
            }
            self.by_pid.insert(process.pid, id);
            let pmi = pmi::Connection::new(process.pmi, id, &self.requests)
                .context("cannot watch a rank")?;
            self.ranks.insert(
                id,
                Rank {
                    pid: process.pid,
                    pmi,
                    overseen: Default::default(),
                    lifeline: process.lifeline,
                },
            );
            let holding = Holding {
                is_alone: world.hosts.len() == 1,
                prompts: input.is_some_and(|input| input.prompted),
            };
            for (stream, fd) in [
                (Stream::Stdout, process.stdout),
                (Stream::Stderr, process.stderr),
            ] {
                self.outputs
                    .add(id, stream, fd, holding)
                    .context("cannot watch a rank")?;
            }
            if let Some(stdin) = process.stdin {
                let feeder = input::Feeder::new(stdin, self.mailbox.clone());
                self.input = Some(feeder.context("cannot pass on standard input")?);
            }
        }
        Ok(())
    }
}

/// The variables in which programs and scripts look for their place in the job.
fn place_variables(
    world: &World,
    rank: u32,
    local_rank: usize,
    local_size: usize,
) -> Vec<(&'static str, OsString)> {
    let (rank, size) = (rank as usize, world.hosts.len());
    let numbers = [
        ("PMI_RANK", rank),
        ("PMI_SIZE", size),
        ("MPI_LOCALRANKID", local_rank),
        ("MPI_LOCALNRANKS", local_size),
        ("OMPI_COMM_WORLD_RANK", rank),
        ("OMPI_COMM_WORLD_SIZE", size),
        ("OMPI_COMM_WORLD_LOCAL_RANK", local_rank),
        ("OMPI_COMM_WORLD_LOCAL_SIZE", local_size),
        ("OMPI_COMM_WORLD_NODE_RANK", local_rank),
        ("OMPI_UNIVERSE_SIZE", world.universe_size as usize),
    ];
    numbers
        .map(|(name, number)| (name, number.to_string().into()))
        .into()
}

/// Confines TCP traffic to the addresses of `name`, as this host resolves it.
fn interface_variables(name: &str) -> anyhow::Result<[(&'static str, OsString); 2]> {
    let addresses = (name, 0).to_socket_addrs().with_context(|| {
        format!("ifhn={name} in the host file has no address; write a name or address of this host")
    })?;
    let subnet = |it: SocketAddr| format!("{}/{}", it.ip(), if it.is_ipv4() { 32 } else { 128 });
    let subnets: Vec<_> = addresses.map(subnet).collect();
    Ok([
        ("TRUNKLINE_MCA_btl_tcp_if_include", subnets.join(",").into()),
        ("TRUNKLINE_MCA_btl_tcp_if_exclude", OsString::new()),
    ])
}

fn describe_binding(id: RankId, cpus: Option<&[usize]>) -> String {
    match cpus {
        Some(cpus) => format!(
            "rank {id} on {} is bound to CPUs {}",
            host_name(),
            topology::format(cpus)
        ),
        None => format!("rank {id} on {} is not bound", host_name()),
    }
}
