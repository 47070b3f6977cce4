//! Puts, gets and atomic updates.
//!
//! # Safety
//! The buffers given to these calls must stay valid, and be left alone, until the access is
//! complete here: until a flush, the end of the epoch, or the end of [`Window::completion`].

use std::borrow::Cow;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use trunkline_datatype::{Buffer, Builtin, Datatype, Op};

use trunkline_framework::oversight::is_counting;

use super::origin::Channel;
use super::service::span;
use super::update::{Update, UpdateLock};
use super::wire::{Action, Header, outgoing};
use super::{Flavor, Reach, Window};
use crate::raw::error::fail;
use crate::raw::{PROC_NULL, Request, Result, Status};

/// The elements that an access names in a rank's part of a window.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// The rank, or [`PROC_NULL`].
    pub rank: i32,
    /// Where they start, in that rank's units.
    pub displacement: isize,
    /// How many there are.
    pub count: usize,
    /// Their type.
    pub datatype: &'a Datatype,
}

/// A target that was checked, and is not empty.
struct Place<'a> {
    rank: usize,
    address: usize,
    target: &'a Target<'a>,
    /// The elements, if the rank's memory is addressable here.
    buffer: Buffer,
}

impl Place<'_> {
    fn header(&self, action: Action, op: Builtin) -> Header {
        Header {
            op,
            address: self.address,
            count: self.target.count,
            ..Header::new(action)
        }
    }
}

