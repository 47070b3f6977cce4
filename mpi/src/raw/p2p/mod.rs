//! Point-to-point communication.
//!
//! The unsafe calls share one rule: the memory of a [`Buffer`] must be valid until the operation
//! completes, and meanwhile be neither written nor, for a receive, read by anything else.

mod partitioned;
mod probe;
mod sendrecv;

use std::sync::Arc;

use trunkline_framework::{self as framework, Fault, Mode, Subcontext::User};

pub use partitioned::Partitioned;
pub use probe::Message;

use super::error::fail;
use super::request::ticked;
use super::{ANY_TAG, Buffer, Comm, Error, PROC_NULL, Request, Result, SendBuffer, Status};

/// When a send completes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SendMode {
    /// When its buffer may be used again.
    Standard,
    /// When a receive has matched it.
    Synchronous,
    /// At once, by copying into the attached [`SendBuffer`].
    Buffered,
    /// As `Standard`; the program promises that the receive is posted.
    Ready,
}

impl SendMode {
    #[inline(always)]
    fn protocol(self) -> Option<Mode> {
        match self {
            Self::Standard | Self::Ready => Some(Mode::Standard),
            Self::Synchronous => Some(Mode::Synchronous),
            Self::Buffered => None,
        }
    }
}

/// The check of an envelope, for a call that leaves it to its request to report a revocation.
fn unless_revoked(check: Result<bool>) -> Result<bool> {
    check.or_else(|error| error.ft_class().map(|_| true).ok_or(error))
}

impl Comm {
    /// A request that reports `error`, if that is a revocation. ULFM keeps those out of the calls that
    /// start an operation.
    #[cold]
    fn defer(&self, error: Error) -> Result<Request> {
        unless_revoked(Err(error))?;
        Ok(Request::plain(
            framework::Request::failed(Fault::REVOKED),
            self.id(),
        ))
    }

    /// Checks a send's envelope, and tells whether it names a process.
    #[inline(always)]
    fn sends_to(&self, to: i32, tag: i32) -> Result<bool> {
        if (to as u32) < self.pml.usable_size() && (tag as u32) < self.tag_count {
            return Ok(true);
        }
        self.require_nobody(to, tag, 0).map(|()| false)
    }

    /// Checks a receive's envelope, and tells whether it can match a process.
    #[inline(always)]
    fn receives_from(&self, from: i32, tag: i32) -> Result<bool> {
        if self.pml.can_receive_from(from) && (tag.wrapping_sub(ANY_TAG) as u32) <= self.tag_count {
            return Ok(true);
        }
        self.require_nobody(from, tag, ANY_TAG).map(|()| false)
    }

    #[cold]
    fn require_nobody(&self, rank: i32, tag: i32, least_tag: i32) -> Result<()> {
        if tag < least_tag {
            fail!(Tag, "the tag {tag} is negative");
        }
        let most = (self.tag_count - 1) as i32;
        if tag > most {
            fail!(
                Tag,
                "the tag {tag} is above MPI_TAG_UB, which is {most} on this fabric; use smaller \
                 tags, or the PML ob1"
            );
        }
        self.require_unrevoked()?;
        if rank != PROC_NULL {
            let last = self.peer_count - 1;
            fail!(Rank, "there is no rank {rank}: ranks run from 0 to {last}");
        }
        Ok(())
    }

    /// Sends through the first buffer that is attached: its own, its session's or the process's.
    unsafe fn send_buffered(&self, data: &Buffer, to: u32, tag: i32) -> Result<()> {
        let (own, session) = (self.send_buffer(), &self.group().send_buffer);
        let buffers = [Some(own), session.as_ref(), Some(SendBuffer::process())];
        match buffers.into_iter().flatten().find(|it| it.is_attached()) {
            // SAFETY: the caller vouches for `data`.
            Some(buffer) => unsafe { buffer.send(&self.pml, data, to, tag) },
            None => fail!(
                Buffer,
                "a buffered send needs a buffer; call MPI_Buffer_attach first"
            ),
        }
    }

    /// Sends and waits.
    ///
    /// # Safety
    /// `data` must be readable.
    #[inline(always)]
    pub unsafe fn send(&self, data: &Buffer, to: i32, tag: i32, mode: SendMode) -> Result<()> {
        if !self.sends_to(to, tag)? {
            return ticked(Status::EMPTY).map(drop);
        }
        // SAFETY: the caller's promise.
        unsafe {
            match mode.protocol() {
                Some(mode) => Ok(self.pml.send(User, to as u32, tag, data, mode)?),
                None => self.send_buffered(data, to as u32, tag),
            }
        }
    }

    /// Starts a send.
    ///
    /// # Safety
    /// `data` must be readable, and unchanged, until the send completes.
    #[inline(always)]
    pub unsafe fn isend(
        &self,
        data: &Buffer,
        to: i32,
        tag: i32,
        mode: SendMode,
    ) -> Result<Request> {
        match self.sends_to(to, tag) {
            Ok(true) => {}
            Ok(false) => return Ok(Request::DONE),
            Err(error) => return self.defer(error),
        }
        // SAFETY: the caller's promise.
        unsafe {
            let Some(mode) = mode.protocol() else {
                self.send_buffered(data, to as u32, tag)?;
                return Ok(Request::DONE);
            };
            let request = self.pml.isend(User, to as u32, tag, data, mode);
            Ok(Request::plain(request, self.id()))
        }
    }

    /// Receives and waits.
    ///
    /// # Safety
    /// `data` must be writable.
    #[inline(always)]
    pub unsafe fn recv(&self, data: &Buffer, from: i32, tag: i32) -> Result<Status> {
        if !self.receives_from(from, tag)? {
            return ticked(Status::FROM_NOBODY);
        }
        // SAFETY: the caller's promise.
        Status::check(unsafe { self.pml.recv(User, from, tag, data) })
    }

    /// Starts a receive.
    ///
    /// # Safety
    /// `data` must be writable, and left alone, until the receive completes.
    #[inline(always)]
    pub unsafe fn irecv(&self, data: &Buffer, from: i32, tag: i32) -> Result<Request> {
        match self.receives_from(from, tag) {
            Ok(true) => {}
            Ok(false) => return Ok(Request::FROM_NOBODY),
            Err(error) => return self.defer(error),
        }
        // SAFETY: the caller's promise.
        let request = unsafe { self.pml.irecv_resumable(from, tag, data) };
        Ok(Request::plain(request, self.id()))
    }

    /// A persistent send.
    ///
    /// # Safety
    /// As for [`isend`](Self::isend), at every start.
    pub unsafe fn send_init(
        self: &Arc<Self>,
        data: &Buffer,
        to: i32,
        tag: i32,
        mode: SendMode,
    ) -> Result<Request> {
        unless_revoked(self.sends_to(to, tag))?;
        let (comm, data) = (self.clone(), data.clone());
        Ok(Request::persistent(move || {
            // SAFETY: the caller's promise.
            unsafe { comm.isend(&data, to, tag, mode) }.map_err(|error| error.on(comm.id()))
        }))
    }

    /// A persistent receive.
    ///
    /// # Safety
    /// As for [`irecv`](Self::irecv), at every start.
    pub unsafe fn recv_init(
        self: &Arc<Self>,
        data: &Buffer,
        from: i32,
        tag: i32,
    ) -> Result<Request> {
        unless_revoked(self.receives_from(from, tag))?;
        let (comm, data) = (self.clone(), data.clone());
        // SAFETY: the caller's promise.
        Ok(Request::persistent(move || unsafe {
            comm.irecv(&data, from, tag)
        }))
    }
}
