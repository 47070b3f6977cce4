//! Completion queues, shared receive queues and queue pairs.

use super::sys::*;
use super::{Buffers, Device, Owned, Verbs, check, required, set_nonblocking};
use std::os::fd::BorrowedFd;
use std::{io, ptr};

/// What the status of a work completion means.
pub fn status_text(verbs: Verbs, status: u32) -> String {
    // SAFETY: the function returns constant text for every value.
    unsafe { trunkline_bindings::text((verbs.ibv_wc_status_str)(status)) }
}

/// The table behind the header's inline functions.
///
/// # Safety
/// `context` must come from a live object, which keeps it open.
unsafe fn operations<'a>(context: *mut ibv_context) -> &'a ibv_context {
    // SAFETY: the caller vouches for the context, whose table never changes.
    unsafe { &*context }
}

/// A completion queue with a channel to sleep on.
pub struct Completions {
    verbs: Verbs,
    queue: Owned<ibv_cq>,
    channel: Owned<ibv_comp_channel>,
    /// The most entries asked for so far.
    entries: u32,
}

impl Completions {
    pub fn new(device: &Device, entries: u32) -> io::Result<Self> {
        let (verbs, context) = (device.verbs, device.context.raw());
        // SAFETY: the context is open, and each object is paired with its destructor.
        let completions = unsafe {
            let channel = (verbs.ibv_create_comp_channel)(context);
            let channel = Owned::new(channel, verbs.ibv_destroy_comp_channel)?;
            let queue =
                (verbs.ibv_create_cq)(context, entries as i32, ptr::null_mut(), channel.raw(), 0);
            Self {
                verbs,
                queue: Owned::new(queue, verbs.ibv_destroy_cq)?,
                channel,
                entries,
            }
        };
        set_nonblocking(completions.fd())?;
        Ok(completions)
    }

    /// Makes room for `entries`, which not every device can.
    pub fn grow(&mut self, entries: u32) -> io::Result<()> {
        if entries <= self.entries {
            return Ok(());
        }
        // SAFETY: the queue is alive.
        check(unsafe { (self.verbs.ibv_resize_cq)(self.queue.raw(), entries as i32) })?;
        self.entries = entries;
        Ok(())
    }

    /// Becomes readable at the first completion after [`arm`](Self::arm).
    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the channel.
        unsafe { BorrowedFd::borrow_raw(self.channel.fields().fd) }
    }

    /// An empty list for [`poll`](Self::poll). A provider writes only the fields that apply to a
    /// completion, so its spare capacity is initialised.
    pub fn list(capacity: usize) -> Vec<ibv_wc> {
        let mut list = vec![ibv_wc::default(); capacity];
        list.clear();
        list
    }

    /// Fills the spare capacity of a [`list`](Self::list), as far as there are completions.
    #[inline]
    pub fn poll(&self, found: &mut Vec<ibv_wc>) -> io::Result<()> {
        let room = found.spare_capacity_mut();
        // SAFETY: the queue is alive, and the provider reports at most as many entries as there is
        // room for, which `list` has initialised.
        unsafe {
            let poll = required(operations(self.queue.fields().context).poll_cq)?;
            let count = poll(
                self.queue.raw(),
                room.len() as i32,
                room.as_mut_ptr().cast(),
            );
            let count = usize::try_from(count).map_err(|_| io::ErrorKind::Other)?;
            found.set_len(found.len() + count);
        }
        Ok(())
    }

    /// Asks for an event at the next completion. Earlier ones raise none, so poll afterwards.
    pub fn arm(&self) -> io::Result<()> {
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel and the queue are alive, and each event is acknowledged once.
        unsafe {
            while (self.verbs.ibv_get_cq_event)(self.channel.raw(), &mut queue, &mut context) == 0 {
                (self.verbs.ibv_ack_cq_events)(queue, 1);
            }
            let notify = required(operations(self.queue.fields().context).req_notify_cq)?;
            check(notify(self.queue.raw(), 0))
        }
    }
}

/// A shared receive queue.
pub struct SharedReceives(Owned<ibv_srq>);

impl SharedReceives {
    /// The most buffers in one call to the device.
    pub const BATCH: usize = 16;

