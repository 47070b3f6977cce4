//! Synchronisation: fences, post-start-complete-wait, locks and flushes.

use std::iter::once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use mca_params::{Parameter, Value};
use trunkline_framework::{
    RuntimeLocal, block_on, may_have_faults, progress, survives_deaths, tick, wait_for,
    with_parameters,
};

use super::LockKind;
use super::mapped_locks::MappedLock;
use super::origin::Origin;
use super::reduce::roll_call;
use super::segment::is_listed;
use super::target::TargetSide;
use super::win::{Backend, Epochs, Flavor, Notice, Route, Window};
use super::wire::{COMPLETED, FREEING, POSTED};
use crate::raw::error::fail;
use crate::raw::{Collective, Group, PROC_NULL, Result, Status};

/// The parameter `mpi_lazy_locks`.
static LAZY_LOCKS: RuntimeLocal<bool> = RuntimeLocal::new(|| {
    let is_off = |it: &Parameter| matches!(it.value, Value::Bool(false));
    !with_parameters(|registry| registry.get("mpi_lazy_locks").is_some_and(is_off))
});

impl Epochs {
    fn is_passive(&self) -> bool {
        self.all_locked.is_some() || !self.locked.is_empty()
    }

    #[inline(always)]
    fn locks(&self, rank: usize) -> bool {
        self.all_locked.is_some() || self.locked.contains_key(&rank)
    }
}

impl Window {
    /// Completes all ranks' accesses, and opens an epoch unless this fence is the `last`.
    pub fn fence(&self, last: bool) -> Result<()> {
        self.require_no_epoch("there can be no fence")?;
        self.epochs.with(|epochs| epochs.fenced = !last);
        // The barrier alone orders loads and stores.
        let flushed = self.origin().map_or(Ok(()), Origin::flush_all);
        // SAFETY: a barrier has no buffers.
        block_on(unsafe { self.comm.coll.call().run(&Collective::Barrier) })?;
        flushed
    }

    /// Lets `origins` access this rank's memory until [`wait`](Self::wait). `unchecked` is
    /// `MPI_MODE_NOCHECK`, which they must give too.
    pub fn post(&self, origins: &Group, unchecked: bool) -> Result<()> {
        let origins = self.ranks_of(origins)?;
        if self.with_epochs(|epochs| epochs.posted.is_some())? {
            fail!(RmaSync, "the last MPI_Win_post has not been waited for");
        }
        let expect = |&origin| match self.completes_in_line(origin) {
            Some(_) => Notice::Operation(origin),
            None => Notice::Message(self.expect(origin as i32, COMPLETED)),
        };
        let notices = origins.iter().map(expect).collect();
        self.epochs.with(|epochs| epochs.posted = Some(notices));
        if !unchecked {
            // The epoch is open in any case, and its end reports an origin that has failed.
            let _told = self.notify(origins, POSTED);
        }
        Ok(())
    }

    /// Waits until `targets` have posted, and may then access them until
    /// [`complete`](Self::complete).
    pub fn start(&self, targets: &Group, unchecked: bool) -> Result<()> {
        let mut targets = self.ranks_of(targets)?;
        if self.with_epochs(|epochs| epochs.started.is_some() || epochs.is_passive())? {
            fail!(
                RmaSync,
                "MPI_Win_start was called while a lock or an earlier start holds"
            );
        }
        self.require_alive(None)?;
        if !unchecked && let Err(error) = self.hear_from(targets.iter().copied(), POSTED) {
            // No epoch begins, so the other targets must not wait for its end.
            let _told = self.end_access(&targets);
            return Err(error);
        }
        targets.sort_unstable();
        self.epochs.with(|epochs| epochs.started = Some(targets));
        Ok(())
    }

    /// Ends the epoch of [`start`](Self::start).
    pub fn complete(&self) -> Result<()> {
        let Some(targets) = self.with_epochs(|epochs| epochs.started.take())? else {
            fail!(RmaSync, "MPI_Win_complete was called without MPI_Win_start");
        };
        self.end_access(&targets)
    }

