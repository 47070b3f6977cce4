//! The hosts of the job, and how full they are.

use std::collections::HashMap;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use trunkline_bootstrap::host_name;

use crate::cli::Program;
use crate::hosts::{self, Entry, MAX_HOSTS};
use crate::placement::{self, Room};
use crate::protocol::{HostId, ROOT, RemoteHost};
use crate::remote;

/// The hosts that one program may use, in order.
#[derive(Clone, Default)]
pub struct Pool(Vec<Offer>);

#[derive(Clone)]
struct Offer {
    host: HostId,
    /// `None` for one per core.
    slots: Option<u32>,
    limit: Option<u32>,
}

/// How ranks are dealt to the hosts of a pool.
#[derive(Clone, Copy, Default)]
pub struct Policy {
    pub round_robin: bool,
    /// Overrides every host's slots.
    pub per_host: Option<u32>,
    /// Overrides every host's slots with this many for each unit that it counted.
    pub per_unit: Option<u32>,
    pub cores_per_rank: Option<u32>,
}

pub struct Cluster {
    names: Vec<String>,
    ids: HashMap<String, HostId>,
    /// The cores (or other units) of the hosts that have reported.
    counts: HashMap<HostId, u32>,
    load: Vec<u32>,
}

/// The hosts that a program's options name. Given both, the list chooses among the file's hosts.
pub fn named_hosts(program: &Program) -> Result<Option<Vec<Entry>>> {
    let file = program
        .hostfile
        .as_deref()
        .map(hosts::read_file)
        .transpose()?;
    if program.host.is_empty() {
        return Ok(file);
    }
    let text = program.host.join(",");
    let list = hosts::parse_list(&text).with_context(|| format!("host list \"{text:.200}\""))?;
    for entry in &list {
        let is_listed = |file: &Vec<Entry>| file.iter().any(|other| other.name == entry.name);
        ensure!(
            file.as_ref().is_none_or(is_listed),
            "host {} is not in the host file",
            entry.name
        );
    }
    Ok(Some(list))
}

impl Cluster {
    pub fn new() -> Self {
        Self {
            names: vec![host_name()],
            ids: HashMap::new(),
            counts: HashMap::new(),
            load: vec![0],
        }
    }

    pub fn this_host() -> Pool {
        Pool(vec![Offer {
            host: ROOT,
            slots: None,
            limit: None,
        }])
    }

    /// Makes a pool of `entries`. New hosts are accepted only until the daemons have started.
    pub fn pool(&mut self, entries: &[Entry]) -> Result<Pool> {
        let mut offers: Vec<Offer> = Vec::new();
        let mut positions = HashMap::new();
        let own_addresses = std::cell::LazyCell::new(remote::own_addresses);
        for entry in entries {
            let is_own =
                |address: IpAddr| address.is_loopback() || own_addresses.contains(&address);
            let host = match entry.name.parse() {
                Ok(address) if is_own(address) => ROOT,
                Err(_) if self.is_own_name(&entry.name) => ROOT,
                _ => self.remote_id(&entry.name)?,
            };
            let position = *positions.entry(host).or_insert(offers.len());
            match offers.get_mut(position) {
                Some(offer) => {
                    offer.slots = Some(
                        offer
                            .slots
                            .unwrap_or(1)
                            .saturating_add(entry.slots.unwrap_or(1)),
                    );
                    offer.limit = offer
                        .limit
                        .zip(entry.max_slots)
                        .map(|(a, b)| a.saturating_add(b));
                }
                None => offers.push(Offer {
                    host,
                    slots: entry.slots,
                    limit: entry.max_slots,
                }),
            }
        }
        Ok(Pool(offers))
    }

    fn is_own_name(&self, name: &str) -> bool {
        let (name, own) = (
            name.to_ascii_lowercase(),
            self.name(ROOT).to_ascii_lowercase(),
        );
        let abbreviates = |short: &str, full: &str| full.split('.').next() == Some(short);
        name == own
            || abbreviates("localhost", &name)
            || abbreviates(&name, &own)
            || abbreviates(&own, &name)
            || std::env::var("SLURMD_NODENAME").is_ok_and(|node| node.eq_ignore_ascii_case(&name))
    }

    fn remote_id(&mut self, name: &str) -> Result<HostId> {
        if let Some(&id) = self.ids.get(name) {
            return Ok(id);
        }
        ensure!(
            self.counts.is_empty(),
            "host {name} is not one of those given to mpirun"
        );
        ensure!(
            self.names.len() <= MAX_HOSTS,
            "a job has at most {MAX_HOSTS} hosts"
        );
        let id = self.names.len() as HostId;
        self.ids.insert(name.to_owned(), id);
        self.names.push(name.to_owned());
        self.load.push(0);
        Ok(id)
    }

    pub fn name(&self, host: HostId) -> &str {
        &self.names[host as usize]
    }

    pub fn remote_hosts(&self) -> Vec<RemoteHost> {
        let hosts = (0..).zip(&self.names).skip(1);
        hosts
            .map(|(id, name)| RemoteHost {
                id,
                name: name.clone(),
            })
            .collect()
    }

    /// Records a host's cores, and returns whether all hosts have now reported.
    pub fn on_counted(&mut self, host: HostId, count: u32) -> bool {
        self.counts.insert(host, count);
        self.counts.len() == self.names.len()
    }

    pub fn rooms(&self, pool: &Pool, policy: Policy) -> Vec<Room> {
        let room = |offer: &Offer| {
            let units = self.counts[&offer.host];
            let forced = policy
                .per_host
                .or(policy.per_unit.map(|ranks| ranks.saturating_mul(units)));
            let natural = (units / policy.cores_per_rank.unwrap_or(1)).max(1);
            let slots = forced.filter(|_| offer.slots != Some(0)).or(offer.slots);
            Room {
                host: offer.host,
                slots: slots.unwrap_or(natural),
                limit: offer.limit,
            }
        };
        pool.0.iter().map(room).collect()
    }

    pub fn place(
        &mut self,
        pool: &Pool,
        count: Option<u32>,
        policy: Policy,
    ) -> Result<Vec<HostId>> {
        let mut load = self.load.clone();
        let hosts = placement::place(
            &self.rooms(pool, policy),
            count,
            policy.round_robin,
            &mut load,
        )?;
        self.load = load;
        Ok(hosts)
    }

    /// Frees the slots of ranks that have ended.
    pub fn vacate(&mut self, hosts: &[HostId]) {
        hosts.iter().for_each(|&host| self.load[host as usize] -= 1);
    }
}
