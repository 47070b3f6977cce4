//! Making communicators from communicators and groups. Every call here is collective.

use std::sync::Arc;

use trunkline_framework::block_on;

use super::roster::Roster;
use super::{Comm, Heritage};
use crate::raw::error::fail;
use crate::raw::hardware::Resource;
use crate::raw::meeting::label;
use crate::raw::session::process_set;
use crate::raw::{Errhandler, Group, Info, Request, Result, Status, Topology, job};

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
    Some(label((job().ok()?.host, resource, resource.instance()?)))
}

impl Comm {
    fn gather(&self, color: Option<u64>, key: i32) -> impl Future<Output = Result<Roster>> + use<> {
        Roster::gather(
            self.group.clone(),
            self.remote.clone(),
            self.next_occasion(),
            color,
            key,
        )
    }

    pub(super) fn roster(&self, color: Option<u64>, key: i32) -> Result<Roster> {
        block_on(self.gather(color, key))
    }

    /// Copies the attributes now, and leaves the exchange to the future.
    fn duplicate(&self, info: Option<&Info>) -> impl Future<Output = Result<Arc<Self>>> + use<> {
        let attributes = self.attributes.duplicate(self.handle());
        let heritage = Heritage {
            info: info.cloned().unwrap_or_default(),
            topology: self.topology.clone(),
            ..self.heritage()
        };
        let roster = self.gather(None, 0);
        async move {
            let wiring = roster.await?.wire();
            Ok(wiring.into_comm(Heritage {
                attributes: attributes?,
                ..heritage
            }))
        }
    }

    /// A communicator with the same groups, topology and copied attributes, and the hints `info`.
    pub fn dup(&self, info: Option<&Info>) -> Result<Arc<Self>> {
        block_on(self.duplicate(info))
    }

    /// Starts a [`dup`](Self::dup). `deliver` receives the duplicate before the request completes;
    /// it runs inside whichever call makes progress, and must not wait.
    pub fn idup(
        &self,
        info: Option<&Info>,
        deliver: impl FnOnce(Arc<Self>) + Send + 'static,
    ) -> Request {
        let duplicate = self.duplicate(info);
        let task = async move {
            deliver(duplicate.await?);
            Ok(Status::EMPTY)
        };
        // SAFETY: the task owns all that it uses, none of which is tied to a thread.
        unsafe { Request::spawn_woken(self.id, task) }
    }

    /// A communicator for each colour, ordered by key and then by rank. A process with no colour
    /// gets none.
    pub fn split(&self, color: Option<u32>, key: i32) -> Result<Option<Arc<Self>>> {
        self.divide(color.map(u64::from), key, None)
    }

    pub(in crate::raw) fn divide(
        &self,
        color: Option<u64>,
        key: i32,
        topology: Option<Topology>,
    ) -> Result<Option<Arc<Self>>> {
        let roster = self.roster(color, key)?;
        let heritage = Heritage {
            topology: topology.map(Arc::new),
            ..self.heritage()
        };
        Ok(color
            .and_then(|color| roster.select(color))
            .map(|wiring| wiring.into_comm(heritage)))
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
        let named = info.get("mpi_hw_resource_type").and_then(Resource::named);
        let color = match (kind, named) {
            (Some(HardwareUnguided), _) => {
                return Ok(self.split_unguided(key, info)?.map(|(part, _)| part));
            }
            (Some(Shared), _) => color_of(Resource::Host),
            (Some(HardwareGuided | ResourceGuided), Some(resource)) => color_of(resource),
            (Some(ResourceGuided), None) => (info.get("mpi_pset_name"))
                .and_then(|name| process_set(name).ok())
                .map(|set| label((set.peers()[0].id(), set.size()))),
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
        for (resource, name) in Resource::all() {
            let color = color_of(resource);
            let roster = self.roster(color, key)?;
            // All see the same entries, and so stop at the same kind. If one has passed
            // `MPI_UNDEFINED`, and so takes part in one exchange only, that is the first.
            let mut entries = roster.local.iter().chain(roster.remote.iter().flatten());
            if entries.any(|(_, entry)| entry.color != color) {
                let heritage = Heritage {
                    info: info.clone(),
                    ..self.heritage()
                };
                let wiring = color.and_then(|color| roster.select(color));
                return Ok(wiring.map(|wiring| (wiring.into_comm(heritage), name)));
            }
        }
        Ok(None)
    }

    /// A communicator of `group`, called by all of this one. Those outside it get none.
    pub fn create(&self, group: &Group) -> Result<Option<Arc<Self>>> {
        self.require_subgroup(group)?;
        let rank = group.rank();
        // Disjoint groups of an intracommunicator differ in their first members.
        let color = rank.map(|_| {
            if self.is_inter() {
                0
            } else {
                group.peers()[0].id()
            }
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
        let occasion = label((self.identity, "group", tag));
        group
            .rank()
            .map(|_| Self::among(group, None, occasion, self.heritage()))
            .transpose()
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
        let heritage = Heritage {
            errhandler,
            info: info.clone(),
            ..Heritage::default()
        };
        Self::among(group, None, label(tag), heritage).map(Some)
    }

    pub(super) fn among(
        group: &Group,
        remote: Option<Group>,
        occasion: u64,
        heritage: Heritage,
    ) -> Result<Arc<Self>> {
        let roster = block_on(Roster::gather(group.clone(), remote, occasion, None, 0))?;
        Ok(roster.wire().into_comm(heritage))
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