    /// The two sides, if the end of an epoch with `rank` is an operation. That saves the round trip
    /// of a flush, which only a dynamic window needs for its errors, and the first release expects.
    fn completes_in_line(&self, rank: usize) -> Option<(&Origin, &TargetSide)> {
        match &self.backend {
            Backend::Remote { target_side, .. }
                if self.flavor != Flavor::Dynamic && !self.may_lose_ranks =>
            {
                Some((self.origin_to(rank)?, target_side))
            }
            _ => None,
        }
    }

    fn end_access(&self, targets: &[usize]) -> Result<()> {
        let mut outcome = Ok(());
        for &target in targets {
            if let Some((origin, _)) = self.completes_in_line(target) {
                outcome = outcome.and(origin.complete(target));
            }
        }
        let others = targets.iter().copied();
        let others = others.filter(|&target| self.completes_in_line(target).is_none());
        outcome = outcome.and(match self.origin() {
            Some(origin) => origin.flush(others.clone()),
            None => Ok(()),
        });
        if others.clone().next().is_some() {
            order_accesses();
        }
        outcome = outcome.and(self.notify(others, COMPLETED));
        let drain = |origin: &Origin| origin.drain(targets.iter().copied());
        outcome.and(self.origin().map_or(Ok(()), drain))
    }

    /// Ends the epoch of [`post`](Self::post), once all origins have completed.
    pub fn wait(&self) -> Result<()> {
        wait_for(|| self.end_exposure().transpose())
    }

    /// Like [`wait`](Self::wait), but returns false instead of waiting.
    pub fn test(&self) -> Result<bool> {
        progress();
        Ok(self.end_exposure()?.is_some())
    }

    fn end_exposure(&self) -> Result<Option<()>> {
        // An origin that has heard of a death may never begin its epoch.
        if let Err(error) = self.require_alive(None) {
            self.with_epochs(|epochs| epochs.posted.take())?;
            return Err(error);
        }
        let has_come = |notice: &Notice| match notice {
            Notice::Message(request) => request.peek().is_some(),
            Notice::Operation(origin) => self.has_failed(*origin),
        };
        let is_executed = |notice: &mut Notice| {
            matches!(*notice, Notice::Operation(origin)
                if self.completes_in_line(origin).is_some_and(|(_, it)| it.take_completion(origin)))
        };
        let notices = self.with_epochs(|epochs| match &mut epochs.posted {
            Some(notices) => {
                notices.retain_mut(|notice| !is_executed(notice));
                Ok(epochs
                    .posted
                    .take_if(|notices| notices.iter().all(has_come)))
            }
            None => fail!(RmaSync, "there is no MPI_Win_post to wait for"),
        })??;
        let Some(notices) = notices else {
            return Ok(None);
        };
        let fault = notices.into_iter().find_map(|notice| match notice {
            Notice::Message(mut request) => request.take()?.fault,
            Notice::Operation(origin) => self.comm.pml.peer(origin as u32).fault(),
        });
        fault.map_or(Ok(Some(())), |fault| Err(fault.into()))
    }

    /// Waits for a lock on `rank`'s memory, unless it is `unchecked`, and opens an epoch.
    pub fn lock(&self, kind: LockKind, rank: i32, unchecked: bool) -> Result<()> {
        if rank == PROC_NULL {
            return Ok(());
        }
        let rank = self.member(rank)?;
        if self.with_epochs(|epochs| epochs.locks(rank) || epochs.started.is_some())? {
            fail!(
                RmaSync,
                "an epoch for access to rank {rank} is open already"
            );
        }
        self.require_alive(Some(rank))?;
        let held = (!unchecked).then_some(kind);
        held.map_or(Ok(()), |kind| self.acquire(rank, kind))?;
        self.epochs.with(|epochs| {
            epochs.fenced = false;
            epochs.locked.insert(rank, held)
        });
        Ok(())
    }

    /// Completes the accesses to `rank` and releases its lock.
    pub fn unlock(&self, rank: i32) -> Result<()> {
        if rank == PROC_NULL {
            return Ok(());
        }
        let rank = self.member(rank)?;
        let Some(held) = self.with_epochs(|epochs| epochs.locked.remove(&rank))? else {
            fail!(RmaSync, "rank {rank} was not locked with MPI_Win_lock");
        };
        held.map_or_else(|| self.confirm(rank), |kind| self.release(rank, kind))?;
        self.require_alive(Some(rank))
    }

