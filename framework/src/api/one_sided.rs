//! Short reads, writes and atomic operations on a peer's memory, which need no call in that peer.
//!
//! The owner publishes the [`OneSidedKeys`] of its [`RegisteredMemory`](super::RegisteredMemory). An
//! origin picks a [`OneSidedLink`] for them, and starts operations on it in a [`Batch`].

use super::request::Request;
use crate::loader::{Module, Outcome};
use crate::proc::Peer;
use crate::runtime::{Runtime, with_worker};
use bytemuck::{Pod, Zeroable};
use trunkline_plugin_sdk::abi::{self, Operation};
use trunkline_plugin_sdk::{Atomicity, Endpoint, Token};

/// The keys to some memory, for up to four of its owner's modules.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct OneSidedKeys([Key; 4]);

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
struct Key {
    key: u64,
    /// One more than the index of the module that made it; 0 if there is no key.
    maker: u32,
    /// Whether atomic operations may use it.
    is_atomic: u32,
}

impl OneSidedKeys {
    /// Atomic operations get the first module that has any, and all that are atomic against it.
    pub(super) fn new(keys: impl Iterator<Item = (&'static Module, u64)>) -> Self {
        let (mut all, mut first) = (Self::default(), None);
        let keys = keys.filter_map(|(it, key)| Some((it.index, it.one_sided()?.atomicity(), key)));
        for (slot, (index, atomicity, key)) in all.0.iter_mut().zip(keys) {
            let is_atomic = match (first, atomicity) {
                (_, Atomicity::None) => false,
                (None, _) => first.replace(atomicity).is_none(),
                (Some(first), _) => [first, atomicity] == [Atomicity::Global; 2],
            };
            *slot = Key {
                key,
                maker: u32::from(index) + 1,
                is_atomic: is_atomic.into(),
            };
        }
        all
    }

    /// Whether no module has registered the memory.
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|it| it.maker == 0)
    }

    /// Only the keys through which all atomic operations are atomic against each other.
    pub fn for_atomics(&self) -> Self {
        Self((self.0).map(|it| {
            if it.is_atomic != 0 {
                it
            } else {
                Key::default()
            }
        }))
    }

    /// The key that works over `link`.
    pub fn over(&self, link: OneSidedLink) -> Option<u64> {
        let maker = u32::from(link.remote) + 1;
        self.0.iter().find(|it| it.maker == maker).map(|it| it.key)
    }

    /// A link from this process, which has made the keys, back to itself.
    pub fn loopback(&self) -> Option<OneSidedLink> {
        let remote = (self.0.iter().find_map(|it| it.maker.checked_sub(1)))? as u8;
        with_worker(|worker| {
            let modules = worker.pml.base.bml.modules();
            let module = modules.iter().find(|it| it.index == remote)?;
            let link = OneSidedLink::new(module, module.one_sided()?.loopback().ok()?, remote)?;
            Some(OneSidedLink {
                is_loopback: true,
                ..link
            })
        })
    }
}

/// Whether this process has a module for one-sided operations, and if so, whether any has atomics.
pub fn one_sided_support() -> Option<bool> {
    with_worker(|worker| {
        let bml = &worker.pml.base.bml;
        // The operations would bypass the checksums.
        let modules = bml.modules().iter().filter(|_| !bml.settings().checked);
        (modules.filter_map(|module| Some(module.one_sided()?.atomicity() != Atomicity::None)))
            .max()
    })
}

/// One module's way to a peer's memory.
#[derive(Clone, Copy)]
pub struct OneSidedLink {
    module: &'static Module,
    endpoint: Endpoint,
    remote: u8,
    is_loopback: bool,
    /// The longest read or write.
    pub max_len: usize,
    /// Whether its own end has atomic operations.
    pub has_atomics: bool,
}

impl Peer {
    /// Its working links that have one-sided operations, the primary first. Those that only stand
    /// by for messages come last, and only `with_standby`.
    pub fn one_sided_links(self, with_standby: bool) -> impl Iterator<Item = OneSidedLink> {
        let mut found = arrayvec::ArrayVec::<_, 8>::new();
        let _unknown_peer = Runtime::current().with_pipe(self.0, |pipe| {
            let links = pipe.links().filter(|_| !pipe.is_checked())?;
            let tier = links.primary().figures.exclusivity;
            let others =
                (links.all.iter().enumerate()).filter(|&(index, _)| index != links.primary);
            let ranked = [links.primary()].into_iter().chain(others.map(|it| it.1));
            let usable =
                ranked.filter(|it| it.usable() && (with_standby || it.figures.exclusivity == tier));
            let usable =
                usable.filter_map(|it| OneSidedLink::new(it.module, it.endpoint, it.remote));
            found.extend(usable.take(found.capacity()));
            Some(())
        });
        found.into_iter()
    }
}

