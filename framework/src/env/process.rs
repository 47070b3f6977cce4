//! The [`Environment`] of a real process.

use super::environment::{Clock, Environment, Host};
use super::hardware::Resource;
use super::machine;
use mca_params::Registry;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sched::sched_getcpu;
use nix::sys::eventfd::{EfdFlags, EventFd};
use std::os::fd::AsFd;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use trunkline_bootstrap::{Bootstrap, CpuMask};

/// How long to sleep at most if other threads have no way to end the sleep.
const LONGEST_BLIND_SLEEP: Duration = Duration::from_millis(1);

pub(crate) struct ProcessEnvironment {
    started: Instant,
    /// Written to end a sleep.
    wakeup: LazyLock<Option<EventFd>>,
}

impl ProcessEnvironment {
    pub fn new() -> Self {
        let wakeup = || EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).ok();
        Self {
            started: Instant::now(),
            wakeup: LazyLock::new(wakeup),
        }
    }
}

impl Clock for ProcessEnvironment {
    fn now(&self) -> Duration {
        self.started.elapsed()
    }
}

impl Environment for ProcessEnvironment {
    fn connect(&self) -> trunkline_bootstrap::Result<Bootstrap> {
        Bootstrap::connect()
    }

    fn host(&self) -> Host {
        machine::describe()
    }

    fn instance_of(&self, resource: Resource) -> Option<String> {
        resource.of_this_thread()
    }

    fn parameters(&self, overrides: &[(String, String)]) -> Result<Registry, mca_params::Error> {
        Registry::load(machine::prefix().as_deref(), overrides.iter().cloned())
    }

    fn yield_now(&self) {
        std::thread::yield_now();
    }

    fn move_to_processor(&self, place: usize, ranks: usize) {
        // A refusal costs only speed.
        let _ = move_to_processor(place, ranks);
    }

    fn sleep<'a>(&'a self, fds: &mut Vec<PollFd<'a>>, mut timeout: Option<Duration>) {
        match &*self.wakeup {
            Some(wakeup) => fds.push(PollFd::new(wakeup.as_fd(), PollFlags::POLLIN)),
            None => timeout = timeout.into_iter().chain([LONGEST_BLIND_SLEEP]).min(),
        }
        // An interrupted sleep is only an early one.
        let _interrupted = ppoll(fds, timeout.map(Into::into), None);
        if let Some(wakeup) =
            (self.wakeup.as_ref()).filter(|_| fds[fds.len() - 1].any() != Some(false))
        {
            let _cleared = wakeup.read();
        }
    }

    fn end_sleep(&self) {
        let _written = self.wakeup.as_ref().map(|wakeup| wakeup.write(1));
    }
}

fn move_to_processor(place: usize, ranks: usize) -> std::io::Result<()> {
    let allowed = CpuMask::own()?;
    let mut processors = allowed.cpus();
    let count = processors.clone().count().max(1);
    let target = processors
        .nth(place % ranks * count / ranks)
        .unwrap_or_default();
    if sched_getcpu()? != target {
        CpuMask::of([target]).apply()?;
        allowed.apply()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moving_leaves_the_mask_as_it_was() {
        let mask = || CpuMask::own().unwrap();
        let before = mask();
        for place in 0..4 {
            move_to_processor(place, 4).unwrap();
            assert_eq!(mask(), before);
        }
    }
}
