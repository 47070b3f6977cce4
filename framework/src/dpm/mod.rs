//! Dynamic process management (dpm): what two jobs need to find each other and become peers.
//!
//! One process of each job holds the end of a [`Connection`], usually made through a [`Port`]. Over it
//! they swap every member's [`business_card`]. Each member then admits the other side's processes,
//! which stay known for as long as a [`ProcRefs`] or a [`PmlComm`](crate::PmlComm) names them.

mod business_card;
mod connection;
mod keys;
mod names;
mod port;
mod port_name;

pub use crate::api::ProcRefs;
pub use business_card::{await_departures, business_card, seal, unseal};
pub use connection::Connection;
pub use names::{look_up_name, publish_name, unpublish_name};
pub use port::{Port, PortOptions, Reason};
pub use port_name::PortName;
pub use trunkline_bootstrap::Spawn;

use crate::api::survives_deaths;
use crate::error::Error;
use crate::progress::wait_for;
use crate::runtime::{Runtime, with_worker};
use std::time::Duration;

/// Starts `programs` as a new job, whose processes find `port` in [`parent_port`].
pub fn spawn_job(programs: &[Spawn], port: &str) -> Result<(), Error> {
    Ok(Runtime::current().launcher.lock()?.spawn(programs, port)?)
}

/// Like [`spawn_job`], and makes progress until the new job has connected to `port`, one of its
/// processes has died, or `patience` has run out. The inner error is one of those two.
pub fn spawn_and_accept(
    programs: &[Spawn],
    port: &mut Port,
    label: u64,
    patience: Duration,
) -> Result<Result<Connection, Error>, Error> {
    let (launcher, name) = (&Runtime::current().launcher, port.name().to_string());
    let job = launcher.lock()?.spawn_as(programs, &name, label)?;
    let has_death = |job| with_worker(|worker| worker.pml.base.procs.has_death_in(job));
    Ok(port.accept_unless(
        Some(patience),
        survives_deaths().then_some(&|| {
            (job.is_some_and(has_death)).then(|| "a spawned process has died".to_owned())
        }),
    ))
}

/// Has the launcher of a job that survives deaths end the job that was spawned under `label`.
pub fn cancel_spawn(label: u64) {
    (Runtime::current().launcher.lock().iter()).for_each(|it| it.cancel_spawn(label));
}

/// In a spawned job, the port at which its parents wait.
pub fn parent_port() -> Result<Option<String>, Error> {
    Ok(Runtime::current()
        .launcher
        .lock()?
        .parent_port()
        .map(str::to_owned))
}

/// Withdraws this process's names, and waits until every joined process has let it go.
pub(crate) fn leave() {
    names::unpublish_all();
    let are_gone = || with_worker(|it| it.remote_jobs.disconnect_all(&mut it.pml));
    wait_for(|| are_gone().then_some(()));
}

/// Takes `bytes` as a business card, and as what a caller sends to a port.
#[cfg(fuzzing)]
pub fn fuzz_joining(bytes: &[u8]) {
    business_card::fuzz_card(bytes);
    trunkline_net::noise::fuzz(bytes);
}
