//! Keeps the records of all communicators, and runs them in a background task.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use futures_channel::oneshot::{self, Receiver};
use trunkline_framework::{Fault, Guarded, Members, Peer, PmlComm, RuntimeLocal, can_revoke};
use trunkline_framework::{failed_peers, flush, generation, job, revoke_freed, spawn_async};

use super::ballot::Ballot;
use super::mailbox::Mailbox;
use super::record::{Message, Record};
use super::roster::Roster;

/// For how many communicators that are freed, or not made yet, a rank remembers what was said. Another
/// rank would have to lag behind by so many recoveries to need more.
const REMEMBERED: usize = 1024;

/// A communicator that exists here. It holds nothing whose end could run the program's callbacks.
struct Known {
    local: Members,
    remote: Option<Members>,
    /// What its revocation ends.
    contexts: Vec<Weak<PmlComm>>,
    /// The identities of the communicators that are revoked with it.
    dependents: Vec<u64>,
    /// Whether it serves a window or a file, whose calls name the death behind a revocation.
    is_private: bool,
}

/// All by the communicators' identities.
#[derive(Default)]
struct Service {
    known: BTreeMap<u64, Known>,
    /// Only those on which a protocol has run.
    records: BTreeMap<u64, Record>,
    /// Messages about communicators that may be made yet.
    early: BTreeMap<u64, Vec<(Peer, Message)>>,
    /// The entries of those two that are not known, oldest first.
    remembered: VecDeque<u64>,
    /// What the records have been told.
    failures: Vec<(Peer, bool)>,
    mailbox: Option<Mailbox>,
}

fn with_service<R>(body: impl FnOnce(&mut Service) -> R) -> R {
    static SERVICE: RuntimeLocal<Guarded<Service>> = RuntimeLocal::new(Guarded::default);
    SERVICE.get().with(body)
}

/// Listens from now on, if a revocation can come.
pub fn start() {
    if can_revoke() {
        with_service(Service::listen);
    }
}

/// Follows the framework's stop, which has ended all requests.
pub fn stop() {
    with_service(|service| {
        *service = Service {
            known: std::mem::take(&mut service.known),
            ..Service::default()
        }
    });
}

/// Has `pml` revoked with the communicator of this `identity`.
pub fn attach(identity: u64, pml: &Arc<PmlComm>) {
    with_service(|service| {
        if let Some(known) = service.known.get_mut(&identity) {
            known.contexts.retain(|it| it.strong_count() > 0);
            known.contexts.push(Arc::downgrade(pml));
            service.update(identity, |_, _| ());
        }
    });
}

impl Service {
    fn listen(&mut self) {
        let Some(job) = job().filter(|_| self.mailbox.is_none()) else {
            return;
        };
        self.mailbox = Some(Mailbox::new(Peer(job.rank)));
        let born = generation();
        let task = poll_fn(move |context| {
            if born != generation() {
                return Poll::Ready(());
            }
            with_service(|service| service.serve(context));
            Poll::Pending
        });
        // SAFETY: the task owns nothing, never blocks, and runs no callback.
        unsafe { spawn_async(Box::pin(task)) };
    }

    /// Every task is woken when a peer fails.
    fn serve(&mut self, context: &mut Context<'_>) {
        // What a peer sent before it died still counts, so messages come first.
        while let Some((sender, bytes)) = self.mailbox.as_mut().and_then(|it| it.receive(context)) {
            if let Ok((identity, message)) = postcard::from_bytes(&bytes) {
                self.receive(identity, sender, message);
            }
        }
        let failures = failed_peers();
        if failures != self.failures && self.mailbox.as_ref().is_some_and(Mailbox::is_open) {
            for identity in Vec::from_iter(self.records.keys().copied()) {
                self.update(identity, |record, _| record.note_failures(&failures));
            }
            self.failures = failures;
        }
    }

    fn receive(&mut self, identity: u64, sender: Peer, message: Message) {
        let is_revocation = matches!(message, Message::Revoke(_));
        if is_revocation && !self.known.contains_key(&identity) {
            revoke_freed(identity);
        }
        if self.open(identity) {
            return self.update(identity, |record, outbox| {
                record.receive(sender, message, outbox)
            });
        }
        if is_revocation {
            self.send(identity, sender, Message::Absent);
        }
        if !self.early.contains_key(&identity) {
            self.remember(identity);
        }
        self.early
            .entry(identity)
            .or_default()
            .push((sender, message));
    }

