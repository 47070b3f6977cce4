//! Turns the command line and the parameters into worlds that hosts can start. The job makes one
//! [`Plan`], and asks it for the first world once every host has counted its cores.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::env;
use std::io::{IsTerminal, stdin};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use mca_params::{Launch, Registry, Value};
use trunkline_bootstrap::wire::Message;
use trunkline_bootstrap::{Identity, Spawn, traffic};

use super::cluster::{Cluster, Policy, Pool};
use super::{Mapping, agents, environment, foreign, host_sources, input};
use crate::cli::values::{self, FaultTolerance, Launcher};
use crate::cli::{self, CommandLine, Display, Options};
use crate::hosts;
use crate::params::{self, at_least};
use crate::protocol::{
    Binding, HostId, Input, MAX_RANKS, Program, ROOT, RemoteSettings, Rule, Share, Variables, World,
};
use crate::redirect::Redirect;
use crate::{local, placement, scheduler, terminal};

/// A program, and the hosts that it may use.
type Pooled = (cli::Program, Rc<Pool>);

/// The values of [`params::ON_DEADLOCK`].
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum OnDeadlock {
    #[default]
    End,
    Report,
    Ignore,
}

/// A world, and where its ranks go.
pub struct PlacedWorld {
    pub world: World,
    /// Each rank's host.
    pub hosts: Vec<HostId>,
    pub shares: BTreeMap<HostId, Share>,
}

pub struct Plan {
    pub options: Options,
    pub cluster: Cluster,
    /// `None` if the job stays on this host.
    pub remote: Option<RemoteSettings>,
    pub timeout: Option<Duration>,
    pub kill_delay: Duration,
    pub on_deadlock: OnDeadlock,
    /// The files of `--report`, or else of the parameter.
    pub reports: Vec<std::path::PathBuf>,
    pub survives_deaths: bool,
    /// The launcher's parameters that differ from their defaults.
    pub changed: Vec<traffic::Parameter>,
    pub mapping: Mapping,
    programs: Vec<Pooled>,
    variables: Variables,
    redirect: Redirect,
    broadcast_limit: u64,
}

impl Plan {
    pub fn new(CommandLine { options, programs }: CommandLine) -> Result<Self> {
        let launch = launch(&options)?;
        let mut registry = launch.registry(local::prefix().as_deref())?;
        let mut mapping = Mapping::new(&options.placement, &mut registry)?;
        let mut cluster = Cluster::new();
        let allocation = scheduler::allocation()?;
        let pooled = pool(
            programs,
            allocation.as_ref(),
            &mut mapping,
            &mut cluster,
            &mut registry,
        )?;

        let others = cluster.remote_hosts();
        let scheduler = allocation.filter(|allocation| {
            let names = allocation.hosts.iter().flatten().map(|entry| &entry.name);
            let names: HashSet<_> = names.collect();
            allocation.launcher == Launcher::Slurm
                || others.iter().all(|it| names.contains(&it.name))
        });
        let scheduler = scheduler.map(|allocation| allocation.launcher);
        let survives_deaths = registry.register(params::FAULT_TOLERANCE)? == Value::Bool(true);
        let settings = || agents::settings(&options, scheduler, survives_deaths, &mut registry);
        let remote = (!others.is_empty()).then(settings).transpose()?;
        let agent = remote.as_ref().map(|remote| &remote.agent);
        let variables = environment::shared(&options, &launch, agent, &mut registry)?;
        let own = pooled
            .iter()
            .flat_map(|(it, _)| environment::pairs(&it.env));
        foreign::tell_of_ignored(&registry, variables.iter().cloned().chain(own));
        Ok(Self {
            remote,
            timeout: timeout(&options)?,
            kill_delay: Duration::from_secs(at_least(0, params::KILL_DELAY, &mut registry)?),
            on_deadlock: on_deadlock(&mut registry)?,
            reports: reports(&options, &mut registry)?,
            survives_deaths,
            redirect: Redirect::new(&mut registry)?,
            broadcast_limit: at_least(0, params::BROADCAST_LIMIT, &mut registry)?,
            changed: traffic::Parameter::changed(&registry).collect(),
            variables,
            programs: pooled,
            mapping,
            cluster,
            options,
        })
    }

    /// Each program of the command line, with its arguments.
    pub fn commands(&self) -> impl Iterator<Item = &[std::ffi::OsString]> {
        self.programs
            .iter()
            .map(|(program, _)| &program.command[..])
    }

    /// What `--display allocation` shows. Every host must have been counted.
    pub fn describe_allocation(&self) -> Vec<String> {
        let is_wanted = self
            .options
            .placement
            .display
            .contains(&Display::Allocation);
        let pools = self.programs.iter().filter(|_| is_wanted);
        let rooms = pools.flat_map(|(_, pool)| self.cluster.rooms(pool, self.mapping.policy));
        let mut seen = HashSet::new();
        (rooms.filter(|room| seen.insert(room.host)))
            .map(|it| format!("host {} has slots={}", self.cluster.name(it.host), it.slots))
            .collect()
    }

