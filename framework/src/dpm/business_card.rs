//! The business card by which a process introduces itself to another job, and the admission of the
//! processes whose cards have come.

use super::keys::{derive, random};
use crate::api::ProcRefs;
use crate::error::Error;
use crate::proc::{Peer, Proc};
use crate::progress::{wait_at_most, wait_for};
use crate::runtime::{Runtime, with_worker};
use crate::worker::Worker;
use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use std::time::Duration;

const NONCE_LEN: usize = 24;
/// How long to wait for a goodbye, which does not come while the other side has a use for us.
const DEPARTURE_TIMEOUT: Duration = Duration::from_millis(500);

/// This process's name, addresses and job secret. It may travel only on a [`Connection`](super::Connection)
/// or under a [`seal`]. With `for_other_hosts`, the transports first start to listen on the network.
pub fn business_card(for_other_hosts: bool) -> Result<Vec<u8>, Error> {
    with_worker(|Worker { pml, .. }| {
        let mut own = pml.base.procs.own()?.clone();
        for (module, (_, address)) in pml.base.bml.modules().iter().zip(&mut own.modex.modules) {
            if for_other_hosts {
                module.expose()?;
            }
            *address = module.address();
        }
        Ok(postcard::to_stdvec(&own).unwrap_or_default())
    })
}

/// The cipher of the job of `member`, or else of this one.
fn cipher(member: Option<Peer>) -> Result<XChaCha20Poly1305, Error> {
    let secret = with_worker(|worker| {
        let procs = &worker.pml.base.procs;
        let proc = member.and_then(|peer| procs.get(peer.0));
        proc.map_or_else(|| procs.own(), Ok).map(|proc| proc.secret)
    })?;
    Ok(XChaCha20Poly1305::new(&derive("seal", &secret).into()))
}

/// Encrypts `bytes` so that only this process's peers can read them, with [`unseal`].
pub fn seal(bytes: &[u8]) -> Result<Vec<u8>, Error> {
    let nonce = random::<NONCE_LEN>()?;
    let sealed = cipher(None)?.encrypt(&nonce.into(), bytes);
    let sealed = sealed.map_err(|_| Error::new("a message is too long to encrypt"))?;
    Ok([&nonce[..], &sealed].concat())
}

/// Decrypts what `sender` has sealed.
pub fn unseal(sender: Peer, sealed: &[u8]) -> Result<Vec<u8>, Error> {
    let cipher = cipher(Some(sender))?;
    (sealed.split_first_chunk::<NONCE_LEN>())
        .and_then(|(&nonce, rest)| cipher.decrypt(&nonce.into(), rest).ok())
        .ok_or_else(|| Error::new("a message between joining processes was damaged"))
}

impl ProcRefs {
    /// Makes the owner of a [`business_card`] a peer, and refers to it. Nothing may be sent to it
    /// before it has admitted this process too.
    pub fn admit(&mut self, card: &[u8]) -> Result<Peer, Error> {
        let proc: Proc = postcard::from_bytes(card)
            .map_err(|_| Error::new("the other job runs another release of Trunkline"))?;
        let runtime = Runtime::current();
        let own =
            runtime.with_worker(|it| it.pml.base.procs.own().map(|own| own.modex.pml.clone()))?;
        if proc.modex.pml != own {
            return Err(Error::new(format!(
                "one job uses the PML {own} and the other {}; set the parameter pml alike",
                proc.modex.pml
            )));
        }
        if own == "cm" && Peer::from_id(proc.id).is_none() {
            return Err(Error::new(
                "the PML cm cannot join other jobs; run both with --mca pml ob1",
            ));
        }
        let peer = wait_for(|| runtime.with_worker(|it| it.remote_jobs.admit(&mut it.pml, &proc)))?;
        self.0.push(Peer(peer));
        Ok(Peer(peer))
    }
}

/// Gives those of `peers` that nothing refers to any more a moment to agree that both sides forget
/// each other. Where they do not, that happens in the background.
pub fn await_departures(peers: &[Peer]) {
    let any_left = || with_worker(|it| it.remote_jobs.any_departing(&mut it.pml, peers));
    wait_at_most(DEPARTURE_TIMEOUT, || (!any_left()).then_some(()));
}

/// Whatever reads as a business card must read back the same.
#[cfg(fuzzing)]
pub(super) fn fuzz_card(bytes: &[u8]) {
    let rewrite = |bytes: &[u8]| postcard::to_stdvec(&postcard::from_bytes::<Proc>(bytes)?);
    if let Ok(written) = rewrite(bytes) {
        assert_eq!(rewrite(&written), Ok(written));
    }
}
