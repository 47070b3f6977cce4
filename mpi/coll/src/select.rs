//! Chooses the components that serve a communicator.
//!
//! [`declare_parameters`] checks the user's choice when MPI starts. A new communicator gets the
//! module that serves every call from [`at_creation`], and later the modules that outrank it from
//! [`choose`]. A new component needs only its name in the call of `components!` below.

use std::cell::Cell;
use std::cmp::Reverse;
use std::fmt::Arguments;
use std::io::{Write, stderr};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use mca_params::{Error, Registry, Selection};
use trunkline_framework::{ComponentEntry, PmlComm, abort, job, with_parameters};

use crate::base::{Base, CollComm};
use crate::component::{Answer, Component, Query, Refusal};
use crate::han::{Han, minimum_by_messages};
use crate::inter::Inter;
use crate::sm::{Sm, Xhc};
use crate::state::{STATE, overrides, tuning};
use crate::tuning::Tuning;
use crate::turns::NEVER;

/// The constants of a [`Component`].
struct Description {
    name: &'static str,
    priority: i64,
    serves_all: bool,
}

macro_rules! components {
    ($($component:ident),*) => {
        const COMPONENTS: &[Description] = &[$(Description {
            name: $component::NAME,
            priority: $component::PRIORITY,
            serves_all: $component::SERVES_ALL,
        }),*];

        /// A module of any component. It is an enum so that calls are dispatched statically.
        pub(crate) enum Module {
            $($component(Box<$component>),)*
        }

        impl Module {
            async fn query(name: &str, query: &Query<'_>) -> Answer<Self> {
                match name {
                    $($component::NAME => $component::query(query).await.map(Box::new)
                        .map(Self::$component),)*
                    _ => unreachable!("names come from COMPONENTS"),
                }
            }
        }

        /// Awaits a module's [`Component::run`]. An `async fn` would nest one more future.
        macro_rules! run_module {
            ($module:expr, $tag:expr, $collective:expr, $turn:expr) => {
                match $module {
                    $(Module::$component(module) => module.run($tag, $collective, $turn).await,)*
                }
            };
        }
        pub(crate) use run_module;
    };
}

// Of two with the same priority, the earlier one is asked first.
components!(Inter, Xhc, Sm, Han, Base);

/// Open MPI's components that send messages, which `base` stands for.
const LIKE_BASE: &str = "accelerator adapt basic cuda ftagree libnbc monitoring self sync tuned";
/// Its components that follow the machine's hierarchy, which all of ours together stand for.
const LIKE_ALL: &str = "acoll fca hcoll hierarch ml portals4 ucc xhc";

/// The context id of `MPI_COMM_WORLD`.
const WORLD: u32 = 0;

/// The priority of a component that the parameter `coll` leaves out, and the reason to show.
const LEFT_OUT: i64 = i64::MIN;
const WHY_LEFT_OUT: &str = "the parameter coll leaves it out";

/// Declares and checks the `coll` parameters. Call it before the first communicator is made.
pub fn declare_parameters() -> Result<(), Error> {
    with_parameters(list_components).map(drop)
}

/// Declares the `coll` parameters in `registry`, and describes the components.
pub fn list_components(registry: &mut Registry) -> Result<Vec<ComponentEntry>, Error> {
    Tuning::read(registry)?;
    let entry = |(priority, component): (i64, &Description)| ComponentEntry {
        framework: "coll",
        name: component.name.to_owned(),
        origin: Some("linked in".to_owned()),
        modules: Vec::new(),
        absent: (priority == LEFT_OUT).then(|| WHY_LEFT_OUT.to_owned()),
    };
    let priorities = read_priorities(registry)?.into_iter();
    Ok(priorities.zip(COMPONENTS).map(entry).collect())
}

/// Whether `listed`, which may be one of Open MPI's names, stands for the component `name`.
fn stands_for(listed: &str, name: &str) -> bool {
    let is_in = |names: &str| names.split(' ').any(|foreign| foreign == listed);
    listed == name || is_in(LIKE_ALL) || (name == Base::NAME && is_in(LIKE_BASE))
}

