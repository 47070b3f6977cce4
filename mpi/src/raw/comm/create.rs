//! Making communicators from communicators and groups. Every call here is collective.

use std::future::ready;
use std::sync::Arc;

use trunkline_framework::{Resource, block_on, on_program_threads};

use super::context_id::Agreement;
use super::{Comm, Inherited};
use crate::raw::error::fail;
use crate::raw::group::process_set;
use crate::raw::group_comm::{CallId, stable_hash};
use crate::raw::hardware::{resource_named, resources};
use crate::raw::{Errhandler, Group, Info, Result, Topology, job};

/// What the processes of a new communicator have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SplitType {
    /// A host.
    Shared,
    /// The hardware named by the hint `mpi_hw_resource_type`.
    HardwareGuided,
    /// The largest piece of hardware that does not hold them all.
    HardwareUnguided,
    /// As `HardwareGuided`, or the process set named by the hint `mpi_pset_name`.
    ResourceGuided,
}

/// Equal for the processes that are confined to one instance of `resource`.
fn color_of(resource: Resource) -> Option<u64> {
    let (host, instance) = (job().ok()?.host, resource.instance()?);
    Some(stable_hash((host, resource, instance)))
}

impl Comm {
    fn start_exchange(
        &self,
        color: Option<u64>,
        key: i32,
    ) -> impl Future<Output = Result<Agreement>> + use<> {
        let (group, remote) = (self.group.clone(), self.remote.clone());
        Agreement::reach(group, remote, self.next_call_id(), color, key)
    }

    fn exchange(&self, color: Option<u64>, key: i32) -> Result<Agreement> {
        block_on(self.start_exchange(color, key))
    }

    /// Copies the attributes now, and leaves the exchange to the future.
    pub(in crate::raw) fn duplicate(
        &self,
        info: Option<&Info>,
    ) -> impl Future<Output = Result<Arc<Self>>> + use<> {
        let attributes = self.attributes.duplicate(self.handle());
        let inherited = Inherited {
            info: info.cloned().unwrap_or_default(),
            topology: self.topology.clone(),
            ..self.inherited()
        };
        let agreement = self.start_exchange(None, 0);
        async move {
            let agreement = agreement.await;
            // What follows may run the program's callbacks, if only by dropping things.
            on_program_threads(ready(())).await;
            Ok(agreement?.into_comm(Inherited {
                attributes: attributes?,
                ..inherited
            }))
        }
    }

    /// A communicator with the same groups, topology and copied attributes, and the hints `info`.
    pub fn dup(&self, info: Option<&Info>) -> Result<Arc<Self>> {
        block_on(self.duplicate(info))
    }

    /// A communicator for each colour, ordered by key and then by rank. A process with no colour
    /// gets none.
    pub fn split(&self, color: Option<u32>, key: i32) -> Result<Option<Arc<Self>>> {
        self.divide(color.map(u64::from), key, None)
    }

    /// Has `build` make a window or a file from a communicator of the same ranks. Unlike a duplicate,
    /// that runs none of the program's attribute callbacks.
    ///
    /// A death or a revocation may fail this on some ranks only. Those revoke the copy, so that the
    /// others never wait for them.
    pub(in crate::raw) fn with_private_copy<T>(
        &self,
        build: impl FnOnce(Arc<Self>) -> Result<T>,
    ) -> Result<T> {
        self.require_intra()?;
        let private = self.own_part(0, None)?;
        private.member.depend_on(&self.member);
        let built = build(private.clone());
        private.member.leave(&self.member);
        if built
            .as_ref()
            .is_err_and(|error| error.ft_class().is_some())
        {
            private.abandon();
        }
        built
    }

    /// The ranks of an intracommunicator on this one's host. If the launcher has said which those are,
    /// no message leaves the host. It is revoked with this one.
    pub(in crate::raw) fn host_part(&self) -> Result<Arc<Self>> {
        let part = match self.pml.placement() {
            None => self.own_part(job()?.host, None)?,
            Some(placement) => {
                let ranks = (placement.order()).slice(placement.positions(placement.own().0));
                let group = self.group.subgroup(&ranks.collect());
                Self::among(&group, None, self.next_call_id(), self.inherited())?
            }
        };
        part.member.depend_on(&self.member);
        Ok(part)
    }

    /// This rank's part of an intracommunicator in which every rank has a colour.
    pub(super) fn own_part(&self, color: u64, topology: Option<Topology>) -> Result<Arc<Self>> {
        Ok((self.divide(Some(color), 0, topology)?).expect("this rank gave a colour"))
    }