    /// Takes a shared lock on every rank: at once if its memory is addressable here, and otherwise
    /// with the first access to it.
    pub fn lock_all(&self, unchecked: bool) -> Result<()> {
        if self.with_epochs(|epochs| epochs.is_passive() || epochs.started.is_some())? {
            fail!(
                RmaSync,
                "MPI_Win_lock_all was called while a lock or MPI_Win_start holds"
            );
        }
        let held = (!unchecked).then_some(LockKind::Shared);
        match self.lazy_origin() {
            _ if unchecked => {}
            None => self.acquire_all(0..self.size)?,
            Some(origin) => {
                self.acquire_all(self.addressable())?;
                origin.lock_lazily();
            }
        }
        (self.epochs).with(|epochs| (epochs.fenced, epochs.all_locked) = (false, Some(held)));
        Ok(())
    }

    /// Ends the epoch of [`lock_all`](Self::lock_all).
    pub fn unlock_all(&self) -> Result<()> {
        let Some(held) = self.with_epochs(|epochs| epochs.all_locked.take())? else {
            fail!(
                RmaSync,
                "MPI_Win_unlock_all was called without MPI_Win_lock_all"
            );
        };
        let released = match (held, self.lazy_origin()) {
            (None, _) => self.confirm_all(),
            (_, None) => self.release_all(0..self.size),
            (_, Some(_)) => self.release_all(self.addressable()),
        };
        released.and(self.require_none_missed())
    }

    /// Completes the accesses to `rank`, or to all ranks, both here and there.
    #[inline(always)]
    pub fn flush(&self, rank: Option<i32>) -> Result<()> {
        match rank {
            Some(PROC_NULL) => {
                tick();
                Ok(())
            }
            Some(rank) => self.confirm(self.locked_rank(rank)?),
            None => self
                .require_lock(Epochs::is_passive)
                .and_then(|()| self.confirm_all())
                .and_then(|()| self.require_none_missed()),
        }
    }

    /// Completes the accesses to `rank`, or to all ranks, so that their buffers are free.
    pub fn flush_local(&self, rank: Option<i32>) -> Result<()> {
        match rank {
            Some(PROC_NULL) => {}
            Some(rank) => return self.drain(self.locked_rank(rank)?),
            None => {
                self.require_lock(Epochs::is_passive)?;
                self.origin().map_or(Ok(()), Origin::drain_all)?;
                self.require_none_missed()?;
            }
        }
        tick();
        Ok(())
    }

    /// Like [`flush_local`](Self::flush_local) for one rank, in any kind of epoch.
    pub fn await_accesses(&self, rank: i32) -> Result<()> {
        self.require_open()?;
        self.drain(self.member(rank)?)
    }

    /// Orders this rank's own loads and stores against the accesses of others.
    pub fn sync(&self) {
        // A program may poll its memory with this call, waiting for an operation to be executed.
        progress();
        // Pairs with the same fence, or that in `order_accesses`, on other ranks.
        fence(SeqCst);
    }

    /// Closes it on all ranks together. Its memory goes with the last reference.
    ///
    /// If a rank has failed, that is an error, but the others free it all the same. In a job that
    /// survives deaths they do not wait for each other then, an epoch may be open, and the first ends
    /// the window for all.
    pub fn free(&self) -> Result<()> {
        match self.require_alive(None) {
            Ok(()) => self.require_no_epoch("the window cannot be freed")?,
            Err(_) => self.require_open()?,
        }
        self.comm.free()?;
        let flushed = self.origin().map_or(Ok(()), Origin::settle);
        let meet = || match is_listed(&self.comm) {
            true => Ok(self.hear_from_all()),
            false => self.meet_all(),
        };
        let mut quiet = meet()?;
        // Nobody waits for a lock any more, but a message to a former sleeper may be on its way.
        if let Some(wakes) = self.target_side().and_then(|it| it.wakes.as_ref()) {
            wakes.settle();
            quiet = quiet.and(meet()?);
        }
        if self.require_alive(None).is_err() {
            self.comm.abandon();
        }
        self.close();
        flushed.and(quiet).map_err(|error| error.on(self.comm.id()))
    }