impl OneSidedLink {
    fn new(module: &'static Module, endpoint: Endpoint, remote: u8) -> Option<Self> {
        let calls = module.one_sided()?;
        Some(Self {
            module,
            endpoint,
            remote,
            is_loopback: false,
            max_len: calls.max_len(),
            has_atomics: calls.atomicity() != Atomicity::None,
        })
    }

    /// The place of its module among this process's.
    pub fn index(self) -> u8 {
        self.module.index
    }

    /// Such as `openib:mlx5_0:1`.
    pub fn label(self) -> String {
        self.module.label()
    }

    /// Whether it needs nothing more of the peer; if it does, it starts to connect. `None` if no
    /// connection is to be had.
    pub fn connect(self) -> Option<bool> {
        with_worker(|_| self.module.one_sided()?.connect(self.endpoint).ok())
    }

    /// Opens a batch.
    pub fn batch(self) -> Batch {
        with_worker(|worker| {
            let request = worker.pml.start_moving();
            Batch {
                link: self,
                token: worker.pml.base.bml.batches().open(request),
                request,
                has_started: false,
                is_cut_short: false,
            }
        })
    }
}

/// What to do with remote memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Copy it to the local memory.
    Read,
    /// Overwrite it with the local memory, which is free again at once.
    Write,
    /// Add this to an aligned word of 8 bytes, whose previous value goes to the local memory.
    FetchAdd(u64),
    /// Replace such a word likewise.
    CompareSwap {
        /// Unless the word is this, it stays.
        expected: u64,
        /// Its replacement.
        new: u64,
    },
}

/// Operations on one link that end together. None takes effect unless all earlier writes have.
#[must_use = "a batch must be closed"]
pub struct Batch {
    link: OneSidedLink,
    token: Token,
    request: u32,
    has_started: bool,
    is_cut_short: bool,
}

impl Batch {
    /// Starts an operation, or skips it once the batch has failed. Returns false if it must be
    /// offered again after some progress.
    ///
    /// # Safety
    /// `local` must be valid for its length, which the link must allow: during the call for a
    /// write, and otherwise until the batch's request ends.
    pub unsafe fn offer(
        &mut self,
        access: Access,
        local: *mut [u8],
        remote: u64,
        key: u64,
    ) -> bool {
        let (kind, operand, compare) = match access {
            Access::Read => (abi::OPERATION_READ, 0, 0),
            Access::Write => (abi::OPERATION_WRITE, 0, 0),
            Access::FetchAdd(addend) => (abi::OPERATION_FETCH_ADD, addend, 0),
            Access::CompareSwap { expected, new } => (abi::OPERATION_COMPARE_SWAP, new, expected),
        };
        let (link, token) = (self.link, self.token);
        let operation = Operation {
            kind,
            local: local.cast(),
            len: local.len(),
            remote,
            remote_key: key,
            operand,
            compare,
            token,
        };
        with_worker(|worker| {
            let bml = &mut worker.pml.base.bml;
            // After a failure the module may have connected afresh, and would let this one pass.
            self.is_cut_short |= bml.batches().has_failed(token);
            let Some(calls) = link.module.one_sided().filter(|_| !self.is_cut_short) else {
                self.is_cut_short = true;
                return true;
            };
            link.module.active.set(true);
            // SAFETY: the caller's promise.
            match unsafe { calls.start(link.endpoint, &operation) } {
                Outcome::Done => self.has_started = true,
                Outcome::Pending => {
                    self.has_started = true;
                    bml.expect_in_batch(link.module.index, token);
                }
                // A new connection would wait for the peer.
                Outcome::Again
                    if (calls.connect(link.endpoint)).is_ok_and(|it| it || link.is_loopback) =>
                {
                    return false;
                }
                Outcome::Again | Outcome::Failed(_) => self.is_cut_short = true,
            }
            true
        })
    }

    /// Whether any operation may have reached the peer.
    pub fn has_started(&self) -> bool {
        self.has_started
    }

    /// The request ends after all operations. It is cancelled if one has failed or was skipped; any
    /// that were started may then have taken effect.
    pub fn close(self) -> Request {
        with_worker(|worker| {
            (worker.pml.base.bml).close_batch(self.token, !self.is_cut_short);
            worker.pml.work();
        });
        Request(self.request)
    }
}
