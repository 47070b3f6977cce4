//! The side of a job that runs in its ranks. Each finds its [`Request`] as JSON on its command
//! line, and prints its answer as JSON.

use std::env;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use trunkline::{Builder, Communicator};
use trunkline_framework::Rail;

use super::host::Host;
use super::traffic::{self, Side};

/// Sets answers apart from whatever else a job prints.
pub const ANSWER_MARK: &str = "trunkline-calibration: ";

/// Stands for the figure in the name of a module's parameter.
const FIGURE: &str = "*";

#[derive(Default, Serialize, Deserialize)]
pub struct Request {
    pub task: Task,
    pub parameters: Vec<(String, String)>,
}

/// A measurement holds the label of the module that must carry it.
#[derive(Default, Serialize, Deserialize)]
pub enum Task {
    /// Answer with a [`View`].
    #[default]
    Survey,
    Speed(String),
    Sweep(String),
    Capacity(String),
    /// Answer with a [`Host`], without starting MPI.
    Examine,
}

/// How one rank reaches the other.
#[derive(Serialize, Deserialize)]
pub struct View {
    pub rank: usize,
    pub host: String,
    pub ends: Vec<End>,
    pub rejected: Vec<(String, String)>,
}

impl View {
    /// The module at the other end of one of the peer's.
    pub fn partner_of(&self, peers: &End) -> Option<&End> {
        (self.ends.iter()).find(|own| Some(own.index) == peers.remote_index)
    }
}

/// What measurements need of a [`Rail`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct End {
    pub label: String,
    pub component: String,
    pub index: u8,
    pub remote_index: Option<u8>,
    pub rdma: bool,
    pub exclusivity: u64,
    pub eager_limit: u64,
    pub rdma_threshold: u64,
    pub parameter_pattern: String,
}

impl End {
    fn of(rail: &Rail) -> Self {
        Self {
            label: rail.label(),
            component: rail.component.clone(),
            index: rail.index,
            remote_index: rail.remote_index,
            rdma: rail.rdma,
            exclusivity: rail.figures.exclusivity,
            eager_limit: rail.figures.eager_limit,
            rdma_threshold: rail.figures.rdma_threshold,
            parameter_pattern: rail.parameter(FIGURE),
        }
    }

    /// The name of the parameter that sets `figure` for this module alone.
    pub fn parameter(&self, figure: &str) -> String {
        self.parameter_pattern.replace(FIGURE, figure)
    }
}

/// Carries out this rank's [`Request`], from a JSON list with one for each.
pub fn be_rank(requests: &str) -> Result<()> {
    let requests: Vec<Request> = serde_json::from_str(requests)?;
    let rank: usize = env::var("PMI_RANK").context("PMI_RANK")?.parse()?;
    let Request { task, parameters } = requests.get(rank).context("this rank has no request")?;
    // A fabric that matches messages itself would take the place of every rail.
    let mut builder = Builder::new().parameter("pml", "ob1");
    for (name, value) in parameters {
        builder = builder.parameter(name, value);
    }
    match task {
        Task::Examine => answer(&Host::examine(rank)?),
        Task::Survey => in_job(builder, |world| answer(&survey(world)?)),
        Task::Speed(label) => in_job(builder, |world| measure(world, label, Side::speed)),
        Task::Sweep(label) => in_job(builder, |world| measure(world, label, Side::sweep)),
        Task::Capacity(label) => in_job(builder, |world| measure(world, label, Side::capacity)),
    }
}

fn in_job(builder: Builder, body: impl FnOnce(&Communicator) -> Result<()>) -> Result<()> {
    builder.run(|world| {
        ensure!(world.size() == 2, "a measurement takes two ranks");
        body(world)
    })
}

fn answer(answer: &impl Serialize) -> Result<()> {
    println!("{ANSWER_MARK}{}", serde_json::to_string(answer)?);
    Ok(())
}

fn survey(world: &Communicator) -> Result<View> {
    let route = world.route(1 - world.rank())?;
    let rails = route.chosen.iter().chain(&route.standby);
    Ok(View {
        rank: world.rank(),
        host: trunkline_bootstrap::host_name(),
        ends: rails.map(End::of).collect(),
        rejected: route.rejected,
    })
}

fn measure<'a, T: Serialize>(
    world: &'a Communicator,
    label: &str,
    lead: fn(&mut Side<'a>) -> Result<T>,
) -> Result<()> {
    let figures = traffic::run(world, lead)?;
    // After a failover, the figures would be another rail's.
    let route = world.route(1 - world.rank())?;
    if !route.chosen.iter().map(Rail::label).eq([label]) {
        let reason = route.rejected.iter().find(|(name, _)| name == label);
        let reason = reason.map_or("another rail took its traffic", |(_, reason)| reason);
        return answer(&Err::<T, _>(reason));
    }
    figures.map_or(Ok(()), |figures| answer(&Ok::<T, &str>(figures)))
}