    /// The world of the command line. Every host must have been counted.
    pub fn first_world(&mut self) -> Result<PlacedWorld> {
        let mut placed = self.world(&self.programs.clone(), self.mapping.policy)?;
        let (world, size) = (&mut placed.world, placed.hosts.len());
        world.binding = self.mapping.binding.clone();
        if let (Rule::ByRank(lists), Some(path)) = (&world.binding.rule, &self.mapping.rank_file) {
            let (path, listed) = (path.display(), lists.len());
            ensure!(
                size <= listed,
                "rank file {path} has no line for rank {listed}, and the job has {size} ranks; add lines"
            );
            for Share { ranks, settings } in placed.shares.values_mut() {
                let own = ranks.iter().map(|&rank| lists[rank as usize].clone());
                (settings.rule).get_or_insert_with(|| Rule::ByRank(own.collect()));
            }
            world.binding.rule = Rule::None;
        }
        if let Some(rank) = self.options.io.stdin {
            let host = placed.hosts.get(rank as usize);
            let host =
                *host.with_context(|| format!("--stdin {rank}: the job has only {size} ranks"))?;
            // Ranks are in the background, where they cannot read a terminal.
            world.input = Some(Input {
                rank,
                inherited: host == ROOT && !stdin().is_terminal(),
                prompted: input::is_prompted(),
            });
        }
        Ok(placed)
    }

    pub fn spawned_world(&mut self, request: &Message) -> Result<PlacedWorld> {
        let mut pooled = Vec::new();
        for spawn in Spawn::decode(request).context("the request to spawn is malformed")? {
            let variables = spawn.variables.into_iter();
            let program = cli::Program {
                count: Some(spawn.count),
                host: spawn.hosts.into_iter().collect(),
                hostfile: None,
                wdir: spawn.directory,
                path: spawn.search_path,
                env: variables.flat_map(|(name, value)| [name, value]).collect(),
                command: spawn.command,
            };
            let pool = match host_sources::named(&program, None)? {
                Some(entries) => self.cluster.pool(&entries)?,
                None => self.programs[0].1.clone(),
            };
            pooled.push((program, pool));
        }
        let mut policy = self.mapping.policy;
        policy.sequential = false;
        let mut placed = self.world(&pooled, policy)?;
        placed.world.binding.within = self.mapping.binding.within.clone();
        placed.world.parent = Some(request.text("parent"));
        (placed.shares.values_mut()).for_each(|share| share.settings.rule = None);
        Ok(placed)
    }

    fn world(&mut self, programs: &[Pooled], policy: Policy) -> Result<PlacedWorld> {
        let rooms = self.cluster.rooms(&self.programs[0].1, policy);
        let mut world = World {
            id: 0,
            identity: Identity::random()?.to_string(),
            programs: Vec::new(),
            size: 0,
            process_mapping: None,
            broadcast_limit: self.broadcast_limit,
            universe_size: rooms
                .iter()
                .fold(0, |sum, room| room.slots.saturating_add(sum)),
            binding: Binding::default(),
            report_bindings: self.options.placement.report_bindings
                || self.options.placement.display.contains(&Display::Map),
            input: None,
            terminal: terminal::own_size(),
            parent: None,
            counted: !self.reports.is_empty(),
            survives_deaths: self.survives_deaths,
            redirect: self.redirect,
        };
        let here = working_directory();
        let (mut placed, mut all_hosts) = (HashMap::<_, usize>::new(), Vec::new());
        for (program, pool) in programs {
            let placed = placed.entry(Rc::as_ptr(pool)).or_default();
            let hosts = self.cluster.place(pool, *placed, program.count, policy);
            let hosts = hosts.inspect_err(|_| self.cluster.vacate(&all_hosts))?;
            *placed += hosts.len();
            let (wdir, own) = (program.wdir.as_ref(), environment::pairs(&program.env));
            world.programs.push(Program {
                command: program.command.clone(),
                count: hosts.len() as u32,
                directory: wdir.map_or(here.clone(), |wdir| here.join(wdir)).into(),
                directory_required: wdir.is_some(),
                search_path: program.path.clone(),
                variables: self.variables.iter().cloned().chain(own).collect(),
            });
            all_hosts.extend(hosts);
            ensure!(
                all_hosts.len() <= MAX_RANKS as usize,
                "a world has at most {MAX_RANKS} ranks"
            );
        }
        world.size = all_hosts.len() as u32;
        world.process_mapping = placement::process_mapping(&all_hosts);
        let given = self.options.placement.usize.flatten();
        world.universe_size = given.unwrap_or(world.universe_size).max(world.size);
        Ok(PlacedWorld {
            world,
            shares: self.shares(&all_hosts),
            hosts: all_hosts,
        })
    }