    fn send(&mut self, identity: u64, to: Peer, message: Message) {
        if let (Some(mailbox), Ok(bytes)) =
            (&mut self.mailbox, postcard::to_stdvec(&(identity, message)))
        {
            mailbox.send(to, &bytes);
            flush();
        }
    }

    /// Makes the record of a known communicator. Returns whether there is one.
    fn open(&mut self, identity: u64) -> bool {
        if let Some(known) = self.known.get(&identity) {
            self.records.entry(identity).or_insert_with(|| {
                let mut record = Record::new(Roster::new(&known.local, known.remote.as_ref()));
                record.note_failures(&failed_peers());
                record
            });
        }
        self.records.contains_key(&identity)
    }

    /// Changes a record, if there is one, and acts on what follows.
    fn update(
        &mut self,
        identity: u64,
        change: impl FnOnce(&mut Record, &mut Vec<(Peer, Message)>),
    ) {
        let Some(record) = self.records.get_mut(&identity) else {
            return;
        };
        let mut outbox = Vec::new();
        change(record, &mut outbox);
        record.advance(&mut outbox);
        let is_revoked = record.is_revoked();
        (outbox.into_iter()).for_each(|(to, message)| self.send(identity, to, message));
        if let Some(known) = self.known.get_mut(&identity).filter(|_| is_revoked) {
            for pml in known.contexts.drain(..).filter_map(|it| it.upgrade()) {
                let death = pml.fault().filter(|_| known.is_private);
                pml.revoke(death.unwrap_or(Fault::REVOKED));
            }
            (std::mem::take(&mut known.dependents).into_iter()).for_each(|it| self.revoke(it));
        }
    }

    fn revoke(&mut self, identity: u64) {
        self.open(identity);
        self.update(identity, |record, _| _ = record.revoke());
    }

    fn remember(&mut self, identity: u64) {
        self.remembered.push_back(identity);
        if self.remembered.len() > REMEMBERED
            && let Some(oldest) = self.remembered.pop_front()
        {
            self.records.remove(&oldest);
            self.early.remove(&oldest);
        }
    }
}

/// A communicator's place in the service.
pub struct Member(u64);

impl Member {
    /// An intercommunicator's `pml` addresses the remote group, and `local` its own.
    pub fn new(identity: u64, pml: &Arc<PmlComm>, local: Option<&Arc<PmlComm>>) -> Self {
        pml.set_identity(identity);
        let known = Known {
            local: local.unwrap_or(pml).members().clone(),
            remote: local.map(|_| pml.members().clone()),
            contexts: local.into_iter().chain([pml]).map(Arc::downgrade).collect(),
            dependents: Vec::new(),
            is_private: false,
        };
        with_service(|service| {
            service.known.insert(identity, known);
            if let Some(early) = service.early.remove(&identity) {
                service.remembered.retain(|&it| it != identity);
                (early.into_iter())
                    .for_each(|(from, message)| service.receive(identity, from, message));
            }
        });
        Self(identity)
    }

    /// Revokes it on all ranks. The PML must be able to.
    pub fn revoke(&self) {
        with_service(|service| service.revoke(self.0));
    }

    /// Makes it a private communicator that is revoked with `parent`.
    pub fn depend_on(&self, parent: &Self) {
        with_service(|service| {
            service
                .known
                .entry(self.0)
                .and_modify(|it| it.is_private = true);
            (service.known.entry(parent.0)).and_modify(|it| it.dependents.push(self.0));
            service.update(parent.0, |_, _| ());
        });
    }

    /// Lets it outlive the revocation of `parent`.
    pub fn leave(&self, parent: &Self) {
        let forget = |known: &mut Known| known.dependents.retain(|&it| it != self.0);
        with_service(|service| _ = service.known.entry(parent.0).and_modify(forget));
    }

    /// How ballots number its processes.
    pub fn roster(&self) -> Roster {
        with_service(|service| {
            service.open(self.0);
            service.records[&self.0].roster.clone()
        })
    }

    /// Contributes to its next agreement. The decision fails to come only if MPI stops first.
    pub fn vote(&self, ballot: Ballot) -> Receiver<Ballot> {
        let (voter, decision) = oneshot::channel();
        with_service(|service| {
            service.listen();
            service.open(self.0);
            service.update(self.0, |record, _| {
                // A death that the program has been told of must be in the decision.
                record.note_failures(&failed_peers());
                record.vote(ballot, voter);
            });
        });
        decision
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        with_service(|service| {
            service.known.remove(&self.0);
            if service.records.contains_key(&self.0) {
                service.remember(self.0);
            }
        });
    }
}
