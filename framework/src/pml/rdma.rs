//! Direct copies between the buffers of two processes.

use super::chores::{Chore, Ticket};
use super::frame::Start;
use super::partner::Partner;
use super::requests::Phase;
use super::transfer::Missing;
use super::{Core, Ob1, RequestId, Status};
use crate::bml::Path;
use crate::loader::{Module, Outcome};
use arrayvec::ArrayVec;
use trunkline_plugin_sdk::abi::{ACCESS_READ, ACCESS_WRITE, Bytes};
use trunkline_plugin_sdk::{Endpoint, Registration, Transfer};

/// How many links one message's direct copy is striped over.
const MAX_RAILS: usize = 4;

/// The keys to a buffer, each with the index of the module that made it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Keys(ArrayVec<(u8, u64), MAX_RAILS>);

impl Keys {
    const ONE: usize = 9;
    pub(super) const ENCODED: usize = Self::ONE * MAX_RAILS;

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        self.0
            .iter()
            .flat_map(|&(module, key)| [module].into_iter().chain(key.to_le_bytes()))
    }

    pub fn decode(bytes: &[u8]) -> Self {
        let (keys, _) = bytes.as_chunks::<{ Self::ONE }>();
        let keys = keys.iter().take(MAX_RAILS);
        Self(
            keys.map(|&[module, key @ ..]| (module, u64::from_le_bytes(key)))
                .collect(),
        )
    }

    fn of(&self, module: u8) -> Option<u64> {
        self.0
            .iter()
            .find(|(maker, _)| *maker == module)
            .map(|&(_, key)| key)
    }
}