fn is_selected(selection: &Selection, name: &str) -> bool {
    match selection {
        // Open MPI can do without its inter, so scripts leave it out and use intercommunicators.
        _ if name == Inter::NAME => true,
        Selection::Include(list) => list.iter().any(|listed| stands_for(listed, name)),
        // A script that excludes tuned or hcoll counts on basic, so other names exclude nothing.
        _ => selection.allows(name),
    }
}

fn read_priorities(registry: &mut Registry) -> Result<Vec<i64>, Error> {
    let help = "The coll components to use, or after ^ those to leave out";
    let selection = registry.selection("coll", help)?;
    let names: Vec<_> = COMPONENTS.iter().map(|component| component.name).collect();
    let is_unknown = |listed: &&String| !names.iter().any(|name| stands_for(listed, name));
    if let Some(unknown) = selection.included().iter().find(is_unknown) {
        let names = names.join(", ");
        let reason = format!("there is no component {unknown}; choose from {names}");
        return Err(registry.invalid("coll", reason));
    }
    if !is_selected(&selection, Base::NAME) {
        let reason = "no component is left for MPI_Gather, MPI_Scan and others; select base too";
        return Err(registry.invalid("coll", reason));
    }
    let read = |&Description { name, priority, .. }| {
        let help = format!("Priority of the {name} component; the highest is asked first");
        let parameter = format!("coll_{name}_priority");
        let priority = registry.integer(&parameter, &priority.to_string(), &help)?;
        let priority = is_selected(&selection, name).then_some(priority.max(LEFT_OUT + 1));
        Ok(priority.unwrap_or(LEFT_OUT))
    };
    COMPONENTS.iter().map(read).collect()
}

/// The kinds of call that a communicator counts apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Blocking,
    Neighbor,
    Persistent,
    Nonblocking,
}

/// This rank's host, if all ranks belong to one job that has several.
fn host_among_many(comm: &PmlComm) -> Option<u64> {
    let job = job().filter(|job| !job.single_host && !comm.joins_jobs())?;
    Some(job.host)
}

/// Lowers each of the `priorities` to the least that any rank has, and ends the job if the ranks'
/// limits differ. Returns this rank's host if they are on several, and whether any shares its
/// processor.
async fn agree(
    local: &PmlComm,
    tag: i32,
    priorities: &mut [i64],
) -> crate::Result<(Option<u64>, bool)> {
    let (host, limits) = (host_among_many(local), tuning().limits());
    // The minimum of a value and of its complement give the lowest and the highest.
    let values = limits.iter().map(|&(_, limit)| limit as i64);
    let compared = values.chain([
        host.unwrap_or(0) as i64,
        job().is_some_and(|job| job.oversubscribed).into(),
    ]);
    let mut least = priorities.to_vec();
    least.extend(compared.flat_map(|value| [value, !value]));
    minimum_by_messages(local, tag, &mut least).await?;

    let (lowest, ranges) = least.split_at(priorities.len());
    priorities.copy_from_slice(lowest);
    let mut ranges = ranges.chunks(2).map(|pair| (pair[0], !pair[1]));
    for ((name, _), (low, high)) in limits.into_iter().zip(&mut ranges) {
        if low != high {
            let cause = format!("coll_{name} is {low} on one rank and {high} on another");
            abort(1, &format!("{cause}; give all ranks the same value"));
        }
    }
    let hosts_differ = ranges.next().is_some_and(|(low, high)| low != high);
    Ok((
        host.filter(|_| hosts_differ),
        ranges.any(|(_, high)| high != 0),
    ))
}

/// A region costs about as much as it saves in a hundred small calls, so most communicators must first
/// show that they last. The world does. Another job may run the first release, which waits for nothing.
fn calls_before_region(local: &PmlComm, kind: Kind) -> usize {
    let is_urgent = kind != Kind::Persistent && (local.context_id() == WORLD || local.joins_jobs());
    let factor = if is_urgent {
        1
    } else {
        tuning().sm_setup_factor
    };
    tuning().sm_setup_after.saturating_mul(factor)
}