    pub fn new(device: &Device, entries: u32) -> io::Result<Self> {
        let mut wanted = ibv_srq_init_attr {
            max_wr: entries,
            max_sge: 1,
            ..Default::default()
        };
        // SAFETY: the domain is alive, and the queue is paired with its destructor.
        unsafe {
            let queue = (device.verbs.ibv_create_srq)(device.domain.raw(), &mut wanted);
            Owned::new(queue, device.verbs.ibv_destroy_srq).map(Self)
        }
    }

    /// Posts buffers; each completes with its index as the identifier.
    pub fn post(&self, buffers: &Buffers, indices: &[u32]) -> io::Result<()> {
        for batch in indices.chunks(Self::BATCH) {
            let mut pieces = [ibv_sge::default(); Self::BATCH];
            let mut requests = [ibv_recv_wr::default(); Self::BATCH];
            let mut next = ptr::null_mut();
            for ((&index, piece), request) in batch.iter().zip(&mut pieces).zip(&mut requests) {
                *piece = buffers.whole(index);
                *request = ibv_recv_wr {
                    wr_id: index.into(),
                    next,
                    sg_list: piece,
                    num_sge: 1,
                };
                next = request;
            }
            // SAFETY: the queue is alive, and the list describes registered buffers.
            unsafe {
                let post = required(operations(self.0.fields().context).post_srq_recv)?;
                check(post(self.0.raw(), next, &mut ptr::null_mut()))?;
            }
        }
        Ok(())
    }
}

/// A queue pair.
pub struct QueuePair {
    verbs: Verbs,
    pair: Owned<ibv_qp>,
    /// The inline size that the device granted.
    pub max_inline: usize,
}

impl QueuePair {
    /// A reliable queue pair if it receives from `shared`, and otherwise one for datagrams.
    pub fn new(
        device: &Device,
        completions: &Completions,
        shared: Option<&SharedReceives>,
        cap: ibv_qp_cap,
    ) -> io::Result<Self> {
        let verbs = device.verbs;
        let mut wanted = ibv_qp_init_attr {
            send_cq: completions.queue.raw(),
            recv_cq: completions.queue.raw(),
            srq: shared.map_or(ptr::null_mut(), |shared| shared.0.raw()),
            qp_type: if shared.is_some() {
                IBV_QPT_RC
            } else {
                IBV_QPT_UD
            },
            cap,
            ..Default::default()
        };
        // SAFETY: the parts are alive, and the pair is paired with its destructor.
        let pair = unsafe {
            let pair = (verbs.ibv_create_qp)(device.domain.raw(), &mut wanted);
            Owned::new(pair, verbs.ibv_destroy_qp)?
        };
        Ok(Self {
            verbs,
            pair,
            max_inline: wanted.cap.max_inline_data as usize,
        })
    }

    pub fn number(&self) -> u32 {
        self.pair.fields().qp_num
    }

    /// Enters an `IBV_QPS_` state, with those of the attributes that `mask` names.
    pub fn enter(&self, qp_state: u32, attributes: &ibv_qp_attr, mask: i32) -> io::Result<()> {
        let mut attributes = ibv_qp_attr {
            qp_state,
            ..*attributes
        };
        let modify = self.verbs.ibv_modify_qp;
        // SAFETY: the pair is alive.
        check(unsafe { modify(self.pair.raw(), &mut attributes, IBV_QP_STATE | mask) })
    }

    /// # Safety
    /// Inline pieces must be readable during the call, and others until the request completes.
    #[inline]
    pub unsafe fn post(&self, mut request: ibv_send_wr, pieces: &[ibv_sge]) -> io::Result<()> {
        request.sg_list = pieces.as_ptr();
        request.num_sge = pieces.len() as i32;
        // SAFETY: the pair is alive, and the caller vouches for the pieces.
        unsafe {
            let post = required(operations(self.pair.fields().context).post_send)?;
            check(post(self.pair.raw(), &mut request, &mut ptr::null_mut()))
        }
    }

    /// Posts a buffer to a pair that has a receive queue of its own.
    pub fn post_receive(&self, wr_id: u64, buffers: &Buffers, index: u32) -> io::Result<()> {
        let piece = buffers.whole(index);
        let mut request = ibv_recv_wr {
            wr_id,
            next: ptr::null_mut(),
            sg_list: &piece,
            num_sge: 1,
        };
        // SAFETY: the pair is alive, and the buffer is registered.
        unsafe {
            let post = required(operations(self.pair.fields().context).post_recv)?;
            check(post(self.pair.raw(), &mut request, &mut ptr::null_mut()))
        }
    }
}
