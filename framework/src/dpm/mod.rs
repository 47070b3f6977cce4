//! What two jobs need to find each other and become peers.
//!
//! One process of each job holds the end of a [`Connection`], usually made through a [`Port`]. Over it
//! they swap every member's [`business_card`]. Each member then admits the other side, which stays known
//! for as long as a [`ProcRefs`] or a [`PmlComm`](crate::PmlComm) names it.

mod business_card;
mod connection;
mod names;
mod port;
mod port_name;

pub use business_card::{ProcRefs, await_departures, business_card, seal, unseal};
pub use connection::Connection;
pub use names::{look_up_name, publish_name, unpublish_name};
pub use port::{Port, PortOptions};
pub use port_name::PortName;
pub use trunkline_bootstrap::Spawn;

use crate::progress::with_engine;
use crate::{Error, launcher, wait_for};
use blake2::{Blake2s256, Digest};

/// Starts `programs` as a new job, whose processes find `port` in [`parent_port`].
pub fn spawn_job(programs: &[Spawn], port: &str) -> Result<(), Error> {
    launcher::with(|launcher| launcher.spawn(programs, port))
}

/// In a spawned job, the port at which its parents wait.
pub fn parent_port() -> Result<Option<String>, Error> {
    launcher::with(|launcher| Ok(launcher.parent_port().map(str::to_owned)))
}

/// Withdraws this process's names, and waits until every joined process has let it go.
pub(crate) fn leave() {
    names::unpublish_all();
    wait_for(|| with_engine(|engine| engine.pml.dismiss_guests()).then_some(()));
}

/// Takes `bytes` as a passport, and as what a caller sends to a port.
#[cfg(fuzzing)]
pub fn fuzz_joining(bytes: &[u8]) {
    business_card::fuzz_passport(bytes);
    trunkline_net::noise::fuzz(bytes);
}

/// A key for one purpose, which tells nothing about `material` or about other purposes' keys.
fn derive(purpose: &str, material: &[u8]) -> [u8; 32] {
    let hash = Blake2s256::new().chain_update(purpose).chain_update([0]);
    hash.chain_update(material).finalize().into()
}

fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|cause| Error::new(format!("cannot get random numbers: {cause}")))?;
    Ok(bytes)
}