/// The module that serves every call, and the number of the call that is to set up the others,
/// for one `kind` of call on a communicator.
pub(crate) fn at_creation(
    local: &Arc<PmlComm>,
    remote: Option<&Arc<PmlComm>>,
    kind: Kind,
) -> (Module, u64) {
    let may_span_hosts =
        || host_among_many(local).is_some() && local.placement().is_none_or(|it| it.hosts() > 1);
    let setup_call = match () {
        _ if remote.is_some() || local.size() == 1 => NEVER,
        _ if kind == Kind::Persistent && local.joins_jobs() => NEVER,
        // Two levels change a reduction's order, so they must hold from the first call.
        _ if may_span_hosts() => 0,
        _ => calls_before_region(local, kind) as u64,
    };
    match pin!(choose(local, remote, kind, None)).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Ok(mut modules)) => (modules.remove(0), setup_call),
        _ => unreachable!("base and inter answer without messages"),
    }
}

/// Queries the components, best first, until one gives a module that serves every call. Without a
/// `tag` for their messages only such components are asked; with one, all ranks call it together.
pub(crate) async fn choose(
    local: &Arc<PmlComm>,
    remote: Option<&Arc<PmlComm>>,
    kind: Kind,
    tag: Option<i32>,
) -> crate::Result<Vec<Module>> {
    let read = || with_parameters(read_priorities).expect("they were checked at the start");
    let mut priorities = STATE.get().priorities.get_or_init(read).clone();
    // Another job may run an earlier release, whose only messages here are those that set up sm.
    let mut owed_vote = tag.filter(|_| local.joins_jobs());
    let (host, is_crowded) = match tag {
        Some(tag) if owed_vote.is_none() => agree(local, tag, &mut priorities).await?,
        _ => (None, false),
    };
    let mut ranked: Vec<_> = priorities.into_iter().zip(COMPONENTS).collect();
    ranked.retain(|(_, component)| tag.is_some() || component.serves_all);
    ranked.sort_by_key(|&(priority, _)| Reverse(priority));
    let query = Query {
        local,
        remote,
        tag: tag.unwrap_or(0),
        is_one_job: owed_vote.is_none(),
        host,
        is_selected: &|name| {
            ranked
                .iter()
                .any(|&(priority, it)| it.name == name && priority != LEFT_OUT)
        },
        fan_in: match is_crowded {
            true => overrides().fan_in.unwrap_or(usize::MAX),
            false => tuning().xhc_fan_in,
        },
        overlaps: kind == Kind::Nonblocking,
        calls_before_region: calls_before_region(local, kind),
        has_region: Cell::new(false),
    };

    let log = |text: Arguments| log(local, tag.map_or("new", |_| "set up"), text);
    let (mut modules, mut is_served) = (Vec::new(), false);
    for &(priority, component) in &ranked {
        let name = component.name;
        let answer = match priority {
            LEFT_OUT => Err(Refusal::Declined(WHY_LEFT_OUT)),
            _ if is_served => Err(Refusal::Declined("a higher priority serves every call")),
            _ => {
                owed_vote.take_if(|_| name == Sm::NAME);
                Module::query(name, &query).await
            }
        };
        match answer {
            Ok(module) => {
                log(format_args!("{name} is used, at priority {priority}"));
                modules.push(module);
                is_served = component.serves_all;
            }
            Err(Refusal::Declined(why)) => log(format_args!("{name} is not used: {why}")),
            Err(Refusal::Failed(fault)) => return Err(fault),
        }
    }
    if let Some(tag) = owed_vote {
        Sm::veto(&CollComm::new(local, tag)).await?;
    }
    Ok(modules)
}

fn log(comm: &PmlComm, stage: &str, text: Arguments) {
    if tuning().base_verbose >= 10 && comm.rank() == 0 {
        let (rank, id, size) = (comm.peer(0).0, comm.context_id(), comm.size());
        let source = format!("[rank {rank}] coll: communicator {id} (size {size}, {stage})");
        // One write keeps the ranks' lines apart, and a closed stderr is no reason to fail.
        let _ = stderr().write_all(format!("trunkline: {source}: {text}\n").as_bytes());
    }
}
