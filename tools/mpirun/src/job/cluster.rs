//! Keeps the job's hosts and how full they are. The plan makes a pool from each program's hosts,
//! and then places the program's ranks in it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;
use std::rc::Rc;

use anyhow::{Result, ensure};
use trunkline_bootstrap::host_name;

use crate::hosts::{MAX_HOSTS, Mention};
use crate::placement::{self, Room};
use crate::protocol::{HostId, HostSettings, ROOT, RemoteHost};
use crate::remote::contact::own_addresses;

/// The hosts that one program may use, in order.
pub struct Pool {
    offers: Vec<Offer>,
    /// The host of each mention.
    sequence: Vec<HostId>,
}

struct Offer {
    host: HostId,
    /// `None` for one per core.
    slots: Option<u32>,
    limit: Option<u32>,
}

/// How ranks are dealt to the hosts of a pool.
#[derive(Clone, Copy, Default)]
pub struct Policy {
    pub mapping: Turn,
    /// One rank for each mention of a host, whatever its slots.
    pub sequential: bool,
    /// Overrides every host's slots.
    pub per_host: Option<u32>,
    /// Overrides every host's slots with this many for each unit that it counted.
    pub per_unit: Option<u32>,
    pub cores_per_rank: Option<u32>,
    /// Ranks are confined to some of each host's cores.
    pub has_cpu_set: bool,
    pub no_local: bool,
    pub no_oversubscribe: bool,
    /// Renumbers the ranks once they are placed.
    pub ranking: Option<Turn>,
}

/// How many consecutive ranks a host gets before the next does.
#[derive(Clone, Copy, Default)]
pub enum Turn {
    #[default]
    All,
    One,
    /// The second of the host's counts.
    Units,
}

pub struct Cluster {
    names: Vec<String>,
    ids: HashMap<String, HostId>,
    /// The cores (or other units) of the hosts that have reported.
    counts: HashMap<HostId, [u32; 2]>,
    load: Vec<u32>,
    /// The hosts that have died while the job went on.
    lost: HashSet<HostId>,
    pub settings: BTreeMap<HostId, HostSettings>,
}

impl Cluster {
    pub fn new() -> Self {
        Self {
            names: vec![host_name()],
            ids: HashMap::new(),
            counts: HashMap::new(),
            load: vec![0],
            lost: HashSet::new(),
            settings: BTreeMap::new(),
        }
    }

    /// Makes a pool of `mentions`. New hosts are accepted only until the daemons have started.
    pub fn pool(&mut self, mentions: &[Mention]) -> Result<Rc<Pool>> {
        let mut offers: Vec<Offer> = Vec::new();
        let (mut positions, mut sequence) = (HashMap::new(), Vec::new());
        let own_addresses = std::cell::LazyCell::new(own_addresses);
        for Mention { entry, settings } in mentions {
            let is_own =
                |address: IpAddr| address.is_loopback() || own_addresses.contains(&address);
            let host = match entry.name.parse() {
                Ok(address) if is_own(address) => ROOT,
                Err(_) if self.is_own_name(&entry.name) => ROOT,
                _ => self.remote_id(&entry.name)?,
            };
            if *settings != HostSettings::default() {
                self.settings.insert(host, settings.clone());
            }
            sequence.extend((entry.slots != Some(0)).then_some(host));
            let position = *positions.entry(host).or_insert(offers.len());
            match offers.get_mut(position) {
                Some(offer) => {
                    let [old, more] = [offer.slots, entry.slots].map(|it| it.unwrap_or(1));
                    offer.slots = Some(old.saturating_add(more));
                    let limits = offer.limit.zip(entry.max_slots);
                    offer.limit = limits.map(|(old, more)| old.saturating_add(more));
                }
                None => offers.push(Offer {
                    host,
                    slots: entry.slots,
                    limit: entry.max_slots,
                }),
            }
        }
        Ok(Rc::new(Pool { offers, sequence }))
    }