impl Window {
    /// Copies `data` to `target`.
    ///
    /// # Safety
    /// `data` must stay readable until the access is complete here.
    #[inline]
    pub unsafe fn put(&self, data: &Buffer, target: &Target) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(Action::Put, data, target) }
    }

    /// Copies `target` to `result`.
    ///
    /// # Safety
    /// `result` must stay writable until the access is complete here.
    #[inline]
    pub unsafe fn get(&self, result: &Buffer, target: &Target) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(Action::Get, result, target) }
    }

    /// # Safety
    /// See the module's contract.
    #[inline]
    unsafe fn transfer(&self, action: Action, local: &Buffer, target: &Target) -> Result<()> {
        let Some(place) = self.locate(target)? else {
            return Ok(());
        };
        let (from, to) = match action {
            Action::Put => (local, &place.buffer),
            _ => (&place.buffer, local),
        };
        require_room(from, to)?;
        if self.is_addressable(place.rank) {
            // SAFETY: the caller vouches for `local`, and the place lies in the window.
            unsafe { from.copy_to(to) };
            self.count(place.rank, from.len(), action == Action::Get);
            return Ok(());
        }

        let mut local = local.clone();
        local.truncate(from.len());
        let header = place.header(action, Builtin::Replace);
        let (header, description) = match place.buffer.as_contiguous() {
            Some(start) => (
                Header {
                    address: start as usize,
                    count: from.len(),
                    ..header
                },
                Vec::new(),
            ),
            None => (header, target.datatype.serialize()),
        };
        // SAFETY: the caller's promise.
        self.with_channel(place.rank, |channel| unsafe {
            channel.transfer(header, description, &local)
        });
        Ok(())
    }

    /// Atomically combines `data` into `target`, whose previous contents go to `result` if given.
    ///
    /// # Safety
    /// Both buffers must stay valid until the access is complete here.
    pub unsafe fn accumulate(
        &self,
        data: &Buffer,
        result: Option<&Buffer>,
        target: &Target,
        op: &Op,
    ) -> Result<()> {
        let Some(builtin) = op.as_builtin() else {
            fail!(Op, "a window takes only predefined operations");
        };
        let Some(place) = self.locate(target)? else {
            return Ok(());
        };
        let reducer = op.reducer(target.datatype)?;
        let data = if builtin == Builtin::NoOp {
            &Buffer::empty()
        } else {
            data
        };
        require_room(data, &place.buffer)?;
        result.map_or(Ok(()), |result| require_room(&place.buffer, result))?;
        let action = if result.is_some() {
            Action::FetchAndAccumulate
        } else {
            Action::Accumulate
        };
        // SAFETY: the caller vouches for the buffers; the place lies in the window and is as long.
        unsafe {
            match self.update_lock(place.rank) {
                Some(lock) => {
                    self.count(place.rank, place.buffer.len(), false);
                    lock.apply(
                        &Update::Accumulate(&reducer, &packed(data)),
                        &place.buffer,
                        result,
                    );
                }
                None => self.order(&place, place.header(action, builtin), data, result),
            }
        }
        Ok(())
    }

    /// Atomically replaces the one element of `target` by `new` if it equals `expected`. Its
    /// previous value goes to `result`.
    ///
    /// # Safety
    /// All three must hold such an element, and `result` until the access is complete here.
    pub unsafe fn compare_and_swap(
        &self,
        new: *const u8,
        expected: *const u8,
        result: *mut u8,
        target: &Target,
    ) -> Result<()> {
        if target.count != 1
            || !target
                .datatype
                .as_predefined()
                .is_some_and(|it| it.is_integral())
        {
            fail!(
                Type,
                "compare-and-swap takes one predefined integer, logical or byte"
            );
        }
        let Some(place) = self.locate(target)? else {
            return Ok(());
        };
        let len = place.buffer.len();
        let result = Buffer::contiguous(result, len);
        // SAFETY: the caller vouches for the three elements, and the place lies in the window.
        // Two elements always make a whole order, so `operands` is copied at once.
        unsafe {
            let operands = [new, expected]
                .map(|at| std::slice::from_raw_parts(at, len))
                .concat();
            match self.update_lock(place.rank) {
                Some(lock) => {
                    self.count(place.rank, len, false);
                    let (new, expected) = operands.split_at(len);
                    lock.apply(
                        &Update::CompareAndSwap { new, expected },
                        &place.buffer,
                        Some(&result),
                    );
                }
                None => {
                    let header = place.header(Action::CompareAndSwap, Builtin::Replace);
                    self.order(&place, header, &outgoing(&operands), Some(&result));
                }
            }
        }
        Ok(())
    }

    /// A request that ends when the accesses to `rank` so far are complete here, as `MPI_Rput` and
    /// its kin return.
    pub fn completion(self: &Arc<Self>, rank: i32) -> Request {
        let Some(rank) = self
            .member(rank)
            .ok()
            .filter(|&rank| !self.is_addressable(rank))
        else {
            return Request::DONE;
        };
        let window = self.clone();
        let idle = poll_fn(move |_| {
            let outcome = |channel: &mut Channel| channel.is_idle().then(|| channel.outcome());
            match window.with_channel(rank, outcome).flatten() {
                Some(outcome) => Poll::Ready(outcome.map(|()| Status::EMPTY)),
                None => Poll::Pending,
            }
        });
        // SAFETY: the future owns its window and never blocks.
        unsafe { Request::spawn(crate::raw::Comm::NO_ID, idle) }
    }

    /// Checks a target. `None` means that there is nothing to do.
    #[inline]
    fn locate<'a>(&self, target: &'a Target) -> Result<Option<Place<'a>>> {
        if target.rank == PROC_NULL {
            return Ok(None);
        }
        let rank = self.member(target.rank)?;
        self.require_access(rank)?;
        let &Target {
            displacement,
            count,
            datatype,
            ..
        } = target;
        if count == 0 || datatype.size() == 0 {
            return Ok(None);
        }
        let segment = &self.segments[rank];
        let address = (displacement.checked_mul(segment.unit as isize))
            .and_then(|offset| segment.base.checked_add_signed(offset));
        let inside = address
            .and_then(|address| span(address, count, datatype))
            .is_some_and(|span| {
                match &self.reach {
                    // Other ranks check their own attachments.
                    Reach::Remote { service, .. } if self.flavor == Flavor::Dynamic => {
                        rank != self.rank() || service.covers(&span)
                    }
                    _ => segment.base <= span.start && span.end <= segment.base + segment.len,
                }
            });
        let Some(address) = address.filter(|_| inside) else {
            fail!(
                RmaRange,
                "{count} elements at displacement {displacement} lie outside rank {rank}'s window"
            );
        };
        let buffer = Buffer::typed(address as *mut u8, count, datatype);
        Ok(Some(Place {
            rank,
            address,
            target,
            buffer,
        }))
    }

    /// Counts a direct access for the traffic report.
    #[inline]
    fn count(&self, rank: usize, bytes: usize, fetched: bool) {
        if is_counting() {
            let peer = self.comm.team.peers()[rank];
            if fetched {
                peer.count_fetched(bytes)
            } else {
                peer.count_sent(bytes)
            }
        }
    }

    /// The lock for updates of `rank`'s memory, if that is addressable here.
    fn update_lock(&self, rank: usize) -> Option<&UpdateLock> {
        match &self.reach {
            Reach::Mapped(memory) => Some(&memory.locks(rank).updates),
            Reach::Remote { service, .. } => (rank == self.rank()).then_some(&service.updates),
        }
    }

    /// # Safety
    /// As for [`Channel::order`].
    unsafe fn order(&self, place: &Place, header: Header, data: &Buffer, result: Option<&Buffer>) {
        let description = place.target.datatype.serialize();
        let mut result = result.cloned();
        result
            .iter_mut()
            .for_each(|result| result.truncate(place.buffer.len()));
        // SAFETY: the caller's promise.
        self.with_channel(place.rank, |channel| unsafe {
            channel.order(header, description, data, result.as_ref())
        });
    }

    /// Runs `body` on the channel to `rank`, unless the window is mapped.
    pub(super) fn with_channel<R>(
        &self,
        rank: usize,
        body: impl FnOnce(&mut Channel) -> R,
    ) -> Option<R> {
        let Reach::Remote { channels, .. } = &self.reach else {
            return None;
        };
        Some(channels.with(|channels| {
            // Retiring what has ended keeps a long epoch from piling up requests.
            channels[rank].is_idle();
            body(&mut channels[rank])
        }))
    }
}

#[inline]
fn require_room(from: &Buffer, to: &Buffer) -> Result<()> {
    if from.len() > to.len() {
        fail!(
            Truncate,
            "an access moves {} bytes into room for {}",
            from.len(),
            to.len()
        );
    }
    Ok(())
}

/// # Safety
/// `data` must be readable while the result is used.
unsafe fn packed(data: &Buffer) -> Cow<'_, [u8]> {
    // SAFETY: the caller's promise.
    unsafe {
        match data.as_contiguous().filter(|_| !data.is_empty()) {
            Some(start) => Cow::Borrowed(std::slice::from_raw_parts(start, data.len())),
            None => Cow::Owned(data.to_vec()),
        }
    }
}
