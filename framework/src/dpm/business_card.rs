//! What a process tells another job about itself, and the admission of those that told it.

use super::{derive, random};
use crate::bml::Card;
use crate::progress::with_engine;
use crate::{Error, Peer, launcher, wait_for};
use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use serde::{Deserialize, Serialize};
use std::time::Duration;
use trunkline_plugin_sdk::Process;

const NONCE_LEN: usize = 24;
/// How long to wait for a goodbye, which does not come while the other side has a use for us.
const DEPARTURE_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
struct Passport {
    id: u64,
    secret: [u8; 32],
    card: Card,
}

fn own() -> Result<Passport, Error> {
    let (rank, card, secret) = launcher::with(|launcher| {
        let rank = launcher.rank();
        Ok((rank, launcher.modex_entry(rank)?, launcher.secret()))
    })?;
    Ok(Passport {
        id: Peer(rank).id(),
        secret,
        card: Card::decode(&card)?,
    })
}

/// This process's name, addresses and job secret. It may travel only on a [`Connection`](super::Connection) or
/// under a [`seal`]. With `for_other_hosts`, the transports first start to listen on the network.
pub fn business_card(for_other_hosts: bool) -> Result<Vec<u8>, Error> {
    let mut passport = own()?;
    with_engine(|engine| {
        let modules = &engine.pml.transports().modules;
        for (module, (_, address)) in modules.iter().zip(&mut passport.card.modules) {
            if for_other_hosts {
                module.expose()?;
            }
            *address = module.address();
        }
        Ok::<(), Error>(())
    })?;
    Ok(postcard::to_stdvec(&passport).unwrap_or_default())
}

fn cipher(secret: &[u8]) -> XChaCha20Poly1305 {
    XChaCha20Poly1305::new(&derive("seal", secret).into())
}

/// Encrypts `bytes` so that only this process's peers can read them, with [`unseal`].
pub fn seal(bytes: &[u8]) -> Result<Vec<u8>, Error> {
    let nonce = random::<NONCE_LEN>()?;
    let sealed = cipher(&own()?.secret).encrypt(&nonce.into(), bytes);
    let sealed = sealed.map_err(|_| Error::new("a message is too long to encrypt"))?;
    Ok([&nonce[..], &sealed].concat())
}

/// Decrypts what `sender` has sealed.
pub fn unseal(sender: Peer, sealed: &[u8]) -> Result<Vec<u8>, Error> {
    let secret = with_engine(|engine| engine.pml.secret_of(sender.0))?;
    (sealed.split_first_chunk::<NONCE_LEN>())
        .and_then(|(&nonce, rest)| cipher(&secret).decrypt(&nonce.into(), rest).ok())
        .ok_or_else(|| Error::new("a message between joining processes was damaged"))
}

/// Keeps processes of other jobs known.
#[derive(Debug, Default)]
pub struct ProcRefs(Vec<Peer>);

impl ProcRefs {
    /// Holds those of `peers` that belong to other jobs.
    pub(crate) fn on(peers: &[Peer]) -> Self {
        Self(with_engine(|engine| engine.pml.hold(peers)))
    }

    /// Makes the owner of a [`passport`] a peer, and holds it. Nothing may be sent to it before it
    /// has admitted this process too.
    pub fn admit(&mut self, passport: &[u8]) -> Result<Peer, Error> {
        let Passport { id, secret, card } = postcard::from_bytes(passport)
            .map_err(|_| Error::new("the other job runs another release of Trunkline"))?;
        let own_pml = own()?.card.pml;
        if card.pml != own_pml {
            return Err(Error::new(format!(
                "one job uses the PML {own_pml} and the other {}; set the parameter pml alike",
                card.pml
            )));
        }
        if own_pml == "cm" && Peer::from_id(id).is_none() {
            return Err(Error::new(
                "the PML cm cannot join other jobs; run both with --mca pml ob1",
            ));
        }
        let process = Process {
            id,
            host: card.host,
            secret,
            flags: 0,
            local_size: 0,
        };
        let peer = wait_for(|| with_engine(|engine| engine.pml.admit(&process, &card)))?;
        self.0.push(Peer(peer));
        Ok(Peer(peer))
    }

    /// Connects to the held processes, once they have all admitted this one.
    pub fn greet(&self) {
        with_engine(|engine| engine.pml.greet(&self.0));
    }
}

impl Drop for ProcRefs {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            with_engine(|engine| engine.pml.release(&self.0));
        }
    }
}

/// Gives those of `peers` that nothing holds any more a moment to agree that both sides forget
/// each other. Where they do not, that happens in the background.
pub fn await_departures(peers: &[Peer]) {
    crate::progress::wait_outside(&[], Some(DEPARTURE_PATIENCE), || {
        (!with_engine(|engine| engine.pml.any_departing(peers))).then_some(())
    });
}

/// Whatever reads as a passport must read back the same.
#[cfg(fuzzing)]
pub(super) fn fuzz_passport(bytes: &[u8]) {
    let rewrite = |bytes: &[u8]| postcard::to_stdvec(&postcard::from_bytes::<Passport>(bytes)?);
    if let Ok(written) = rewrite(bytes) {
        assert_eq!(rewrite(&written), Ok(written));
    }
}
