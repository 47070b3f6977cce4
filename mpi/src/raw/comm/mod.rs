//! Communicators. A [`Comm`] joins a group to a context of the PML and to its collectives.
//!
//! The constructors are in `create`, `inter` and `topology`. All of them end in the agreement on
//! context ids in `context_id`. Between jobs, `card_exchange` runs before that. `recovery` has
//! the calls with which a program goes on after a death.

mod card_exchange;
mod context_id;
mod create;
mod entries;
mod inter;
mod recovery;
mod split;
mod topology;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use bytemuck::Pod;
use trunkline_coll::{Blocks, Coll, Collective::Allgather};
use trunkline_framework::profile::Label;
use trunkline_framework::watchdog::CommRecord;
use trunkline_framework::{PmlComm, RuntimeLocal, block_on};

#[cfg(fuzzing)]
pub use card_exchange::fuzz_card_exchange;
pub(super) use card_exchange::{LeaderLink, exchange_cards};
pub use create::SplitType;

use super::error::fail;
use super::ft;
use super::group_comm::{CallId, stable_hash};
use super::{
    Attributes, Comparison, Errhandler, Error, Group, Guarded, Info, Peer, Result, Route,
    SendBuffer, Topology,
};

/// The hints that a communicator remembers.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

/// The communicators that one rank must find without being given them.
#[derive(Default)]
struct CommTable {
    /// Lets a failed request find its communicator without holding a reference to it.
    by_id: BTreeMap<u32, Weak<Comm>>,
    parent: Option<Arc<Comm>>,
}

/// No communicator may be dropped in `body`, since that takes the lock too.
fn with_table<R>(body: impl FnOnce(&mut CommTable) -> R) -> R {
    static TABLE: RuntimeLocal<Guarded<CommTable>> = RuntimeLocal::new(Guarded::default);
    TABLE.get().with(body)
}

/// In a spawned job, the intercommunicator with its parents, until that is freed.
pub fn parent() -> Option<Arc<Comm>> {
    with_table(|table| table.parent.clone())
}

pub(super) fn set_parent(comm: Arc<Comm>) {
    with_table(|table| table.parent.replace(comm));
}

/// An intracommunicator or an intercommunicator.
pub struct Comm {
    /// Addresses the remote group, if there is one.
    pub(crate) pml: Arc<PmlComm>,
    pub(crate) coll: Coll,
    /// Its name, and what else the report of a stuck job shows of it.
    pub(crate) record: CommRecord,
    pub(super) label: Label,
    /// Copies of figures in `pml`, which save the hot paths a load.
    id: u32,
    rank: i32,
    pub(super) peer_count: u32,
    /// One more than [`max_tag`](super::max_tag).
    pub(super) tag_count: u32,
    group: Group,
    remote: Option<Group>,
    /// The same in every member, and different for every communicator.
    pub(super) identity: u64,
    /// Its place in the protocols that revoke it and agree on it.
    member: ft::Member,
    /// How many collective constructors were called on it.
    constructors: AtomicU64,
    /// Counted apart, since after a death the ranks differ in the constructors that they have called.
    shrinks: AtomicU64,
    handle: AtomicUsize,
    topology: Option<Arc<Topology>>,
    attributes: Attributes,
    send_buffer: SendBuffer,
    settings: Guarded<Settings>,
}

#[derive(Default)]
struct Settings {
    errhandler: Errhandler,
    /// The value of each of the `ASSERTIONS`.
    assertions: [bool; ASSERTIONS.len()],
    /// The dead members, in the order in which the program has been told of them.
    failed: Vec<Peer>,
    /// How many of those it has acknowledged.
    acknowledged: usize,
}

/// What a new communicator takes from its maker.
#[derive(Default)]
struct Inherited {
    errhandler: Errhandler,
    info: Info,
    topology: Option<Arc<Topology>>,
    attributes: Attributes,
}

impl Inherited {
    fn new(errhandler: Errhandler, info: &Info) -> Self {
        Self {
            errhandler,
            info: info.clone(),
            ..Self::default()
        }
    }
}

impl Comm {
    /// The id of no communicator.
    pub const NO_ID: u32 = u32::MAX;