    fn is_own_name(&self, name: &str) -> bool {
        let [name, own] = [name, self.name(ROOT)].map(str::to_ascii_lowercase);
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

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn remote_hosts(&self) -> Vec<RemoteHost> {
        let hosts = (0..).zip(self.names.iter().cloned()).skip(1);
        hosts.map(|(id, name)| RemoteHost { id, name }).collect()
    }

    /// Records a host's cores, and returns whether all hosts have now reported.
    pub fn on_counted(&mut self, host: HostId, counts: [u32; 2]) -> bool {
        self.counts.insert(host, counts);
        self.counts.len() == self.names.len()
    }

    pub fn rooms(&self, pool: &Pool, policy: Policy) -> Vec<Room> {
        let room = |offer: &Offer| {
            let [units, _] = self.counts[&offer.host];
            let forced = policy
                .per_host
                .or(policy.per_unit.map(|ranks| ranks.saturating_mul(units)));
            let natural = (units / policy.cores_per_rank.unwrap_or(1)).max(1);
            let slots = forced.filter(|_| offer.slots != Some(0)).or(offer.slots);
            let slots = slots.unwrap_or(natural);
            // Counted units other than cores do not tell how many slots there are.
            let usual = policy.per_unit.map_or(natural, |_| slots);
            let real = offer.slots.unwrap_or(usual).min(slots);
            Room {
                host: offer.host,
                slots,
                limit: policy.no_oversubscribe.then_some(real).or(offer.limit),
            }
        };
        let offers = pool
            .offers
            .iter()
            .filter(|it| !(policy.no_local && it.host == ROOT || self.lost.contains(&it.host)));
        offers.map(room).collect()
    }

    /// Places `count` ranks, or as many as fit. Earlier programs have put `placed` in this pool.
    pub fn place(
        &mut self,
        pool: &Pool,
        placed: usize,
        count: Option<u32>,
        policy: Policy,
    ) -> Result<Vec<HostId>> {
        let (rooms, mut load) = (self.rooms(pool, policy), self.load.clone());
        ensure!(
            !pool.offers.iter().all(|it| self.lost.contains(&it.host)),
            "every host that may be used has been lost; name another with the hint host"
        );
        ensure!(
            !rooms.is_empty(),
            "--nolocal leaves no host; name others with -H"
        );
        if policy.no_oversubscribe {
            let free = |it: &Room| it.limit.unwrap_or(0).saturating_sub(load[it.host as usize]);
            let free: u64 = rooms.iter().map(|room| u64::from(free(room))).sum();
            let slots = rooms.iter().map(|room| u64::from(room.slots)).sum();
            let count = count.map_or(slots, u64::from);
            ensure!(
                count <= free,
                "{count} ranks do not fit in {free} free slots; add hosts, or leave out --nooversubscribe"
            );
        }
        let mut hosts = if policy.sequential {
            let mut sequence = pool.sequence.clone();
            sequence.retain(|&host| !(policy.no_local && host == ROOT));
            let count = count.map_or(sequence.len().saturating_sub(placed), |it| it as usize);
            ensure!(
                count > 0 && !sequence.is_empty(),
                "no line of hosts is left for a program; give it -n"
            );
            let hosts = Vec::from_iter(sequence.into_iter().cycle().skip(placed).take(count));
            hosts.iter().for_each(|&host| load[host as usize] += 1);
            hosts
        } else {
            let turn = |host| self.ranks_in(policy.mapping, host);
            let uncrowded = self.uncrowded(&rooms, count, policy);
            placement::place(uncrowded.as_ref().unwrap_or(&rooms), count, turn, &mut load)?
        };
        if let Some(turn) = policy.ranking {
            placement::renumber(&mut hosts, &rooms, |host| self.ranks_in(turn, host));
        }
        self.load = load;
        Ok(hosts)
    }

    /// With `PE=` or `--cpu-set`, a host may have more slots than cores for their ranks. If `count`
    /// ranks fit without sharing cores, these are the rooms in which they do.
    fn uncrowded(&self, rooms: &[Room], count: Option<u32>, policy: Policy) -> Option<Vec<Room>> {
        let is_forced = policy.per_host.or(policy.per_unit).is_some();
        let width = policy.cores_per_rank.or(policy.has_cpu_set.then_some(1));
        let width = width.filter(|_| !is_forced)?;
        let shrink = |room: &Room| Room {
            slots: room.slots.min(self.counts[&room.host][0] / width),
            ..*room
        };
        let rooms: Vec<_> = rooms.iter().map(shrink).collect();
        let free = |room: &Room| room.slots.saturating_sub(self.load[room.host as usize]);
        let free: u64 = rooms.iter().map(|room| u64::from(free(room))).sum();
        (u64::from(count?) <= free).then_some(rooms)
    }

    fn ranks_in(&self, turn: Turn, host: HostId) -> u32 {
        match turn {
            Turn::All => u32::MAX,
            Turn::One => 1,
            Turn::Units => self.counts[&host][1],
        }
    }

    /// Takes a host out of use. Returns whether that is news.
    pub fn lose(&mut self, host: HostId) -> bool {
        self.lost.insert(host)
    }

    /// Frees the slots of ranks that have ended.
    pub fn vacate(&mut self, hosts: &[HostId]) {
        hosts.iter().for_each(|&host| self.load[host as usize] -= 1);
    }
}
