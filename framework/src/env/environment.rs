//! The trait behind which a runtime's surroundings lie.

use super::hardware::Resource;
use mca_params::Registry;
use nix::poll::PollFd;
use std::path::PathBuf;
use std::time::Duration;
use trunkline_bootstrap::Bootstrap;
use trunkline_plugin_sdk::abi::Entry;

/// The host that a runtime runs on.
#[derive(Clone, Debug, Default)]
pub struct Host {
    /// What messages to the user call it.
    pub name: String,
    /// Equal for two processes exactly if they are on one host.
    pub id: u64,
    /// The installation, whose `lib/trunkline` holds plugins.
    pub prefix: Option<PathBuf>,
    /// This rank's place among the host's ranks, if the launcher says.
    pub local_rank: Option<usize>,
    /// How many processors the host's ranks have between them, if the launcher says.
    pub processors: Option<usize>,
    /// How many processors' worth of time they may use, if that is limited.
    pub quota: Option<f64>,
}

/// The part of an [`Environment`] that the protocols may use.
pub trait Clock: Send + Sync {
    /// The time since some fixed moment.
    fn now(&self) -> Duration;
}

/// All that a runtime needs from outside.
///
/// Only the clock and [`end_sleep`](Self::end_sleep) are called under the runtime's lock,
/// so all other methods, and the launcher, may block.
pub trait Environment: Clock {
    /// Connects to the launcher, which also shows notices to the user. It is called at most once.
    fn connect(&self) -> trunkline_bootstrap::Result<Bootstrap>;

    /// Describes the host.
    fn host(&self) -> Host;

    /// What tells the calling thread's instance of `resource` from the host's others, if it is confined
    /// to one.
    fn instance_of(&self, _resource: Resource) -> Option<String> {
        None
    }

    /// The entry points of transports that it brings itself, as a simulator does.
    fn transports(&self) -> Vec<Entry> {
        Vec::new()
    }

    /// Reads the parameters. The `overrides` are those that the program has set.
    fn parameters(&self, overrides: &[(String, String)]) -> Result<Registry, mca_params::Error>;

    /// Lets other ranks have the processor.
    fn yield_now(&self);

    /// Moves the calling thread to the processor of the `place`th among so many ranks, without
    /// binding it there. Neighbours share a processor, and so its cache.
    fn move_to_processor(&self, _place: usize, _ranks: usize) {}

    /// Blocks until one of `fds` is ready, which it then shows, until `timeout` has passed, or until
    /// [`end_sleep`](Self::end_sleep). It may return earlier, and may add to `fds`.
    fn sleep<'a>(&'a self, fds: &mut Vec<PollFd<'a>>, timeout: Option<Duration>);

    /// Ends another thread's sleep, or else makes the next one short.
    fn end_sleep(&self) {}
}