    /// An intercommunicator also has a `remote` group, and a context within the local one.
    fn new(
        pml: PmlComm,
        group: Group,
        remote: Option<(Group, PmlComm)>,
        identity: u64,
        inherited: Inherited,
    ) -> Arc<Self> {
        let (pml, (remote, local)) = (Arc::new(pml), remote.unzip());
        let local = local.map(Arc::new);
        let member = ft::Member::new(identity, &pml, local.as_ref());
        let coll = match local {
            Some(local) => Coll::inter(local, pml.clone()),
            None => Coll::new(pml.clone()),
        };
        let groups = (std::iter::once(&group).chain(&remote)).map(|group| group.shared().clone());
        let comm = Arc::new(Self {
            record: CommRecord::of(pml.context_id(), identity, groups.collect()),
            label: Label::new(),
            id: pml.context_id(),
            rank: pml.rank() as i32,
            peer_count: pml.size(),
            tag_count: super::max_tag() as u32 + 1,
            pml,
            coll,
            group,
            remote,
            identity,
            member,
            constructors: AtomicU64::new(0),
            shrinks: AtomicU64::new(0),
            handle: AtomicUsize::new(0),
            topology: inherited.topology,
            attributes: inherited.attributes,
            send_buffer: SendBuffer::new(),
            settings: Guarded::new(Settings {
                errhandler: inherited.errhandler,
                ..Settings::default()
            }),
        });
        comm.set_info(&inherited.info);
        with_table(|table| table.by_id.insert(comm.id, Arc::downgrade(&comm)));
        comm
    }

    pub(super) fn predefined(pml: PmlComm, name: &str) -> Arc<Self> {
        let group = Group::of(pml.members().clone());
        let comm = Self::new(pml, group, None, stable_hash(name), Inherited::default());
        comm.set_name(name);
        comm
    }

    /// A small number that no other living communicator of this process has.
    #[inline]
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The communicator with an [`id`](Self::id).
    pub fn find(id: u32) -> Option<Arc<Self>> {
        with_table(|table| table.by_id.get(&id)?.upgrade())
    }

    /// The number by which a binding knows it, which callbacks receive as their `owner`.
    pub fn handle(&self) -> usize {
        self.handle.load(Relaxed)
    }

    /// Sets [`handle`](Self::handle).
    pub fn set_handle(&self, handle: usize) {
        self.handle.store(handle, Relaxed);
    }

    /// This process's rank in the local group.
    #[inline]
    pub fn rank(&self) -> i32 {
        self.rank
    }

    /// The size of the local group.
    #[inline]
    pub fn size(&self) -> usize {
        self.group.size()
    }

    /// How many ranks can be addressed: the size of the remote group, if there is one.
    #[inline]
    pub fn peer_count(&self) -> usize {
        self.peer_count as usize
    }

    /// The local group.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// Whether it joins two groups.
    #[inline]
    pub fn is_inter(&self) -> bool {
        self.remote.is_some()
    }

    /// Whether some of the processes that it addresses belong to another job.
    pub(super) fn joins_jobs(&self) -> bool {
        self.pml.joins_jobs()
    }

    /// The other group of an intercommunicator.
    pub fn remote_group(&self) -> Result<&Group> {
        match &self.remote {
            Some(remote) => Ok(remote),
            None => fail!(Comm, "this call needs an intercommunicator"),
        }
    }

    /// Refuses an intercommunicator.
    pub fn require_intra(&self) -> Result<()> {
        if self.is_inter() {
            fail!(
                Comm,
                "this call needs an intracommunicator; see MPI_Intercomm_merge"
            );
        }
        Ok(())
    }

    /// Compares with another communicator.
    pub fn compare(&self, other: &Self) -> Comparison {
        if std::ptr::eq(self, other) {
            return Comparison::Identical;
        }
        let remote = match (&self.remote, &other.remote) {
            (None, None) => Comparison::Identical,
            (Some(own), Some(other)) => own.compare(other),
            _ => Comparison::Unequal,
        };
        let local = self.group.compare(&other.group);
        local.max(remote).max(Comparison::Congruent)
    }

    /// The name, which is empty until one is set.
    pub fn name(&self) -> String {
        self.record.name()
    }

    /// Sets the name. Trailing spaces do not count.
    pub fn set_name(&self, name: &str) {
        self.record.set_name(name.trim_end_matches(' '));
        self.label.reset();
    }

