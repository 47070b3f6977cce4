//! The agreement on context ids, with which every constructor of a communicator ends.
//!
//! The members of a large intracommunicator settle on one id for all, usually in one allreduce. That
//! also tells them whether their colours and keys leave the group as it is; if not, `split` sorts
//! them. Other communicators gather a table of [`Entries`], which always takes one exchange.

use std::sync::Arc;

use trunkline_framework::{Context, PmlComm};

use super::entries::{Entries, nonce};
use super::split::sort_by_color;
use super::{Comm, Inherited};
use crate::raw::group_comm::{CallId, GroupComm, stable_hash};
use crate::raw::{Group, Result};

/// The most processes for which a table is no larger than the allreduce's operands.
const FEW: usize = 8;

pub(super) enum Agreement {
    Gathered(Entries),
    Reduced {
        context: Context,
        /// Those with this process's colour.
        part: Group,
        identity: u64,
        colors_differ: bool,
    },
}

/// Whether all members have the same of each of `values`, and the highest of each.
async fn compare<const N: usize>(
    members: &GroupComm,
    values: [i64; N],
) -> Result<([bool; N], [i64; N])> {
    // The least complement is that of the highest value.
    let mut least = [values, values.map(|value| !value)];
    members.minimum(least.as_flattened_mut()).await?;
    let highest = least[1].map(|value| !value);
    Ok((
        std::array::from_fn(|it| least[0][it] == highest[it]),
        highest,
    ))
}

/// What a process that has no id left compares.
const NO_ID: i64 = u32::MAX as i64;

fn id_of(context: &Option<Context>) -> i64 {
    context.as_ref().map_or(NO_ID, |it| it.id().into())
}

impl Agreement {
    /// Collective over `group` and `remote`.
    pub async fn reach(
        group: Group,
        remote: Option<Group>,
        call_id: CallId,
        color: Option<u64>,
        key: i32,
    ) -> Result<Self> {
        if remote.is_none() && group.size() > FEW {
            let members = GroupComm::new(&group, call_id)?;
            members.check()?;
            if !members.joins_jobs()
                && let Some(agreement) =
                    Box::pin(Self::reduce(&members, &group, color, key)).await?
            {
                return Ok(agreement);
            }
        }
        let entries = Entries::gather(group, remote, call_id, color, key);
        entries.await.map(Self::Gathered)
    }

    /// `None` if the members find no common id, as when other threads take the ones that they try.
    async fn reduce(
        members: &GroupComm,
        group: &Group,
        color: Option<u64>,
        key: i32,
    ) -> Result<Option<Self>> {
        let mut context = Context::allocate().ok();
        let values = [
            id_of(&context),
            Context::first_unused().into(),
            color.is_some().into(),
            color.unwrap_or(0) as i64,
            key.into(),
            i64::from(key) - i64::from(group.rank().unwrap_or(0)),
            nonce() as i64,
        ];
        let (are_equal, [highest_id, unused, .., nonce]) = compare(members, values).await?;
        let [
            mut has_one_id,
            _,
            same_presence,
            same_color,
            same_key,
            keys_rise,
            _,
        ] = are_equal;
        // An id that one member has recycled is likely to be free on the others, and a new one is sure to be.
        for least in [highest_id, unused] {
            if !has_one_id {
                if id_of(&context) != least {
                    context = Context::allocate_from(least as u32).ok();
                }
                ([has_one_id], _) = compare(members, [id_of(&context)]).await?;
            }
        }
        let Some(context) = context.filter(|_| has_one_id) else {
            return Ok(None);
        };
        let colors_differ = !(same_presence && same_color);
        let part = match colors_differ || !(same_key || keys_rise) {
            true => group.subgroup(&sort_by_color(members, color, key).await?),
            false => group.clone(),
        };
        Ok(Some(Self::Reduced {
            identity: stable_hash((nonce, color)),
            context,
            part,
            colors_differ,
        }))
    }

    /// Whether some process has given another colour than this one's `color`.
    pub fn has_other_than(&self, color: Option<u64>) -> bool {
        match self {
            Self::Gathered(entries) => {
                let mut all = entries.local.iter().chain(entries.remote.iter().flatten());
                all.any(|(_, entry)| entry.color() != color)
            }
            Self::Reduced { colors_differ, .. } => *colors_differ,
        }
    }

    /// Keeps the processes of this one's `color`, ordered by key. `None` if a side is left empty.
    pub fn select(self, color: u64) -> Option<Self> {
        match self {
            Self::Gathered(entries) => entries.select(color).map(Self::Gathered),
            Self::Reduced { .. } => Some(self),
        }
    }

    /// The communicator of the processes that are left, which include this one.
    pub fn into_comm(self, inherited: Inherited) -> Arc<Comm> {
        match self {
            Self::Gathered(entries) => entries.into_comm(inherited),
            Self::Reduced {
                context,
                part,
                identity,
                ..
            } => {
                let rank = part.rank().expect("this process is listed") as u32;
                let pml = PmlComm::of(context, rank, part.shared().clone(), &[]);
                Comm::new(pml, part, None, identity, inherited)
            }
        }
    }
}
