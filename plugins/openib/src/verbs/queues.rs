//! Completion queues, shared receive queues and queue pairs.

use super::sys::*;
use super::{Device, Owned, Verbs, check, required, set_nonblocking};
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
    poll: PollCq,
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
                poll: required(operations(context).poll_cq)?,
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
            let count = (self.poll)(
                self.queue.raw(),
                room.len() as i32,
                room.as_mut_ptr().cast(),
            );
            let count = usize::try_from(count)
                .map_err(|_| io::Error::other("its completion queue cannot be polled"))?;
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
pub struct SharedReceives(Owned<ibv_srq>, Verbs);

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
            Owned::new(queue, device.verbs.ibv_destroy_srq).map(|queue| Self(queue, device.verbs))
        }
    }

    /// What names it in events.
    pub fn id(&self) -> usize {
        self.0.raw() as usize
    }

    /// Asks for one event once fewer than `srq_limit` buffers are posted.
    pub fn arm(&self, srq_limit: u32) -> io::Result<()> {
        let mut wanted = ibv_srq_attr {
            srq_limit,
            ..Default::default()
        };
        // SAFETY: the queue is alive.
        check(unsafe { (self.1.ibv_modify_srq)(self.0.raw(), &mut wanted, IBV_SRQ_LIMIT) })
    }

    /// Posts up to [`Self::BATCH`] buffers, each with the identifier of its completion.
    ///
    /// # Safety
    /// The buffers must be registered, and be left alone until they complete.
    pub unsafe fn post(&self, buffers: impl Iterator<Item = (u64, ibv_sge)>) -> io::Result<()> {
        let mut pieces = [ibv_sge::default(); Self::BATCH];
        let mut requests = [ibv_recv_wr::default(); Self::BATCH];
        let mut next = ptr::null_mut();
        for (((wr_id, buffer), piece), request) in buffers.zip(&mut pieces).zip(&mut requests) {
            *piece = buffer;
            *request = ibv_recv_wr {
                wr_id,
                next,
                sg_list: piece,
                num_sge: 1,
            };
            next = request;
        }
        // SAFETY: the queue is alive, and the caller vouches for the buffers.
        unsafe {
            let post = required(operations(self.0.fields().context).post_srq_recv)?;
            check(post(self.0.raw(), next, &mut ptr::null_mut()))
        }
    }
}

/// A queue pair.
pub struct QueuePair {
    verbs: Verbs,
    pair: Owned<ibv_qp>,
    post: Post<ibv_qp, ibv_send_wr>,
}

impl QueuePair {
    /// `qp_type` is an `IBV_QPT_` value.
    pub fn new(
        device: &Device,
        completions: &Completions,
        receives: &SharedReceives,
        qp_type: u32,
        cap: ibv_qp_cap,
    ) -> io::Result<Self> {
        let verbs = device.verbs;
        let mut wanted = ibv_qp_init_attr {
            send_cq: completions.queue.raw(),
            recv_cq: completions.queue.raw(),
            srq: receives.0.raw(),
            qp_type,
            cap,
            ..Default::default()
        };
        // SAFETY: the parts are alive, and the pair is paired with its destructor.
        unsafe {
            let pair = (verbs.ibv_create_qp)(device.domain.raw(), &mut wanted);
            Ok(Self {
                verbs,
                pair: Owned::new(pair, verbs.ibv_destroy_qp)?,
                post: required(operations(device.context.raw()).post_send)?,
            })
        }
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

    /// Enters the error state, in which it touches no more memory and flushes its requests.
    pub fn stop(&self) {
        if let Err(cause) = self.enter(IBV_QPS_ERR, &ibv_qp_attr::default(), 0) {
            log::warn!("cannot stop a queue pair: {cause}");
        }
    }

    /// # Safety
    /// The request's inline pieces must be readable during the call, and others until it completes.
    #[inline(always)]
    pub unsafe fn post(&self, request: &mut ibv_send_wr) -> io::Result<()> {
        // SAFETY: the pair is alive, and the caller vouches for the pieces.
        check(unsafe { (self.post)(self.pair.raw(), request, &mut ptr::null_mut()) })
    }
}

impl ibv_send_wr {
    /// Makes it an atomic operation that adds `first`, or swaps if it finds `first`.
    pub fn set_atomic(&mut self, key: u32, first: u64, swap: u64) {
        [self.key_or_queue, self.qkey] = bytemuck::cast(first);
        (self.swap, self.atomic_key) = (swap, key);
    }
}