    pub(super) fn divide(
        &self,
        color: Option<u64>,
        key: i32,
        topology: Option<Topology>,
    ) -> Result<Option<Arc<Self>>> {
        let agreement = self.exchange(color, key)?;
        let inherited = Inherited {
            topology: topology.map(Arc::new),
            ..self.inherited()
        };
        let part = color.and_then(|color| agreement.select(color));
        Ok(part.map(|part| part.into_comm(inherited)))
    }

    /// Splits by where processes run. One that may run on several instances of the hardware, or
    /// that names hardware which is not known, gets no communicator.
    pub fn split_type(
        &self,
        kind: Option<SplitType>,
        key: i32,
        info: &Info,
    ) -> Result<Option<Arc<Self>>> {
        use SplitType::{HardwareGuided, HardwareUnguided, ResourceGuided, Shared};
        let named = info.get("mpi_hw_resource_type").and_then(resource_named);
        let color = match (kind, named) {
            (Some(HardwareUnguided), _) => {
                return Ok(self.split_unguided(key, info)?.map(|(part, _)| part));
            }
            (Some(Shared), _) => color_of(Resource::Host),
            (Some(HardwareGuided | ResourceGuided), Some(resource)) => color_of(resource),
            (Some(ResourceGuided), None) => (info.get("mpi_pset_name"))
                .and_then(|name| process_set(name).ok())
                .map(|set| stable_hash((set.shared().get(0).id(), set.size()))),
            (Some(HardwareGuided), None) | (None, _) => None,
        };
        let part = self.divide(color, key, None)?;
        Ok(part.inspect(|part| part.set_info(info)))
    }

    /// Splits by the largest kind of hardware of which no instance holds all the processes, and
    /// tells that kind's name.
    pub fn split_unguided(
        &self,
        key: i32,
        info: &Info,
    ) -> Result<Option<(Arc<Self>, &'static str)>> {
        for (resource, name) in resources() {
            let color = color_of(resource);
            let agreement = self.exchange(color, key)?;
            // All get the same answer, and so stop at the same kind. If one has passed
            // `MPI_UNDEFINED`, and so takes part in one exchange only, that is the first.
            if agreement.has_other_than(color) {
                let inherited = Inherited::new(self.errhandler(), info);
                let part = color.and_then(|color| agreement.select(color));
                return Ok(part.map(|part| (part.into_comm(inherited), name)));
            }
        }
        Ok(None)
    }

    /// A communicator of `group`, called by all of this one. Those outside it get none.
    pub fn create(&self, group: &Group) -> Result<Option<Arc<Self>>> {
        self.require_subgroup(group)?;
        let rank = group.rank();
        // Disjoint groups of an intracommunicator differ in their first members.
        let color = rank.map(|_| match self.is_inter() {
            true => 0,
            false => group.shared().get(0).id(),
        });
        self.divide(color, rank.unwrap_or(0), None)
    }

    /// Like [`create`](Self::create), but only the members of `group` need call.
    pub fn create_group(&self, group: &Group, tag: i32) -> Result<Option<Arc<Self>>> {
        self.require_intra()?;
        self.require_subgroup(group)?;
        if tag < 0 {
            fail!(Tag, "the tag {tag} is negative");
        }
        let call_id = self.call_id(("group", tag));
        let make = |_| Self::among(group, None, call_id, self.inherited());
        group.rank().map(make).transpose()
    }

    /// A communicator of `group`, with no parent. The empty group gives none.
    pub fn from_group(
        group: &Group,
        tag: &str,
        info: &Info,
        errhandler: Errhandler,
    ) -> Result<Option<Arc<Self>>> {
        if group.size() == 0 {
            return Ok(None);
        }
        let inherited = Inherited::new(errhandler, info);
        Self::among(group, None, CallId::of(tag), inherited).map(Some)
    }

    pub(super) fn among(
        group: &Group,
        remote: Option<Group>,
        call_id: CallId,
        inherited: Inherited,
    ) -> Result<Arc<Self>> {
        let agreement = block_on(Agreement::reach(group.clone(), remote, call_id, None, 0))?;
        Ok(agreement.into_comm(inherited))
    }

    fn require_subgroup(&self, group: &Group) -> Result<()> {
        if !group.is_within(&self.group) {
            fail!(
                Group,
                "the group has members that are not in the communicator"
            );
        }
        Ok(())
    }
}
