//! Works out how each of a host's ranks in one world is to start: its CPUs and its variables.
//! The node makes a [`HostPlan`] for the world, and takes from it a plan for each process.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result};
use trunkline_bootstrap::{ADDRESS_VARIABLE, SOCKET_VARIABLE, host_name, stacks};

use super::process::Plan;
use super::{binding, topology};
use crate::protocol::{RankId, Share, World};

/// Tells ranks how many CPUs they share, which their own masks no longer show.
const LOCAL_CPUS: &str = "TRUNKLINE_LOCAL_CPUS";

pub struct HostPlan<'a> {
    world: &'a World,
    /// By local rank.
    masks: Vec<Option<topology::Cpus>>,
    /// Those that all of the ranks get.
    variables: Vec<(&'static str, OsString)>,
}

impl<'a> HostPlan<'a> {
    pub fn new(
        world: &'a World,
        Share { ranks, settings }: &Share,
        pmi_address: Option<OsString>,
        stacks_address: &OsString,
    ) -> Result<Self> {
        let mut binding = world.binding.clone();
        binding.rule = settings.rule.clone().unwrap_or(binding.rule);
        let masks = binding::assign(&binding, ranks)?;
        let shared_cpus = match masks.contains(&None) {
            false => BTreeSet::from_iter(masks.iter().flatten().flatten()).len(),
            true => topology::allowed().len(),
        };
        let mut variables = Vec::from_iter(pmi_address.map(|it| (ADDRESS_VARIABLE, it)));
        variables.push((stacks::ADDRESS_VARIABLE, stacks_address.clone()));
        if let Some(name) = &settings.interface {
            variables.extend(interface_variables(name)?);
        }
        // An enclosing job's figure is not the caller's choice.
        if env::var_os(LOCAL_CPUS).is_none() || env::var_os(SOCKET_VARIABLE).is_some() {
            variables.push((LOCAL_CPUS, shared_cpus.to_string().into()));
        }
        Ok(Self {
            world,
            masks,
            variables,
        })
    }

    pub fn process(&self, rank: u32, local_rank: usize) -> Plan<'_> {
        let (size, local_size) = (self.world.size as usize, self.masks.len());
        // Programs and scripts look in these for their place in the job.
        let place = [
            ("PMI_RANK", rank as usize),
            ("PMI_SIZE", size),
            ("MPI_LOCALRANKID", local_rank),
            ("MPI_LOCALNRANKS", local_size),
            ("OMPI_COMM_WORLD_RANK", rank as usize),
            ("OMPI_COMM_WORLD_SIZE", size),
            ("OMPI_COMM_WORLD_LOCAL_RANK", local_rank),
            ("OMPI_COMM_WORLD_LOCAL_SIZE", local_size),
            ("OMPI_COMM_WORLD_NODE_RANK", local_rank),
            ("OMPI_UNIVERSE_SIZE", self.world.universe_size as usize),
        ];
        let place = place.map(|(name, number)| (name, number.to_string().into()));
        Plan {
            variables: [&place[..], &self.variables].concat(),
            cpus: self.masks[local_rank].as_deref(),
            input: self.world.input.filter(|input| input.rank == rank),
            terminal: self.world.terminal,
        }
    }
}

/// Confines TCP traffic to the addresses of `name`, as this host resolves it.
fn interface_variables(name: &str) -> Result<[(&'static str, OsString); 2]> {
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

pub fn describe_binding(id: RankId, cpus: Option<&[usize]>) -> String {
    let host = host_name();
    match cpus.map(topology::format) {
        Some(cpus) => format!("rank {id} on {host} is bound to CPUs {cpus}"),
        None => format!("rank {id} on {host} is not bound"),
    }
}