    fn shares(&self, hosts: &[HostId]) -> BTreeMap<HostId, Share> {
        let mut shares = BTreeMap::<_, Share>::new();
        for (rank, &host) in (0..).zip(hosts) {
            shares.entry(host).or_default().ranks.push(rank);
        }
        for (host, share) in &mut shares {
            share.settings = self.cluster.settings.get(host).cloned().unwrap_or_default();
        }
        shares
    }
}

/// Gathers the parameters, with those that options stand for.
fn launch(options: &Options) -> Result<Launch> {
    let given = options
        .mca
        .chunks_exact(2)
        .map(|pair| (&*pair[0], &*pair[1]));
    let explain = options.explain.then_some(("bml_base_explain", "1"));
    let agent = (options.remote.launcher_exec.as_deref()).map(|agent| (params::AGENT.name, agent));
    let redirect = (options.no_redirect).then_some((params::REDIRECT.name, "false"));
    let is_choice = |word: &str| word.contains("btl_tcp_if_");
    let is_chosen = options.mca.iter().any(|word| is_choice(word))
        || env::vars_os().any(|(name, _)| is_choice(&name.to_string_lossy()));
    let usual = foreign::variable(&["HYDRA_IFACE", "I_MPI_HYDRA_IFACE"]);
    let usual = usual.filter(|_| !is_chosen).map(|(_, name)| name);
    let interface = (options.iface.as_deref().or(usual.as_deref()).into_iter())
        .flat_map(|name| [("btl_tcp_if_include", name), ("btl_tcp_if_exclude", "")]);
    let tolerance = options.with_ft.map(|kind| match kind {
        FaultTolerance::Ulfm => (params::FAULT_TOLERANCE.name, "true"),
        FaultTolerance::No => (params::FAULT_TOLERANCE.name, "false"),
    });
    let implied = [explain, redirect, agent, tolerance].into_iter().flatten();
    let settings = given.chain(implied).chain(interface);
    Ok(Launch::new(settings, &options.tune)?)
}

/// Finds each program's hosts. One that names none shares the first program's.
fn pool(
    programs: Vec<cli::Program>,
    allocation: Option<&scheduler::Allocation>,
    mapping: &mut Mapping,
    cluster: &mut Cluster,
    registry: &mut Registry,
) -> Result<Vec<Pooled>> {
    let named = host_sources::named(&programs[0], allocation)?;
    let (mentions, is_allocation) = match (&mapping.host_file, named) {
        (Some(path), _) => (hosts::read_mentions(path)?, false),
        (None, Some(mentions)) => (mentions, false),
        (None, None) => match host_sources::implied(allocation, registry)? {
            Some(found) => found,
            None => (vec![hosts::parse_host("localhost:*")?.into()], false),
        },
    };
    if mapping.policy.per_unit.is_none() {
        let usual = foreign::ranks_per_host(is_allocation);
        mapping.policy.per_host = mapping.policy.per_host.or(usual);
    }
    let ranks = mapping.read_rank_file(&host_sources::distinct(&mentions), registry)?;
    let first = cluster.pool(ranks.as_ref().unwrap_or(&mentions))?;
    let pooled = programs.into_iter().enumerate().map(|(index, program)| {
        let own = (index > 0 && ranks.is_none()).then(|| host_sources::named(&program, allocation));
        match own.transpose()?.flatten() {
            Some(mentions) => Ok((program, cluster.pool(&mentions)?)),
            None => Ok((program, first.clone())),
        }
    });
    pooled.collect()
}

/// Prefers the name by which the user came here, which other hosts are likelier to share.
fn working_directory() -> PathBuf {
    let real = env::current_dir().unwrap_or_default();
    let leads_here =
        |path: &PathBuf| path.is_absolute() && path.canonicalize().is_ok_and(|path| path == real);
    env::var_os("PWD")
        .map(PathBuf::from)
        .filter(leads_here)
        .unwrap_or(real)
}

fn timeout(options: &Options) -> Result<Option<Duration>> {
    let names = [
        "MPIEXEC_TIMEOUT",
        "I_MPI_JOB_TIMEOUT",
        "I_MPI_MPIEXEC_TIMEOUT",
    ];
    let timeout = match (options.timeout, foreign::variable(&names)) {
        (None, Some((name, text))) if text != "-1" => {
            Some(values::seconds(&text).map_err(|cause| anyhow!("{name}={text}: {cause}"))?)
        }
        (given, _) => given,
    };
    Ok(timeout.filter(|timeout| !timeout.is_zero()))
}

fn reports(options: &Options, registry: &mut Registry) -> Result<Vec<std::path::PathBuf>> {
    let wanted = trunkline_bootstrap::report_folder::wanted(registry)?;
    Ok(match options.report.is_empty() {
        true => wanted.into_iter().map(Into::into).collect(),
        false => options.report.clone(),
    })
}

fn on_deadlock(registry: &mut Registry) -> Result<OnDeadlock> {
    let text = registry.register(params::ON_DEADLOCK)?.to_string();
    let invalid = |_| registry.invalid(params::ON_DEADLOCK.name, "choose from end, report, ignore");
    Ok(OnDeadlock::from_str(&text, false).map_err(invalid)?)
}
