//! `MPI_Sendrecv` and its kin: a send and a receive as one operation. Their envelopes are pairs of
//! a rank and a tag.

use trunkline_framework::watchdog::WaitReason;
use trunkline_framework::{Mode, Request as Transfer, Subcontext::User};

use crate::raw::{Buffer, Comm, Request, Result, Status};

/// The two halves; `receive` is `None` from nobody.
struct SendRecv {
    send: Transfer,
    receive: Option<Transfer>,
}

impl SendRecv {
    #[inline]
    fn wait(self) -> Result<Status> {
        let sent = Status::check(self.send.wait());
        let receive = self.receive.map(|receive| cancel_after(&sent, receive));
        let received = receive.map(|receive| Status::check(receive.wait()));
        sent.and(received.unwrap_or(Ok(Status::FROM_NOBODY)))
    }

    /// A request that also keeps `copy`, from which the send reads.
    fn spawn(self, comm: &Comm, copy: Vec<u8>) -> Request {
        let task = async move {
            let sent = Status::check(self.send.await);
            drop(copy);
            match self.receive.map(|receive| cancel_after(&sent, receive)) {
                Some(receive) => sent.and(Status::check(receive.await)),
                None => sent.and(Ok(Status::FROM_NOBODY)),
            }
        };
        // SAFETY: the task only awaits transfers, for whose memory their makers vouched.
        unsafe { Request::spawn_async(WaitReason::ANYTHING, comm.id(), task) }
    }
}

/// A failed send must be reported even if the other message never comes.
#[inline]
fn cancel_after(sent: &Result<Status>, mut receive: Transfer) -> Transfer {
    if sent.is_err() {
        receive.cancel();
    }
    receive
}

impl Comm {
    /// Checks both envelopes before it starts either half.
    #[inline]
    unsafe fn start_both(
        &self,
        outgoing: &Buffer,
        (to, send_tag): (i32, i32),
        incoming: &Buffer,
        (from, receive_tag): (i32, i32),
    ) -> Result<SendRecv> {
        let sends = self.sends_to(to, send_tag)?;
        let receives = self.receives_from(from, receive_tag)?;
        // SAFETY: the caller's promise.
        unsafe {
            // Sending first puts the posting of the receive inside the message's flight time.
            let send = match sends {
                true => self
                    .pml
                    .isend(User, to as u32, send_tag, outgoing, Mode::Standard),
                false => Transfer::DONE,
            };
            let receive = receives.then(|| self.pml.irecv(User, from, receive_tag, incoming));
            Ok(SendRecv { send, receive })
        }
    }

    /// Sends and receives, and waits for both.
    ///
    /// # Safety
    /// `outgoing` must be readable and `incoming` writable, and they must not overlap.
    #[inline]
    pub unsafe fn sendrecv(
        &self,
        outgoing: &Buffer,
        to: (i32, i32),
        incoming: &Buffer,
        from: (i32, i32),
    ) -> Result<Status> {
        // SAFETY: the caller's promise.
        unsafe { self.start_both(outgoing, to, incoming, from) }?.wait()
    }

    /// Sends `data` and receives into it.
    ///
    /// # Safety
    /// `data` must be readable and writable.
    pub unsafe fn sendrecv_replace(
        &self,
        data: &Buffer,
        to: (i32, i32),
        from: (i32, i32),
    ) -> Result<Status> {
        // SAFETY: the caller's promise; the copy lives to the end of the statement.
        unsafe { self.sendrecv(&Buffer::of(&data.to_vec()), to, data, from) }
    }

    /// Starts a [`sendrecv`](Self::sendrecv).
    ///
    /// # Safety
    /// As for `sendrecv`, until the request completes.
    pub unsafe fn isendrecv(
        &self,
        outgoing: &Buffer,
        to: (i32, i32),
        incoming: &Buffer,
        from: (i32, i32),
    ) -> Result<Request> {
        // SAFETY: the caller's promise.
        let both = unsafe { self.start_both(outgoing, to, incoming, from) };
        both.map(|it| it.spawn(self, Vec::new()))
            .or_else(|error| self.defer(error))
    }

    /// Starts a [`sendrecv_replace`](Self::sendrecv_replace).
    ///
    /// # Safety
    /// As for `sendrecv_replace`, until the request completes.
    pub unsafe fn isendrecv_replace(
        &self,
        data: &Buffer,
        to: (i32, i32),
        from: (i32, i32),
    ) -> Result<Request> {
        // SAFETY: the caller's promise; the request keeps the copy.
        unsafe {
            let copy = data.to_vec();
            let both = self.start_both(&Buffer::of(&copy), to, data, from);
            both.map(|it| it.spawn(self, copy))
                .or_else(|error| self.defer(error))
        }
    }
}
