//! Looking at messages before receiving them.

use trunkline_framework::{self as framework, Subcontext::User, tick};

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

impl Comm {
    /// Waits for a message that a receive would match, and describes it.
    pub fn probe(&self, from: i32, tag: i32) -> Result<Status> {
        self.await_message(from, tag, || self.peek(from, tag))
    }

    /// Like [`probe`](Self::probe), without waiting.
    #[inline(always)]
    pub fn iprobe(&self, from: i32, tag: i32) -> Result<Option<Status>> {
        self.poll_message(from, tag, || self.peek(from, tag))
    }

    /// Like [`probe`](Self::probe), and takes the message so that no other receive can.
    pub fn mprobe(&self, from: i32, tag: i32) -> Result<(Message, Status)> {
        self.await_message(from, tag, || self.claim(from, tag))
    }

    /// Like [`mprobe`](Self::mprobe), without waiting.
    #[inline(always)]
    pub fn improbe(&self, from: i32, tag: i32) -> Result<Option<(Message, Status)>> {
        self.poll_message(from, tag, || self.claim(from, tag))
    }

    #[inline(always)]
    fn await_message<T>(
        &self,
        from: i32,
        tag: i32,
        look: impl Fn() -> Option<Result<T>>,
    ) -> Result<T> {
        let names_process = self.receives_from(from, tag)?;
        loop {
            match names_process {
                true => self.pml.await_message(User, from, tag),
                false => tick(),
            }
            if let Some(found) = look() {
                return found;
            }
        }
    }

    #[inline(always)]
    fn poll_message<T>(
        &self,
        from: i32,
        tag: i32,
        look: impl FnOnce() -> Option<Result<T>>,
    ) -> Result<Option<T>> {
        if self.receives_from(from, tag)? && !self.pml.poll_message(User, from, tag) {
            return Ok(None);
        }
        look().inspect(|_| tick()).transpose()
    }

    fn peek(&self, from: i32, tag: i32) -> Option<Result<Status>> {
        if from == PROC_NULL {
            return Some(Ok(Status::FROM_NOBODY));
        }
        self.pml.peek(User, from, tag).map(Status::check)
    }

    fn claim(&self, from: i32, tag: i32) -> Option<Result<(Message, Status)>> {
        if from == PROC_NULL {
            return Some(Ok((Message::FROM_NOBODY, Status::FROM_NOBODY)));
        }
        let (message, status) = self.pml.claim(User, from, tag)?;
        Some(Status::check(status).map(|status| (Message(Some((message, self.id()))), status)))
    }
}
