//! Going on after a rank's death, in a job that was started with `mpirun --with-ft ulfm`.

use std::sync::atomic::AtomicPtr;

use super::profile::{Kind, Profiled};
use super::{Communicator, Pending, Scope};
use crate::raw::{Group, Result};

impl Communicator {
    /// Makes its pending and later operations fail on all ranks with
    /// [`Revoked`](crate::FtClass::Revoked), except [`agree`](Self::agree) and [`shrink`](Self::shrink).
    /// One rank's call is enough, and does not wait.
    #[track_caller]
    pub fn revoke(&self) -> Result<()> {
        let _call = Profiled::on_comm(&"MPIX_Comm_revoke", &self.raw, Kind::Other, 0);
        self.raw.revoke()
    }

    /// Whether this rank has revoked it, or has heard that another has.
    pub fn is_revoked(&self) -> bool {
        self.raw.is_revoked()
    }

    /// The ranks that this one knows to be dead, in the order in which it has heard of them. Those of an
    /// intercommunicator are ranks of the remote group.
    pub fn failed_ranks(&self) -> Vec<usize> {
        self.ranks_of(&self.raw.failed())
    }

    /// Acknowledges the deaths that this rank knows of, and returns those ranks. They no longer interrupt
    /// a receive from [`Any`](super::Any).
    pub fn acknowledge_failures(&self) -> Vec<usize> {
        self.raw.acknowledge_failed(usize::MAX);
        self.ranks_of(&self.raw.acknowledged())
    }

    fn ranks_of(&self, group: &Group) -> Vec<usize> {
        let addressed = self.raw.remote_group().unwrap_or(self.raw.group());
        let ranks = group
            .peers()
            .iter()
            .filter_map(|&peer| addressed.rank_of(peer));
        ranks.map(|rank| rank as usize).collect()
    }

    /// Replaces `flags` by the bitwise AND of all living ranks' flags. Collective.
    ///
    /// All get the same flags and the same outcome. That is an error if a rank has died and not all had
    /// [acknowledged](Self::acknowledge_failures) it; the flags are set even then.
    #[track_caller]
    pub fn agree(&self, flags: &mut u32) -> Result<()> {
        let _call = Profiled::on_comm(&"MPIX_Comm_agree", &self.raw, Kind::Other, 0);
        let (agreed, outcome) = self.raw.agree(*flags as i32);
        *flags = agreed as u32;
        outcome
    }

    /// Starts an [`agree`](Self::agree). Waiting for it gives `flags` back.
    #[track_caller]
    pub fn start_agree<'scope>(
        &'scope self,
        scope: &Scope<'scope, '_>,
        flags: &'scope mut u32,
    ) -> Pending<'scope, &'scope mut u32> {
        let call = Profiled::on_comm(&"MPIX_Comm_iagree", &self.raw, Kind::Other, 0);
        let (own, place) = (*flags as i32, AtomicPtr::new(flags));
        // SAFETY: the scope finishes the request while `flags` is borrowed, and only the completed
        // request gives it back.
        let deliver = move |agreed| unsafe { *place.into_inner() = agreed as u32 };
        scope.track(self.raw.iagree(own, deliver), &call, flags)
    }

    /// A communicator of the living ranks, in their order. Collective.
    ///
    /// All get the same one. A rank that dies during the call may be in it, and then fails its first use.
    ///
    /// ```
    /// use trunkline::{Communicator, Operator, Result};
    ///
    /// /// How many ranks are left, whoever dies meanwhile.
    /// fn count(comm: &mut Communicator) -> Result<u32> {
    ///     loop {
    ///         let mut count = [1];
    ///         let mut has_worked = comm.all_reduce(&mut count, &Operator::SUM).is_ok().into();
    ///         if comm.agree(&mut has_worked).is_ok() && has_worked == 1 {
    ///             return Ok(count[0]);
    ///         }
    ///         *comm = comm.shrink()?;
    ///     }
    /// }
    /// assert_eq!(trunkline::run(|world| count(&mut world.clone())).unwrap(), 1);
    /// ```
    #[track_caller]
    pub fn shrink(&self) -> Result<Self> {
        let _call = Profiled::on_comm(&"MPIX_Comm_shrink", &self.raw, Kind::Other, 0);
        Ok(self.child(self.raw.shrink()?))
    }

    /// Starts a [`shrink`](Self::shrink), which replaces `shrunk` by the new communicator. Waiting for it
    /// gives that back.
    #[track_caller]
    pub fn start_shrink<'scope>(
        &'scope self,
        scope: &Scope<'scope, '_>,
        shrunk: &'scope mut Self,
    ) -> Pending<'scope, &'scope mut Self> {
        let call = Profiled::on_comm(&"MPIX_Comm_ishrink", &self.raw, Kind::Other, 0);
        let place = AtomicPtr::new(&raw mut shrunk.raw);
        // SAFETY: as in `start_agree`.
        let deliver = move |made| unsafe { *place.into_inner() = made };
        scope.track(self.raw.ishrink(deliver), &call, shrunk)
    }
}