    /// Runs `body` on the epochs, unless the window can no longer be used.
    #[inline(always)]
    fn with_epochs<R>(&self, body: impl FnOnce(&mut Epochs) -> R) -> Result<R> {
        self.require_open().map(|()| self.epochs.with(body))
    }

    #[inline(always)]
    pub(super) fn require_access(&self, rank: usize) -> Result<()> {
        let started = |targets: &Vec<usize>| targets.binary_search(&rank).is_ok();
        let reaches = |it: &mut Epochs| {
            it.fenced || it.locks(rank) || it.started.as_ref().is_some_and(started)
        };
        if self.with_epochs(reaches)? {
            if may_have_faults() {
                self.note_if_missed(rank);
            }
            return Ok(());
        }
        fail!(
            RmaSync,
            "no epoch gives access to rank {rank}; open one with a fence, start or lock"
        )
    }

    /// A dead rank's memory stays mapped, so a program that polls it would otherwise never stop.
    #[cold]
    #[inline(never)]
    fn note_if_missed(&self, rank: usize) {
        if let (None, Some(fault)) = (self.origin_to(rank), self.fault(Some(rank))) {
            self.epochs.with(|epochs| epochs.missed = Some(fault));
        }
    }

    /// Reports what [`note_if_missed`](Self::note_if_missed) has found, once.
    #[inline(always)]
    fn require_none_missed(&self) -> Result<()> {
        let missed = may_have_faults().then(|| self.epochs.with(|epochs| epochs.missed.take()));
        missed.flatten().map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// Whether the accesses to `rank` belong to the epoch of a lock.
    pub(super) fn is_passive_for(&self, rank: usize) -> bool {
        self.epochs.with(|epochs| epochs.locks(rank))
    }

    fn require_no_epoch(&self, consequence: &str) -> Result<()> {
        if self.with_epochs(|it| it.is_passive() || it.started.is_some() || it.posted.is_some())? {
            fail!(
                RmaSync,
                "{consequence} while the epoch of a lock, post or start is open"
            );
        }
        Ok(())
    }

    /// Waits until all ranks are freeing the window, and so will never access it again. The outer
    /// error means that some may go on; the inner one, that a rank has failed.
    fn meet_all(&self) -> Result<Result<()>> {
        match roll_call(&self.comm) {
            Ok(true) => Ok(Ok(())),
            Err(error) if self.comm.pml.fault().is_some() => Ok(Err(error)),
            _ => fail!(
                RmaSync,
                "another rank is in a fence instead; make the same calls on all ranks"
            ),
        }
    }

    /// The same for all ranks that live. The dead pass nothing on, so each hears from all.
    fn hear_from_all(&self) -> Result<()> {
        let (rank, size) = (self.rank(), self.size);
        let round = |distance| {
            let told = self.notify([(rank + distance) % size], FREEING);
            told.and(self.hear_from([(rank + size - distance) % size], FREEING))
        };
        (1..size).map(round).fold(Ok(()), Result::and)
    }

    #[inline(always)]
    fn acquire(&self, rank: usize, kind: LockKind) -> Result<()> {
        match (self.route(rank), self.origin()) {
            (Route::Mapped(mapped, slot), _) => MappedLock::new(self, mapped, slot, kind).acquire(),
            (_, origin) => origin.map_or(Ok(()), |origin| origin.lock(rank, kind)),
        }
    }

    #[inline]
    fn release(&self, rank: usize, kind: LockKind) -> Result<()> {
        if let Route::Mapped(mapped, slot) = self.route(rank) {
            MappedLock::new(self, mapped, slot, kind).release();
            tick();
            return Ok(());
        }
        (self.origin()).map_or(Ok(()), |origin| origin.unlock(once(rank)))
    }

    /// The origin, if it takes the locks of `lock_all` when it needs them. Where ranks may die it
    /// does not, so that the call can report a lock that a dead rank holds.
    #[inline]
    fn lazy_origin(&self) -> Option<&Origin> {
        (self.origin()).filter(|_| !self.may_lose_ranks && *LAZY_LOCKS.get())
    }

    /// The ranks whose memory is addressable here, ascending.
    fn addressable(&self) -> impl Iterator<Item = usize> + Clone {
        let (range, mapped) = match self.route(self.rank()) {
            Route::Mapped(mapped, _) => (0..mapped.slots, Some(mapped)),
            _ => (self.rank()..self.rank() + 1, None),
        };
        range.map(move |index| mapped.map_or(index, |mapped| mapped.rank(index)))
    }

    /// Takes all of these shared locks or none.
    fn acquire_all(&self, ranks: impl Iterator<Item = usize> + Clone) -> Result<()> {
        // Taking them in order cannot deadlock with another rank that does so.
        for (count, rank) in ranks.clone().enumerate() {
            if let Err(error) = self.acquire(rank, LockKind::Shared) {
                let _released = self.release_all(ranks.take(count));
                return Err(error);
            }
        }
        Ok(())
    }

    /// Releases the shared locks of `ranks`, and all that were taken lazily.
    fn release_all(&self, ranks: impl Iterator<Item = usize> + Clone) -> Result<()> {
        let is_unmapped = |&rank: &usize| !matches!(self.route(rank), Route::Mapped(..));
        // The buffers of the accesses may lie in the window, so the locks on this host go last.
        let unlock = |origin: &Origin| origin.unlock_all(ranks.clone().filter(is_unmapped));
        let outcome = self.origin().map_or(Ok(()), unlock);
        for rank in ranks {
            if let Route::Mapped(mapped, slot) = self.route(rank) {
                MappedLock::new(self, mapped, slot, LockKind::Shared).release();
            }
        }
        tick();
        outcome
    }

    /// Completes the accesses to `rank`, both here and there.
    #[inline(always)]
    fn confirm(&self, rank: usize) -> Result<()> {
        let Some(origin) = self.origin_to(rank) else {
            order_accesses();
            return self.require_alive(Some(rank));
        };
        origin.flush(once(rank))
    }

    #[inline(always)]
    fn confirm_all(&self) -> Result<()> {
        order_accesses();
        self.origin().map_or(Ok(()), Origin::flush_all)
    }

    fn drain(&self, rank: usize) -> Result<()> {
        let Some(origin) = self.origin_to(rank) else {
            tick();
            return self.require_alive(Some(rank));
        };
        origin.drain(once(rank))
    }

    #[inline(always)]
    fn locked_rank(&self, rank: i32) -> Result<usize> {
        let rank = self.member(rank)?;
        self.require_lock(|it| it.locks(rank)).map(|()| rank)
    }

    #[inline(always)]
    fn require_lock(&self, is_locked: impl FnOnce(&Epochs) -> bool) -> Result<()> {
        if !self.with_epochs(|epochs| is_locked(epochs))? {
            fail!(
                RmaSync,
                "a flush needs the epoch of MPI_Win_lock or MPI_Win_lock_all"
            );
        }
        Ok(())
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<usize>> {
        let rank_of = |peer| match self.comm.group().rank_of(peer) {
            Some(rank) => Ok(rank as usize),
            None => fail!(Group, "the group has a process that is not in the window"),
        };
        group.members().map(rank_of).collect()
    }

    /// Waits for a notice from all of `ranks`, even if some have failed.
    fn hear_from(&self, ranks: impl IntoIterator<Item = usize>, tag: i32) -> Result<()> {
        let hear = |rank| match self.expect(rank as i32, tag) {
            // A rank that has heard of a death may never send it.
            notice if survives_deaths() => Ok(block_on(self.comm.pml.finish(notice, None))?),
            notice => Status::check(notice.wait()).map(drop),
        };
        ranks.into_iter().map(hear).fold(Ok(()), Result::and)
    }
}

/// Completes this rank's loads and stores.
#[inline(always)]
fn order_accesses() {
    // Pairs with the same fence, or that in `sync`, on other ranks.
    fence(SeqCst);
    tick();
}
