//! A simulated rank's surroundings, and its launcher.

use std::sync::{Arc, Weak};
use std::time::Duration;

use mca_params::Registry;
use nix::poll::PollFd;
use trunkline_bootstrap::snapshot::RANK_BITS;
use trunkline_bootstrap::{
    self as bootstrap, Bootstrap, Identity, Liveness, Place, ProcessMapping, Server, Verdict,
};
use trunkline_framework::{Clock, Environment, Host, Resource, Runtime};
use trunkline_plugin_sdk as sdk;

use crate::heap::uncounted;
use crate::job::Job;
use crate::transport::Simulated;
use crate::world::{Rank, World, block, catch_up, lend_world, replace_world, with_world};

/// A simulated rank looks once, and is then woken when the word changes. Timing a copy would make runs
/// differ.
const PARAMETERS: [(&str, &str); 3] = [
    ("btl", "sim"),
    ("coll_sm_spins", "0"),
    ("pml_ob1_compare_rdma", "false"),
];

const JOB_ID: u64 = 7;

#[derive(Clone)]
struct Surroundings {
    rank: usize,
    runtime: Weak<Runtime>,
    /// The meeting that ends the rank's latest fence.
    fence: usize,
}

pub(crate) fn runtime_of(rank: usize) -> Arc<Runtime> {
    Arc::new_cyclic(|runtime| {
        let runtime = runtime.clone();
        Runtime::new(Arc::new(Surroundings {
            rank,
            runtime,
            fence: 0,
        }))
    })
}

/// The runtime of the first rank of `job`, for a test that enters it by itself and never waits.
pub fn new_runtime(job: &Job) -> Arc<Runtime> {
    replace_world(Some(World::new(job)));
    runtime_of(0)
}

impl Surroundings {
    fn check_unlocked(&self) {
        let is_locked = self.runtime.upgrade().is_some_and(|it| it.is_locked());
        assert!(!is_locked, "a call blocks under the lock");
    }
}

impl Clock for Surroundings {
    fn now(&self) -> Duration {
        Duration::from_nanos(with_world(|world| world.ranks[self.rank].clock.now) as u64)
    }
}

impl Environment for Surroundings {
    fn connect(&self) -> bootstrap::Result<Bootstrap> {
        let (size, local_size) =
            with_world(|it| (it.job.ranks, it.local_sizes[it.seats[self.rank].host]));
        let place = Place {
            rank: self.rank as u32,
            size: size as u32,
            local_size: local_size as u32,
            identity: Some(Identity {
                job_id: JOB_ID,
                secret: [0; 32],
            }),
            ..Place::ALONE
        };
        Bootstrap::new(Some(Box::new(self.clone())), place)
    }

    fn host(&self) -> Host {
        let (id, cores, sleeps) = with_world(|it| {
            (
                it.seats[self.rank].host,
                it.job.machine.cores[3],
                it.job.sleeps,
            )
        });
        Host {
            id: id as u64,
            name: format!("host{id}"),
            processors: Some(cores),
            // Without processor time, waits neither spin nor yield.
            quota: sleeps.then_some(0.0),
            ..Host::default()
        }
    }

    fn instance_of(&self, resource: Resource) -> Option<String> {
        let (core, [cache, node, socket, _]) =
            with_world(|it| (it.seats[self.rank].core, it.job.machine.cores));
        let cores = match resource {
            Resource::Package => socket,
            Resource::NumaNode => node,
            Resource::Cache(3) => cache,
            _ => 1,
        };
        Some((core / cores).to_string())
    }

    fn transports(&self) -> Vec<sdk::abi::Entry> {
        vec![sdk::export::linked_entry::<Simulated>]
    }

    fn parameters(&self, _: &[(String, String)]) -> Result<Registry, mca_params::Error> {
        let own = PARAMETERS.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let parameters = own
            .into_iter()
            .chain(lend_world(|world| world.job.parameters.clone()));
        Ok(Registry::isolated(parameters))
    }

    fn yield_now(&self) {
        self.check_unlocked();
        with_world(|world| world.rank().clock.now += world.job.machine.system_call);
        catch_up();
    }

    fn sleep<'a>(&'a self, _: &mut Vec<PollFd<'a>>, _: Option<Duration>) {
        self.check_unlocked();
        let has_news = |rank: &mut Rank| {
            std::mem::take(&mut rank.is_roused)
                || !rank.inbox.is_empty()
                || !rank.verdicts.is_empty()
        };
        if !with_world(|world| has_news(world.rank())) {
            block();
        }
    }

    fn end_sleep(&self) {
        with_world(|world| world.rank().is_roused = true);
    }
}

impl Server for Surroundings {
    fn piece_size(&self) -> usize {
        1 << 10
    }

    fn put(&mut self, key: &str, value: &str) -> bootstrap::Result<()> {
        with_world(|world| _ = world.values.0.insert(key.to_owned(), value.to_owned()));
        Ok(())
    }

    fn get(&mut self, _: u32, key: &str) -> bootstrap::Result<String> {
        self.check_unlocked();
        with_world(|world| world.values.1 += 1);
        Ok(lend_world(|world| world.values.0[key].clone()))
    }

    fn exchange(&mut self) -> bootstrap::Result<()> {
        self.begin_fence()?;
        while self.fence_pending() {
            self.check_unlocked();
            block();
        }
        Ok(())
    }

    fn begin_fence(&mut self) -> bootstrap::Result<()> {
        self.fence = with_world(World::meet);
        Ok(())
    }

    fn fence_pending(&self) -> bool {
        with_world(|world| world.meetings()) < self.fence
    }

    fn poll(&mut self) -> bootstrap::Result<()> {
        Ok(())
    }

    fn survives_deaths(&self) -> bool {
        with_world(|world| !world.job.deaths.is_empty())
    }

    fn has_buffered_input(&self) -> bool {
        with_world(|world| !world.ranks[self.rank].verdicts.is_empty())
    }

    fn take_verdicts(&mut self) -> Vec<Verdict> {
        let dead = with_world(|world| std::mem::take(&mut world.ranks[self.rank].verdicts));
        let verdict = |&rank| Verdict::on(JOB_ID << RANK_BITS | rank as u64, Liveness::Dead);
        let verdicts = dead.iter().map(verdict).collect();
        uncounted(|| drop(dead));
        verdicts
    }

    fn fd(&self) -> i32 {
        -1
    }

    fn abort(&self, code: i32) {
        panic!("rank {} has aborted with {code}", self.rank)
    }

    fn finalize(&mut self) -> bootstrap::Result<()> {
        Ok(())
    }

    fn process_mapping(&mut self) -> Option<ProcessMapping> {
        lend_world(|world| world.mapping.clone())
    }

    fn allows_rejoin(&self) -> bool {
        false
    }

    fn rejoin(&mut self) -> bootstrap::Result<()> {
        Err(bootstrap::Error::Refused(
            "a simulated rank starts once".to_owned(),
        ))
    }
}