    /// The number by which the profile knows it.
    #[inline(always)]
    pub fn profile_label(&self) -> u32 {
        self.label.number(|| (self.name(), self.size()))
    }

    /// The error handler.
    pub fn errhandler(&self) -> Errhandler {
        self.settings.with(|settings| settings.errhandler.clone())
    }

    /// Replaces the error handler.
    pub fn set_errhandler(&self, errhandler: Errhandler) {
        self.settings
            .with(|settings| std::mem::replace(&mut settings.errhandler, errhandler));
    }

    /// The hints in effect.
    pub fn info(&self) -> Info {
        let values = self.settings.with(|settings| settings.assertions);
        let assertions = ASSERTIONS.into_iter().zip(values.map(|it| it.to_string()));
        let kinds = ("mpi_memory_alloc_kinds", "mpi,system".to_owned());
        assertions.chain([kinds]).collect()
    }

    /// Takes the assertions from `info`, and ignores the rest.
    pub fn set_info(&self, info: &Info) {
        for (index, key) in ASSERTIONS.into_iter().enumerate() {
            if let Some(Ok(value)) = info.get(key).map(str::parse) {
                self.settings.with(|it| it.assertions[index] = value);
            }
        }
    }

    /// The cached attributes. A binding answers for the predefined keys itself.
    pub fn attributes(&self) -> &Attributes {
        &self.attributes
    }

    /// The process topology, if it has one.
    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_deref()
    }

    /// Its own buffer for buffered sends.
    pub fn send_buffer(&self) -> &SendBuffer {
        &self.send_buffer
    }

    /// The process that a send to `rank` reaches.
    fn peer(&self, rank: i32) -> Result<Peer> {
        self.remote.as_ref().unwrap_or(&self.group).peer(rank)
    }

    /// The transports that reach `rank`, and why the others were passed over.
    pub fn route(&self, rank: i32) -> Result<Route> {
        Ok(self.peer(rank)?.route()?)
    }

    /// Deletes the attributes and sends what is buffered. The rest goes with the last reference,
    /// and pending operations still complete.
    pub fn free(&self) -> Result<()> {
        self.attributes.clear(self.handle())?;
        with_table(|table| table.parent.take_if(|parent| std::ptr::eq(&**parent, self)));
        self.send_buffer.flush_for_good()
    }

    /// Every rank's `own`, for the library's own use on an intracommunicator. Collective.
    pub(super) fn allgather_value<T: Pod>(&self, own: T) -> Result<Vec<T>> {
        let mut all = vec![own; self.size()];
        let blocks = Blocks::bytes(all.as_mut_ptr().cast(), size_of::<T>());
        // SAFETY: `all` has a block for each rank, and outlives the wait.
        unsafe { block_on(self.coll.call().run(&Allgather(None, blocks))) }?;
        Ok(all)
    }

    /// What tells the next collective constructor from others.
    pub(super) fn next_call_id(&self) -> CallId {
        let number = self.constructors.fetch_add(1, Relaxed);
        self.own_call(stable_hash((self.identity, number)))
    }

    /// The id of a call that not all members make, of this `kind` and with this `tag`.
    pub(super) fn call_id(&self, (kind, tag): (&str, i32)) -> CallId {
        self.own_call(stable_hash((self.identity, kind, tag)))
    }

    /// The id of a call on this communicator, which its members have made from other things.
    pub(super) fn own_call(&self, hash: u64) -> CallId {
        let parents = [Some(self.id), None];
        CallId { hash, parents }
    }

    fn inherited(&self) -> Inherited {
        Inherited::new(self.errhandler(), &Info::new())
    }
}

impl Error {
    /// The communicator of a failed request, whose handler is the one to call.
    pub fn comm(&self) -> Option<&Arc<Comm>> {
        self.any_comm()?.downcast_ref()
    }

    /// Sets [`comm`](Self::comm), if the communicator with this [`id`](Comm::id) still exists.
    #[cold]
    pub(crate) fn on(self, id: u32) -> Self {
        match id {
            Comm::NO_ID => self,
            _ => self.with_comm(id, Comm::find(id).map(|comm| Arc::new(comm) as _)),
        }
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        with_table(|table| table.by_id.remove(&self.id));
    }
}
