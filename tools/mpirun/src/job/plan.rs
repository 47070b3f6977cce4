//! From the command line and the parameters to worlds that hosts can start.

use std::env;
use std::fmt::Display;
use std::io::{IsTerminal, stdin};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use mca_params::{Declaration, Launch, Registry, Value};
use trunkline_bootstrap::{Identity, ledger};

use super::cluster::{Cluster, Policy, Pool, named_hosts};
use super::{environment, input};
use crate::cli::values::{self, BindTo, Launcher};
use crate::cli::{self, CommandLine, Options};
use crate::placement::MAX_RANKS;
use crate::protocol::{Binding, Input, Program, ROOT, RemoteSettings, Unit, Variables, World};
use crate::redirect::Redirect;
use crate::{local, params, slurm, terminal};

/// The values of [`params::ON_DEADLOCK`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnDeadlock {
    End,
    Report,
    Ignore,
}

pub struct Plan {
    pub options: Options,
    pub cluster: Cluster,
    /// `None` if the job stays on this host.
    pub remote: Option<RemoteSettings>,
    pub timeout: Option<Duration>,
    pub kill_delay: Duration,
    pub on_deadlock: OnDeadlock,
    /// The launcher's parameters that differ from their defaults.
    pub changed: Vec<ledger::Parameter>,
    programs: Vec<(cli::Program, Pool)>,
    variables: Variables,
    redirect: Redirect,
}