/// One buffer's registrations.
#[derive(Default)]
pub(crate) struct Registrations(ArrayVec<(&'static Module, Registration), MAX_RAILS>);

impl Registrations {
    /// # Safety
    /// The memory must stay mapped until [`Self::release`].
    unsafe fn add(
        &mut self,
        module: &'static Module,
        base: *mut u8,
        len: usize,
        access: u32,
    ) -> Option<Registration> {
        if self.0.is_full() {
            return None;
        }
        // SAFETY: the caller keeps the memory.
        let registration = unsafe { module.register(base, len, access) }?;
        self.0.push((module, registration));
        Some(registration)
    }

    /// Registers a message on the chosen links, and tells the receiver how to read it.
    ///
    /// # Safety
    /// `start.total` bytes at `base` must stay readable until [`Self::release`].
    pub(super) unsafe fn offer(
        &mut self,
        path: &Path,
        base: *mut u8,
        checked: bool,
        start: &mut Start,
    ) {
        for (_, link) in path.chosen() {
            // SAFETY: the caller keeps the memory.
            unsafe { self.add(link.module, base, start.total, ACCESS_READ) };
        }
        (start.address, start.keys) = (base as u64, self.keys());
        if checked && !start.keys.is_empty() {
            // SAFETY: the caller vouches for the range.
            start.checksum = crc32c::crc32c(unsafe {
                Bytes {
                    data: base,
                    len: start.total,
                }
                .as_slice()
            });
        }
    }

    pub fn keys(&self) -> Keys {
        Keys(
            self.0
                .iter()
                .map(|(module, registration)| (module.index, registration.key))
                .collect(),
        )
    }

    pub fn release(&mut self) {
        self.0
            .drain(..)
            .for_each(|(module, registration)| module.deregister(registration));
    }
}

/// A transfer that a module has yet to accept.
pub(super) struct Attempt {
    module: &'static Module,
    endpoint: Endpoint,
    transfer: Transfer,
    put: bool,
}

/// A one-sided transfer.
pub(super) struct DirectCopy {
    request: RequestId,
    registrations: Registrations,
}

impl Core {
    /// Starts to read a matched message, striped by bandwidth.
    pub(super) fn fetch(&mut self, partner: &mut Partner, receive: u32) {
        self.connect(partner);
        let incoming = &mut self.receives[receive as usize];
        let (Some(base), Some(channel)) = (incoming.buffer.as_contiguous(), &partner.channel)
        else {
            return self.read_ended(receive, false);
        };
        let (mut next, end) = (incoming.missing.tail.start, incoming.missing.tail.end);
        let mut rails = ArrayVec::<_, MAX_RAILS>::new();
        for (_, link) in channel.path.chosen() {
            let Some(key) = incoming.start.keys.of(link.remote) else {
                continue;
            };
            // SAFETY: the receiver keeps the buffer until its request ends, after the release.
            let registration = unsafe {
                incoming
                    .registrations
                    .add(link.module, base, end, ACCESS_WRITE)
            };
            rails.extend(registration.map(|registration| (link, registration.handle, key)));
        }
        let mut bandwidth: u128 = rails
            .iter()
            .map(|(link, ..)| u128::from(link.figures.bandwidth_mbps.max(1)))
            .sum();
        let mut attempts = ArrayVec::<_, MAX_RAILS>::new();
        for (link, local_handle, remote_key) in rails {
            let share = u128::from(link.figures.bandwidth_mbps.max(1));
            let len = ((end - next) as u128 * share / bandwidth) as usize;
            let transfer = Transfer {
                local: base.wrapping_add(next),
                local_handle,
                remote: incoming.start.address.wrapping_add(next as u64),
                remote_key,
                len,
                token: Ticket::Read(receive).token(),
            };
            attempts.extend((len > 0).then_some(Attempt {
                module: link.module,
                endpoint: link.endpoint,
                transfer,
                put: false,
            }));
            (next, bandwidth) = (next + len, bandwidth - share);
        }
        let any = !attempts.is_empty();
        incoming.reads += attempts.len() as u32;
        attempts
            .into_iter()
            .for_each(|attempt| self.attempt(partner, attempt));
        // Ends the count that stood for this call.
        self.read_ended(receive, any);
    }

    /// Offers a transfer to its module, and again later if that has no room.
    pub(super) fn attempt(&mut self, partner: &mut Partner, attempt: Attempt) {
        let Attempt {
            module,
            endpoint,
            transfer,
            put,
        } = attempt;
        let path = partner.channel.as_ref().map(|channel| &channel.path);
        let usable = path.and_then(|path| Some(path.links[path.link_of(module.index)?].usable()));
        module.active.set(true);
        // SAFETY: the local range stays registered until the transfer's ticket is completed.
        let start = || unsafe { module.transfer(endpoint, &transfer, put) };
        match (usable == Some(true)).then(start) {
            Some(Outcome::Pending) => self.pending.push_back((module.index, transfer.token)),
            Some(Outcome::Again) => {
                partner.attempts.push(attempt);
                self.list_sending(partner);
            }
            Some(Outcome::Done) => self.add_chore(Chore::Complete(transfer.token, true)),
            Some(Outcome::Failed(_)) | None => {
                self.add_chore(Chore::Complete(transfer.token, false))
            }
        }
    }

    /// Books the end of one read. After the last, a message that is not whole is asked for in chunks.
    pub(super) fn read_ended(&mut self, receive: u32, succeeded: bool) {
        let Some(incoming) = self.receives.get_mut(receive as usize) else {
            return;
        };
        incoming.reads -= 1;
        incoming.read_failed |= !succeeded;
        if incoming.reads > 0 {
            return;
        }
        if let Some(data) = incoming
            .buffer
            .as_contiguous()
            .filter(|_| self.wire.checked && !incoming.read_failed)
        {
            // SAFETY: under `csum` only a message that fits is read, and all of it.
            let message = unsafe {
                Bytes {
                    data,
                    len: incoming.start.total,
                }
                .as_slice()
            };
            if crc32c::crc32c(message) != incoming.start.checksum {
                incoming.read_failed = true;
                let modules: Vec<_> = incoming
                    .registrations
                    .0
                    .iter()
                    .map(|(module, _)| module.label())
                    .collect();
                let peer = incoming.peer;
                self.report_damage(peer, &modules.join(" or "));
            }
        }
        let incoming = &mut self.receives[receive as usize];
        incoming.registrations.release();
        if incoming.read_failed {
            self.add_chore(Chore::AskForChunks(receive));
        } else {
            (incoming.missing, incoming.owes_done) = (Missing::default(), true);
            self.add_chore(Chore::SettleReceive(receive));
        }
    }

    pub(super) fn direct_copy_ended(&mut self, copy: u32, succeeded: bool) {
        if let Some(mut copy) = self.direct_copies.try_remove(copy as usize) {
            copy.registrations.release();
            self.requests.complete(
                copy.request,
                if succeeded {
                    Status::EMPTY
                } else {
                    Status::CANCELLED
                },
            );
        }
    }
}

impl Ob1 {
    /// Registers memory with every module that can copy directly.
    ///
    /// # Safety
    /// The memory must stay mapped until the registrations are released.
    pub unsafe fn expose(&mut self, base: *mut u8, len: usize) -> Registrations {
        let mut registrations = Registrations::default();
        // A one-sided copy would bypass the checksums.
        for module in self
            .core
            .transports
            .modules
            .iter()
            .filter(|module| module.has_rdma() && !self.core.wire.checked)
        {
            // SAFETY: the caller keeps the memory.
            unsafe { registrations.add(module, base, len, ACCESS_WRITE) };
        }
        registrations
    }

    /// Starts a one-sided copy over a peer's primary link, if that can make one.
    ///
    /// # Safety
    /// `local` must stay valid until the request ends, and the peer must have exposed `remote`.
    pub unsafe fn copy_directly(
        &mut self,
        peer: u32,
        local: Bytes,
        remote: u64,
        keys: &Keys,
        put: bool,
    ) -> Option<RequestId> {
        let link = self.path(peer).ok()?.primary();
        let (module, endpoint, remote_key) = (link.module, link.endpoint, keys.of(link.remote)?);
        let (base, len) = (local.data.cast_mut(), local.len);
        let mut registrations = Registrations::default();
        // SAFETY: the caller keeps the memory.
        let local_handle = unsafe {
            registrations.add(
                module,
                base,
                len,
                if put { ACCESS_READ } else { ACCESS_WRITE },
            )
        }?
        .handle;
        let request = self.core.requests.start_bare(Phase::Moving);
        let token = Ticket::Copy(self.core.direct_copies.insert(DirectCopy {
            request,
            registrations,
        }) as u32)
        .token();
        let transfer = Transfer {
            local: base,
            local_handle,
            remote,
            remote_key,
            len,
            token,
        };
        self.core.attempt(
            self.partners.get(peer),
            Attempt {
                module,
                endpoint,
                transfer,
                put,
            },
        );
        self.stir();
        self.work();
        Some(request)
    }
}
