//! The buffers of `MPI_Bsend`, which a program attaches to the process, a session or a
//! communicator.
//!
//! An attached buffer is only a budget: each message is copied to the heap, where it cannot be
//! refused for fragmentation, and the program's memory is never touched.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use trunkline_framework::{
    self as framework, Fault, Mode, PmlComm, RuntimeLocal, Subcontext::User,
};

use super::error::fail;
use super::{Buffer, Guarded, Result, Status};

/// What a program attaches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attachment {
    /// As much as is needed.
    Automatic,
    /// A region of the program's memory.
    Memory {
        /// Its address, which detaching returns.
        address: usize,
        /// Its size in bytes.
        size: usize,
    },
}

/// The buffer of the process, of a session or of a communicator. Clones share it.
#[derive(Clone, Default)]
pub struct SendBuffer(Arc<Guarded<Pool>>);

#[derive(Default)]
struct Pool {
    attachment: Option<Attachment>,
    used: usize,
    /// Oldest first.
    pending: VecDeque<BufferedSend>,
    sent: u64,
    /// Reported by the next flush.
    fault: Option<Fault>,
}

struct BufferedSend {
    /// Declared before `copy`, so that it ends before that is freed.
    request: framework::Request,
    copy: Vec<u8>,
    serial: u64,
}

impl Pool {
    /// Forgets the delivered messages: all of them, or only up to the first that is pending.
    fn reap(&mut self, all: bool) {
        let mut delivered = |send: &mut BufferedSend| {
            send.request.take().is_some_and(|status| {
                self.fault = self.fault.or(status.fault);
                self.used -= send.copy.len();
                true
            })
        };
        while self.pending.front_mut().is_some_and(&mut delivered) {
            self.pending.pop_front();
        }
        if all {
            self.pending.retain_mut(|send| !delivered(send));
        }
    }

    fn room(&self) -> usize {
        match self.attachment {
            Some(Attachment::Memory { size, .. }) => size.saturating_sub(self.used),
            _ => usize::MAX,
        }
    }
}

impl SendBuffer {
    /// A place to attach a buffer.
    pub fn new() -> Self {
        Self::default()
    }

    /// The buffer for communicators that have none of their own or their session's.
    pub fn process() -> &'static Self {
        static PROCESS: RuntimeLocal<SendBuffer> = RuntimeLocal::new(SendBuffer::new);
        PROCESS.get()
    }

    /// Attaches a buffer.
    pub fn attach(&self, attachment: Attachment) -> Result<()> {
        self.0.with(|pool| {
            if pool.attachment.is_some() {
                fail!(Buffer, "a buffer is attached already; detach it first");
            }
            pool.attachment = Some(attachment);
            Ok(())
        })
    }

    /// Waits for the buffered messages to leave, and returns what was attached, if anything.
    pub fn detach(&self) -> Result<Option<Attachment>> {
        self.flush()?;
        Ok(self.0.with(|pool| pool.attachment.take()))
    }

    /// Waits for the messages that are buffered now to leave.
    pub fn flush(&self) -> Result<()> {
        let is_idle = |pool: &mut Pool| pool.pending.is_empty() && pool.fault.is_none();
        if self.0.with(is_idle) {
            return Ok(());
        }
        framework::block_on(self.flushed()).map(drop)
    }

    /// Like [`flush`](Self::flush), for a call that frees or finalises, which ULFM has succeed despite deaths.
    pub(super) fn flush_for_good(&self) -> Result<()> {
        (self.flush()).or_else(|error| error.ft_class().map(drop).ok_or(error))
    }

    pub(super) fn flushed(&self) -> impl Future<Output = Result<Status>> + use<> {
        let (pool, end) = (self.0.clone(), self.0.with(|pool| pool.sent));
        poll_fn(move |_| {
            pool.with(|pool| {
                pool.reap(false);
                if pool.pending.front().is_some_and(|send| send.serial < end) {
                    return Poll::Pending;
                }
                let fault = pool.fault.take();
                Poll::Ready(fault.map_or(Ok(Status::EMPTY), |fault| Err(fault.into())))
            })
        })
    }

    pub(super) fn is_attached(&self) -> bool {
        self.0.with(|pool| pool.attachment.is_some())
    }

    fn reserve(&self, len: usize) -> Result<()> {
        let try_reserve = |all| {
            self.0.with(|pool| {
                pool.reap(all);
                let room = pool.room();
                if len > room {
                    return Err(room);
                }
                pool.used += len;
                Ok(())
            })
        };
        let reserved = try_reserve(false).or_else(|_| {
            framework::progress();
            try_reserve(true)
        });
        if let Err(room) = reserved {
            fail!(
                Buffer,
                "a buffered send of {len} bytes finds {room} free; attach a larger buffer"
            );
        }
        Ok(())
    }

    /// Copies `data` and starts to send the copy.
    ///
    /// # Safety
    /// `data` must be readable.
    pub(super) unsafe fn send(
        &self,
        pml: &PmlComm,
        data: &Buffer,
        to: u32,
        tag: i32,
    ) -> Result<()> {
        self.reserve(data.len())?;
        // SAFETY: the caller's promise.
        let copy = unsafe { data.to_vec() };
        // SAFETY: the copy is kept with the request.
        let request = unsafe { pml.isend(User, to, tag, &Buffer::of(&copy), Mode::Standard) };
        self.0.with(|pool| {
            pool.pending.push_back(BufferedSend {
                request,
                copy,
                serial: pool.sent,
            });
            pool.sent += 1;
        });
        framework::tick();
        Ok(())
    }
}