impl Plan {
    pub fn new(
        CommandLine {
            mut options,
            programs,
        }: CommandLine,
    ) -> Result<Self> {
        let given = options
            .mca
            .chunks_exact(2)
            .map(|pair| (&*pair[0], &*pair[1]));
        let explain = options.explain.then_some(("bml_base_explain", "1"));
        let agent = options
            .launcher_exec
            .as_deref()
            .map(|agent| (params::AGENT.name, agent));
        let redirect = (options.no_redirect).then_some((params::REDIRECT.name, "false"));
        let launch = Launch::new(
            given.chain(explain).chain(redirect).chain(agent),
            &options.tune,
        )?;
        let mut registry = launch.registry(local::prefix().as_deref())?;
        if options.map_by.is_none() {
            options.map_by = default_policy(params::MAPPING, &mut registry)?;
        }
        if options.bind_to.is_none() {
            options.bind_to = default_policy(params::BINDING, &mut registry)?;
        }

        let allocation = slurm::allocation()?;
        let mut cluster = Cluster::new();
        let mut pooled: Vec<(cli::Program, Pool)> = Vec::new();
        for program in programs {
            let pool = match (named_hosts(&program)?, pooled.first(), &allocation) {
                (Some(entries), ..) => cluster.pool(&entries)?,
                (None, Some((_, first)), _) => first.clone(),
                (None, None, Some(entries)) => cluster.pool(entries)?,
                (None, None, None) => Cluster::this_host(),
            };
            pooled.push((program, pool));
        }
        let usual = if allocation.is_some() {
            Launcher::Slurm
        } else {
            Launcher::Ssh
        };
        let remote = (!cluster.remote_hosts().is_empty())
            .then(|| remote_settings(&options, options.launcher.unwrap_or(usual), &mut registry));
        let remote = remote.transpose()?;
        let mut variables = Variables::new();
        if remote.as_ref().is_some_and(|remote| remote.agent.is_none()) {
            // The daemons do not get these, but scripts expect them on every host.
            variables.extend(slurm::step_variables());
        }
        variables.extend(environment::shared(&options, &launch)?);
        Ok(Self {
            remote,
            timeout: timeout(&options)?,
            kill_delay: Duration::from_secs(at_least(0, params::KILL_DELAY, &mut registry)?),
            on_deadlock: on_deadlock(&mut registry)?,
            redirect: Redirect::new(&mut registry)?,
            changed: ledger::Parameter::changed(&registry).collect(),
            variables,
            programs: pooled,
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

    fn core(&self) -> Unit {
        if self.options.use_hwthread_cpus {
            Unit::Thread
        } else {
            Unit::Core
        }
    }

    /// What a host counts to find its slots.
    pub fn slot_unit(&self) -> Unit {
        let per_resource = self.options.map_by.and_then(|map| map.per_resource);
        per_resource
            .and_then(|(_, unit)| unit)
            .unwrap_or(self.core())
    }

    fn policy(&self) -> Policy {
        let map = self.options.map_by.unwrap_or_default();
        let per = |on_unit| {
            map.per_resource
                .filter(|(_, unit)| unit.is_some() == on_unit)
                .map(|(ranks, _)| ranks)
        };
        Policy {
            round_robin: map.round_robin,
            per_host: self.options.npernode.or(per(false)),
            per_unit: per(true),
            cores_per_rank: map.cores_per_rank,
        }
    }

    fn binding(&self) -> Binding {
        let map = self.options.map_by.unwrap_or_default();
        let (run, spread) = match map.per_resource {
            Some((ranks, Some(unit))) => (ranks, Some(unit)),
            _ => (1, map.spread),
        };
        let unit = match (self.options.bind_to, map.cores_per_rank, spread) {
            (Some(BindTo(None)), ..) => return Binding::None,
            (Some(BindTo(Some(unit))), ..) | (None, None, Some(unit)) => unit,
            (None, Some(_), _) => self.core(),
            (None, None, None) => return Binding::Shares(self.core()),
        };
        Binding::Units {
            unit,
            width: map.cores_per_rank.unwrap_or(1),
            spread,
            run,
        }
    }

    /// The world of the command line. Every host must have been counted.
    pub fn first_world(&mut self) -> Result<World> {
        let mut world = self.world(&self.programs.clone(), self.policy())?;
        world.binding = self.binding();
        if let Some(rank) = self.options.stdin.0 {
            let size = world.hosts.len();
            let host = world.hosts.get(rank as usize);
            let host =
                *host.with_context(|| format!("--stdin {rank}: the job has only {size} ranks"))?;
            // Ranks are in the background, where they cannot read a terminal.
            world.input = Some(Input {
                rank,
                inherited: host == ROOT && !stdin().is_terminal(),
                prompted: input::is_prompted(),
            });
        }
        Ok(world)
    }

    pub fn spawned_world(&mut self, programs: &[cli::Program], parent: String) -> Result<World> {
        let mut pooled = Vec::new();
        for program in programs {
            let pool = match named_hosts(program)? {
                Some(entries) => self.cluster.pool(&entries)?,
                None => self.programs[0].1.clone(),
            };
            pooled.push((program.clone(), pool));
        }
        let mut world = self.world(&pooled, self.policy())?;
        world.parent = Some(parent);
        Ok(world)
    }

    fn world(&mut self, programs: &[(cli::Program, Pool)], policy: Policy) -> Result<World> {
        let rooms = self.cluster.rooms(&self.programs[0].1, policy);
        let mut world = World {
            id: 0,
            identity: Identity::random()?.to_string(),
            programs: Vec::new(),
            hosts: Vec::new(),
            universe_size: rooms
                .iter()
                .fold(0, |sum, room| room.slots.saturating_add(sum)),
            binding: Binding::None,
            report_bindings: self.options.report_bindings,
            input: None,
            terminal: terminal::own_size(),
            parent: None,
            counted: !self.options.report.is_empty(),
            redirect: self.redirect,
        };
        let here = working_directory();
        for (program, pool) in programs {
            let hosts = self.cluster.place(pool, program.count, policy);
            let hosts = hosts.inspect_err(|_| self.cluster.vacate(&world.hosts))?;
            world.programs.push(Program {
                command: program.command.clone(),
                count: hosts.len() as u32,
                directory: program
                    .wdir
                    .as_ref()
                    .map_or(here.clone(), |wdir| here.join(wdir))
                    .into(),
                directory_required: program.wdir.is_some(),
                search_path: program.path.clone(),
                variables: self
                    .variables
                    .iter()
                    .cloned()
                    .chain(environment::pairs(&program.env))
                    .collect(),
            });
            world.hosts.extend(hosts);
            ensure!(
                world.hosts.len() <= MAX_RANKS as usize,
                "a world has at most {MAX_RANKS} ranks"
            );
        }
        world.universe_size = world.universe_size.max(world.hosts.len() as u32);
        Ok(world)
    }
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
    let timeout = match (options.timeout, env::var("MPIEXEC_TIMEOUT")) {
        (None, Ok(text)) if !text.is_empty() && text != "-1" => Some(
            values::seconds(&text).map_err(|cause| anyhow!("MPIEXEC_TIMEOUT={text}: {cause}"))?,
        ),
        (given, _) => given,
    };
    Ok(timeout.filter(|timeout| !timeout.is_zero()))
}

/// Open MPI has more policies, and a site's file that names one must not stop every job.
fn default_policy<T: FromStr<Err: Display>>(
    parameter: Declaration,
    registry: &mut Registry,
) -> Result<Option<T>> {
    let text = registry.register(parameter)?.to_string();
    let parsed = (!text.is_empty()).then(|| text.parse::<T>()).transpose();
    parsed.or_else(|cause| {
        let error = registry.invalid(parameter.name, cause.to_string());
        ensure!(!registry.is_strict(), error);
        eprintln!("mpirun: warning: ignoring {error}");
        Ok(None)
    })
}

fn on_deadlock(registry: &mut Registry) -> Result<OnDeadlock> {
    match registry.register(params::ON_DEADLOCK)?.to_string().as_str() {
        "end" => Ok(OnDeadlock::End),
        "report" => Ok(OnDeadlock::Report),
        "ignore" => Ok(OnDeadlock::Ignore),
        _ => Err(registry
            .invalid(params::ON_DEADLOCK.name, "choose from end, report, ignore")
            .into()),
    }
}

fn at_least(least: i64, parameter: Declaration, registry: &mut Registry) -> Result<u64> {
    const MOST: i64 = 1_000_000;
    let name = parameter.name;
    match registry.register(parameter)? {
        Value::Integer(value) if (least..=MOST).contains(&value) => Ok(value as u64),
        _ => Err(registry
            .invalid(name, format!("it must be from {least} to {MOST}"))
            .into()),
    }
}

fn remote_settings(
    options: &Options,
    launcher: Launcher,
    registry: &mut Registry,
) -> Result<RemoteSettings> {
    let mut words = |parameter: Declaration| -> Result<Vec<String>> {
        let name = parameter.name;
        let words = shlex::split(&registry.register(parameter)?.to_string());
        Ok(words.ok_or_else(|| registry.invalid(name, "a quote is not closed"))?)
    };
    // Open MPI's value lists alternatives, as in "ssh : rsh".
    let mut agent: Vec<_> = words(params::AGENT)?
        .into_iter()
        .take_while(|word| word != ":")
        .collect();
    ensure!(
        !agent.is_empty(),
        "{} is empty; name a command such as ssh",
        params::AGENT.name
    );
    agent.extend(words(params::AGENT_ARGUMENTS)?);
    let executable = match &options.prefix {
        Some(prefix) => prefix.join("bin/mpirun"),
        None => env::current_exe().context("cannot find mpirun's own file; give --prefix")?,
    };
    let is_flat = registry.register(params::NO_TREE)? == Value::Bool(true);
    let radix = at_least(1, params::RADIX, registry)? as usize;
    Ok(RemoteSettings {
        agent: (launcher == Launcher::Ssh).then_some(agent),
        executable: executable
            .to_str()
            .with_context(|| format!("{executable:?} is not UTF-8"))?
            .to_owned(),
        radix: if is_flat { usize::MAX } else { radix },
        start_timeout: Duration::from_secs(at_least(1, params::START_TIMEOUT, registry)?),
        link_timeout: Duration::from_secs(at_least(1, params::LINK_TIMEOUT, registry)?),
    })
}
