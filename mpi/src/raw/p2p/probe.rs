//! Looking at messages before receiving them.

use trunkline_framework::{self as framework, Subcontext::User, progress, tick, wait_as};

use crate::raw::{Buffer, Comm, PROC_NULL, Request, Result, Status};

/// A message that a matched probe took out of matching. It must be received.
pub struct Message(Option<(framework::Message, u32)>);

impl Message {
    /// The message from [`PROC_NULL`].
    pub const FROM_NOBODY: Self = Self(None);

    /// Whether it is [`FROM_NOBODY`](Self::FROM_NOBODY).
    pub fn is_from_nobody(&self) -> bool {
        self.0.is_none()
    }

    /// Starts to receive it.
    ///
    /// # Safety
    /// As for [`Comm::irecv`].
    pub unsafe fn irecv(self, data: &Buffer) -> Request {
        match self.0 {
            // SAFETY: the caller's promise.
            Some((message, comm)) => Request::plain(unsafe { message.irecv(data) }, comm),
            None => Request::FROM_NOBODY,
        }
    }

    /// Receives it.
    ///
    /// # Safety
    /// As for [`Comm::recv`].
    pub unsafe fn recv(self, data: &Buffer) -> Result<Status> {
        // SAFETY: the caller's promise.
        unsafe { self.irecv(data) }.wait()
    }
}

/// Looks, and if there is nothing, looks again after one round of progress.
fn poll<T>(mut look: impl FnMut() -> Option<Result<T>>) -> Result<Option<T>> {
    let found = look().inspect(|_| tick()).or_else(|| {
        progress();
        look()
    });
    found.transpose()
}

impl Comm {
    /// Waits for a message that a receive would match, and describes it.
    pub fn probe(&self, from: i32, tag: i32) -> Result<Status> {
        self.receives_from(from, tag)?;
        let subject = || self.pml.probing(User, from, tag);
        wait_as(subject, || self.peek(from, tag))
    }

    /// Like [`probe`](Self::probe), without waiting.
    pub fn iprobe(&self, from: i32, tag: i32) -> Result<Option<Status>> {
        self.receives_from(from, tag)?;
        poll(|| self.peek(from, tag))
    }

    /// Like [`probe`](Self::probe), and takes the message so that no other receive can.
    pub fn mprobe(&self, from: i32, tag: i32) -> Result<(Message, Status)> {
        self.receives_from(from, tag)?;
        let subject = || self.pml.probing(User, from, tag);
        wait_as(subject, || self.claim(from, tag))
    }

    /// Like [`mprobe`](Self::mprobe), without waiting.
    pub fn improbe(&self, from: i32, tag: i32) -> Result<Option<(Message, Status)>> {
        self.receives_from(from, tag)?;
        poll(|| self.claim(from, tag))
    }

    fn peek(&self, from: i32, tag: i32) -> Option<Result<Status>> {
        if from == PROC_NULL {
            return Some(Ok(Status::FROM_NOBODY));
        }
        let found = self.pml.peek(User, from, tag).map(Status::check);
        found.or_else(|| self.lost(from))
    }

    fn claim(&self, from: i32, tag: i32) -> Option<Result<(Message, Status)>> {
        if from == PROC_NULL {
            return Some(Ok((Message::FROM_NOBODY, Status::FROM_NOBODY)));
        }
        let Some((message, status)) = self.pml.claim(User, from, tag) else {
            return self.lost(from);
        };
        Some(Status::check(status).map(|status| (Message(Some((message, self.id()))), status)))
    }

    /// The error of a probe whose sender may have failed.
    fn lost<T>(&self, from: i32) -> Option<Result<T>> {
        let fault = self.pml.fault()?;
        let awaited = self.pml.peers().get(from as usize);
        let concerned = |&peer| matches!(fault, framework::Fault::Peer(failed) if failed == peer);
        awaited.is_none_or(concerned).then(|| Err(fault.into()))
    }
}
