//! Chooses the launch agent, such as ssh or `srun`, that starts daemons on other hosts.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mca_params::{Declaration, Registry, Selection, Source, Value};

use super::foreign::HydraSsh;
use crate::cli::Options;
use crate::cli::values::Launcher;
use crate::params::{self, at_least};
use crate::protocol::{Agent, RemoteSettings};

/// `scheduler` is the one whose allocation has all of the job's hosts, if any.
pub fn settings(
    options: &Options,
    scheduler: Option<Launcher>,
    survives_deaths: bool,
    registry: &mut Registry,
) -> Result<RemoteSettings> {
    let hydra = HydraSsh::from_environment();
    let (ssh, is_given) = words(params::AGENT, hydra.command, registry)?;
    // Open MPI's value lists alternatives, as in "ssh : rsh".
    let ssh: Vec<_> = ssh.into_iter().take_while(|word| word != ":").collect();
    let name = params::AGENT.name;
    ensure!(
        !ssh.is_empty(),
        "{name} is empty; name a command such as ssh"
    );
    let plm = registry.setting("plm");
    let plm = plm.and_then(|it| Selection::parse(&it.value).ok());
    let plm = plm.unwrap_or_default();
    let is_lsf = scheduler == Some(Launcher::Lsf);
    let wants_ssh = is_given || hydra.is_wanted || !plm.allows(if is_lsf { "lsf" } else { "tm" });
    let launcher = options.remote.launcher.unwrap_or(match scheduler {
        Some(Launcher::Slurm) => Launcher::Slurm,
        // A container inherits the scheduler's variables, but seldom has its commands.
        Some(other) if !wants_ssh && command(other).is_some_and(|it| it.0.is_some()) => other,
        _ => Launcher::Ssh,
    });

    let agent = match command(launcher) {
        None if launcher == Launcher::Slurm => Agent::Slurm,
        None if launcher == Launcher::Fork => {
            bail!("--launcher fork starts ranks only on this host; leave it out to use the others")
        }
        None => {
            let (arguments, _) = words(params::AGENT_ARGUMENTS, hydra.arguments, registry)?;
            Agent::Shell([ssh, arguments].concat())
        }
        Some((found, name, arguments)) => {
            let mut words = match options.remote.launcher_exec {
                Some(_) => ssh,
                None => vec![found.unwrap_or(name.into())],
            };
            words.extend(arguments.iter().map(|&word| word.to_owned()));
            match launcher {
                Launcher::Pbs | Launcher::Pbsdsh => Agent::TaskManager {
                    command: words,
                    folder: contact_folder(registry)?,
                },
                _ => Agent::Shell(words),
            }
        }
    };
    let executable = match &options.remote.prefix {
        Some(prefix) => prefix.join("bin/mpirun"),
        None => env::current_exe().context("cannot find mpirun's own file; give --prefix")?,
    };
    // Schedulers take requests only from the job's first host, and only srun starts all at once.
    // A host that dies would take those below it along.
    let is_flat = registry.register(params::NO_TREE)? == Value::Bool(true)
        || survives_deaths
        || !matches!(launcher, Launcher::Ssh | Launcher::Slurm);
    let radix = at_least(1, params::RADIX, registry)? as usize;
    let text = executable.to_str().map(str::to_owned);
    Ok(RemoteSettings {
        agent,
        executable: text.with_context(|| format!("{executable:?} is not UTF-8"))?,
        radix: if is_flat { usize::MAX } else { radix },
        start_timeout: Duration::from_secs(at_least(1, params::START_TIMEOUT, registry)?),
        link_timeout: Duration::from_secs(at_least(1, params::LINK_TIMEOUT, registry)?),
        survives_deaths,
    })
}

/// The words of `parameter`, or else of `fallback`, and whether either is set.
fn words(
    parameter: Declaration,
    fallback: Option<String>,
    registry: &mut Registry,
) -> Result<(Vec<String>, bool)> {
    let (name, text) = (parameter.name, registry.register(parameter)?.to_string());
    let is_set = (registry.get(name)).is_some_and(|it| it.source != Source::Default);
    if let Some(text) = fallback.filter(|_| !is_set) {
        let words = shlex::split(&text);
        let context = || format!("a quote is not closed in {text:?}, Hydra's value for {name}");
        return Ok((words.with_context(context)?, true));
    }
    let words = shlex::split(&text).ok_or_else(|| registry.invalid(name, "a quote is not closed"));
    Ok((words?, is_set))
}

/// A scheduler's command: its file if it is installed, its name, and its words before the host.
fn command(launcher: Launcher) -> Option<(Option<String>, &'static str, &'static [&'static str])> {
    let variable = |name| env::var(name).ok();
    let pbs = variable("PBS_EXEC").map(|root| format!("{root}/bin"));
    let is_torque = variable("PBS_VERSION").is_some_and(|it| it.starts_with("TORQUE"));
    let (name, arguments, home): (_, &[&str], _) = match launcher {
        Launcher::Ssh | Launcher::Slurm | Launcher::Fork => return None,
        Launcher::Pbs if !is_torque => ("pbs_tmrsh", &[], pbs.or(Some("/opt/pbs/bin".into()))),
        Launcher::Pbs | Launcher::Pbsdsh => ("pbsdsh", &["-h"], None),
        Launcher::Lsf => ("blaunch", &["-n"], variable("LSF_BINDIR")),
        Launcher::Sge => {
            let home = variable("SGE_ROOT").zip(variable("ARC"));
            let home = home.map(|(root, arc)| format!("{root}/bin/{arc}"));
            ("qrsh", &["-inherit", "-nostdin", "-V"], home)
        }
    };
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(home.map(PathBuf::from));
    let found = folders
        .map(|folder| folder.join(name))
        .find(|file| file.is_file());
    let found = found.and_then(|file| file.into_os_string().into_string().ok());
    Some((found, name, arguments))
}

fn contact_folder(registry: &mut Registry) -> Result<PathBuf> {
    let given = registry.register(params::SHARED_FOLDER)?.to_string();
    let folder = (!given.is_empty())
        .then(|| given.into())
        .or_else(env::home_dir);
    Ok(std::path::absolute(folder.unwrap_or(".".into()))?)
}
