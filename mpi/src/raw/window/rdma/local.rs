//! Updates of a segment by a rank that addresses it, while origins update it by one-sided operations.

use std::future::poll_fn;
use std::task::Poll;

use trunkline_datatype::{Buffer, Builtin, Datatype};
use trunkline_framework::{OneSidedLink, PmlComm, block_on, note_activity, yield_now};

use super::super::mapped::Mapped;
use super::super::shared_lock::LockKind;
use super::super::update::Update;
use super::atomics::{Lost, is_word, update_word};
use super::gate::{Table, UpdateWait};
use crate::raw::{Class, Error, Result};

pub(in super::super) struct LocalUpdates<'a> {
    pub pml: &'a PmlComm,
    pub mapped: &'a Mapped,
    pub slot: usize,
    /// For whom they are made.
    pub rank: usize,
    /// The link and the key through which single words must be updated, if any.
    pub loopback: Option<(OneSidedLink, u64)>,
}

impl LocalUpdates<'_> {
    /// [`apply`](Self::apply) for a call of the program's.
    ///
    /// # Safety
    /// As for `apply`.
    #[inline(never)]
    pub unsafe fn apply_now(
        &self,
        update: &Update,
        kind: (Builtin, &Datatype),
        target: &Buffer,
        previous: Option<&Buffer>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        block_on(unsafe { self.apply(update, kind, target, previous) })
    }

    /// Copies `target` to `previous`, if that is given, and applies `update`, which is of this `kind`.
    ///
    /// It waits as a future, since the origin that holds the lock may have lost its link, and then
    /// needs this rank's progress.
    ///
    /// # Safety
    /// Both buffers must be writable. The operands must be no longer than `target`, nor that than
    /// `previous`.
    pub async unsafe fn apply(
        &self,
        update: &Update<'_>,
        kind: (Builtin, &Datatype),
        target: &Buffer,
        previous: Option<&Buffer>,
    ) -> Result<()> {
        if let Some(way) = self.loopback.filter(|_| is_word(target, kind.1)) {
            let address = target.as_contiguous().unwrap_or_default().addr();
            let lost = |_| {
                Error::new(
                    Class::Other,
                    Lost::describe(way.0, self.mapped.rank(self.slot)),
                )
            };
            let word = update_word(way, address, update, kind)
                .await
                .map_err(lost)?;
            // SAFETY: the caller's promise.
            previous.inspect(|previous| unsafe { previous.unpack(0, &word) });
            return Ok(());
        }
        let (gate, mut wait) = (
            self.mapped.gate(self.slot, Table::Updates),
            UpdateWait::default(),
        );
        poll_fn(|context| {
            if gate.is_none_or(|gate| gate.admit_update(&mut wait)) {
                return Poll::Ready(Ok(()));
            }
            if let Some(fault) = self.pml.fault() {
                return Poll::Ready(Err(fault));
            }
            // The release is silent, so nobody may sleep on it.
            context.waker().wake_by_ref();
            note_activity();
            if wait.is_long() {
                yield_now();
            }
            Poll::Pending
        })
        .await?;
        let lock = &self.mapped.locks(self.slot).updates;
        // SAFETY: the caller's promise.
        unsafe { lock.apply_locally(update, target, previous, self.rank) };
        gate.inspect(|gate| gate.leave(LockKind::Shared));
        Ok(())
    }
}
