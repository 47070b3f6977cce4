//! One tagged endpoint of libfabric, with the objects that it needs.

use crate::offers::Offer;
use crate::providers;
use crate::sys::*;
use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::io;
use std::mem::take;
use std::os::fd::RawFd;
use std::ptr::null_mut;
use trunkline_plugin_sdk::{Error, Result};

const LONGEST_ADDRESS: usize = 512;
/// How many completions are read at once.
const BATCH: usize = 16;

/// What a post asks for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Send,
    Receive,
    Peek,
    /// A peek that reserves its message for a [`Kind::ReceiveClaimed`] with the same context.
    Claim,
    ReceiveClaimed,
}

/// A send, receive or peek, as libfabric takes it.
#[derive(Clone, Copy, Default)]
pub struct Post {
    pub kind: Kind,
    /// The destination, or the source that is accepted.
    pub peer: u64,
    pub memory: iovec,
    /// The registration of that memory, if the provider needs one.
    pub descriptor: *mut c_void,
    pub tag: u64,
    pub ignore: u64,
}

/// How an operation has ended.
#[derive(Clone, Copy, Default)]
pub struct Completion {
    pub context: *mut c_void,
    /// 0 if all went well.
    pub error: c_int,
    pub len: usize,
    /// At least one if the message was truncated.
    pub overflow: usize,
    pub tag: u64,
    pub data: u64,
}

pub struct Fabric {
    pub library: &'static Library,
    pub offer: Offer,
    pub address: Vec<u8>,
    /// The completion data of every message, if receives are directed.
    data: Option<u64>,
    wait_fd: Option<RawFd>,
    last_key: u64,
    /// Registrations that the provider would not close while the endpoint is open.
    bound: Vec<*mut fid_mr>,
    fabric: *mut fid_fabric,
    domain: *mut fid_domain,
    peers: *mut fid_av,
    queue: *mut fid_cq,
    endpoint: *mut fid_ep,
}

impl Fabric {
    /// Opens the endpoint of the process with this rank.
    pub fn open(library: &'static Library, offer: Offer, rank: u32) -> Result<Self> {
        let mut this = Self {
            library,
            data: offer.is_directed.then_some(rank.into()),
            offer,
            address: vec![0; LONGEST_ADDRESS],
            wait_fd: None,
            last_key: 0,
            bound: Vec::new(),
            fabric: null_mut(),
            domain: null_mut(),
            peers: null_mut(),
            queue: null_mut(),
            endpoint: null_mut(),
        };
        this.open_objects()?;
        Ok(this)
    }

    fn open_objects(&mut self) -> Result<()> {
        let (library, offer, none) = (self.library, self.offer.info(), null_mut());
        // SAFETY: each object is used only after it has been opened, and each slot is writable.
        unsafe {
            let result = (library.fi_fabric)((*offer).fabric_attr, &mut self.fabric, none);
            library.check("fi_fabric", result as isize)?;
            let result = call!(self.fabric, ops.domain(offer, &mut self.domain, none));
            library.check("fi_domain", result)?;
            let domain = self.domain;
            let mut table = fi_av_attr {
                kind: match (*(*offer).domain_attr).av_type {
                    FI_AV_UNSPEC => FI_AV_TABLE,
                    kind => kind,
                },
                ..Default::default()
            };
            let result = call!(domain, ops.av_open(&mut table, &mut self.peers, none));
            library.check("fi_av_open", result)?;
            let mut queue = fi_cq_attr {
                format: FI_CQ_FORMAT_TAGGED,
                wait_obj: FI_WAIT_FD,
                ..Default::default()
            };
            if providers::wakes(&self.offer.provider)
                && call!(domain, ops.cq_open(&mut queue, &mut self.queue, none)) == 0
            {
                let (queue, mut fd) = (self.queue.cast::<fid>(), -1);
                let result = call!(queue, ops.control(FI_GETWAIT, (&raw mut fd).cast()));
                self.wait_fd = (result == 0).then_some(fd);
            } else {
                queue.wait_obj = FI_WAIT_NONE;
                let result = call!(domain, ops.cq_open(&mut queue, &mut self.queue, none));
                library.check("fi_cq_open", result)?;
            }
            let result = call!(domain, ops.endpoint(offer, &mut self.endpoint, none));
            library.check("fi_endpoint", result)?;
            let endpoint = self.endpoint.cast::<fid>();
            for (part, flags) in [
                (self.peers.cast(), 0),
                (self.queue.cast(), FI_SEND | FI_RECV),
            ] {
                library.check("fi_ep_bind", call!(endpoint, ops.bind(part, flags)))?;
            }
            library.check("fi_enable", call!(endpoint, ops.control(FI_ENABLE, none)))?;
            let mut len = self.address.len();
            let result = call!(
                self.endpoint,
                cm.getname(self.address.as_mut_ptr(), &mut len)
            );
            self.address.truncate(len);
            library.check("fi_getname", result)
        }
    }

    pub fn insert(&mut self, address: &[u8]) -> Result<u64> {
        let (mut padded, mut handle) = (address.to_vec(), 0);
        padded.resize(LONGEST_ADDRESS + 1, 0);
        // SAFETY: the table is open, and the address is as long as any provider's.
        match unsafe {
            call!(
                self.peers,
                ops.insert(padded.as_ptr(), 1, &mut handle, 0, null_mut())
            )
        } {
            1 => Ok(handle),
            _ => Err(Error::declined(format!(
                "{} rejects its address; FI_LOG_LEVEL=warn shows why",
                self.offer.provider
            ))),
        }
    }

    /// Registers memory for sends, and if it is `writable` for receives too.
    pub fn register(
        &mut self,
        base: *mut u8,
        len: usize,
        writable: bool,
    ) -> io::Result<*mut fid_mr> {
        let access = FI_SEND | (u64::from(writable) * FI_RECV);
        // Without `FI_MR_PROV_KEY`, no two registrations may have the same key.
        self.last_key += 1;
        let (key, mut region, none) = (self.last_key, null_mut(), null_mut());
        // SAFETY: the domain and the endpoint are open, and the slot is writable. Registering
        // touches no memory of the range.
        let result = unsafe {
            let mut result = call!(
                self.domain,
                mr.reg(base, len, access, 0, key, 0, &mut region, none)
            );
            if result == 0 && self.offer.mr_mode & FI_MR_ENDPOINT != 0 {
                let object = region.cast::<fid>();
                result = call!(object, ops.bind(self.endpoint.cast(), 0));
                if result == 0 {
                    result = call!(object, ops.control(FI_ENABLE, none));
                }
                if result != 0 {
                    self.deregister(region);
                }
            }
            result
        };
        match result.unsigned_abs() as c_int {
            0 => Ok(region),
            FI_ENOMEM => Err(io::Error::from_raw_os_error(FI_ENOMEM)),
            number => Err(io::Error::other(self.library.error("fi_mr_reg", number))),
        }
    }

    /// # Safety
    /// `region` must come from [`Self::register`], and is not to be used again.
    pub unsafe fn deregister(&mut self, region: *mut fid_mr) {
        // SAFETY: the caller vouches for the region.
        if unsafe { call!(region.cast::<fid>(), ops.close()) } != 0 {
            self.bound.push(region);
        }
    }

    /// Sends a message that the provider copies, without a completion. Returns whether it had room.
    #[inline]
    pub fn inject(&mut self, peer: u64, tag: u64, bytes: &[u8]) -> Result<bool> {
        let (endpoint, base, len) = (self.endpoint, bytes.as_ptr(), bytes.len());
        // SAFETY: the endpoint is enabled, and the bytes are not used after the call.
        self.was_taken(unsafe {
            match self.data {
                Some(data) => call!(endpoint, tagged.injectdata(base, len, data, peer, tag)),
                None => call!(endpoint, tagged.inject(base, len, peer, tag)),
            }
        })
    }

    /// Returns whether a completion will follow. If not, the provider had no room, or had no
    /// message for a peek.
    ///
    /// # Safety
    /// The post, its memory, and the `fi_context2` at `context` must stay valid until the completion.
    pub unsafe fn post(&mut self, post: *mut Post, context: *mut c_void) -> Result<bool> {
        let endpoint = self.endpoint;
        // SAFETY: the endpoint is enabled, and the caller vouches for the memory.
        self.was_taken(unsafe {
            let Post {
                kind,
                peer,
                memory: iovec { base, len },
                descriptor,
                tag,
                ignore,
            } = *post;
            let by_message = |flags| {
                let message = fi_msg_tagged {
                    msg_iov: &raw const (*post).memory,
                    desc: &raw mut (*post).descriptor,
                    iov_count: usize::from(flags & FI_PEEK == 0),
                    addr: peer,
                    tag,
                    ignore,
                    context,
                    data: 0,
                };
                match call!(endpoint, tagged.recvmsg(&message, flags | FI_COMPLETION)) {
                    // A provider may say at once that a peek has found nothing.
                    result if result == -FI_ENOMSG as isize && flags & FI_PEEK != 0 => {
                        -FI_EAGAIN as isize
                    }
                    result => result,
                }
            };
            match (kind, self.data) {
                (Kind::Send, Some(data)) => call!(
                    endpoint,
                    tagged.senddata(base, len, descriptor, data, peer, tag, context)
                ),
                (Kind::Send, None) => call!(
                    endpoint,
                    tagged.send(base, len, descriptor, peer, tag, context)
                ),
                (Kind::Receive, _) => call!(
                    endpoint,
                    tagged.recv(base, len, descriptor, peer, tag, ignore, context)
                ),
                (Kind::Peek, _) => by_message(FI_PEEK),
                (Kind::Claim, _) => by_message(FI_PEEK | FI_CLAIM),
                (Kind::ReceiveClaimed, _) => by_message(FI_CLAIM),
            }
        })
    }

    #[inline]
    fn was_taken(&self, result: isize) -> Result<bool> {
        if result == -FI_EAGAIN as isize {
            return Ok(false);
        }
        self.library
            .check("posting a message", result)
            .map(|()| true)
    }

    pub fn cancel(&mut self, context: *mut c_void) {
        // SAFETY: the endpoint is enabled; an unknown context only makes the call fail.
        let _too_late = unsafe { call!(self.endpoint, ops.cancel(context)) };
    }

    /// Drives the provider, and adds what has ended to `completions`.
    pub fn poll(&mut self, completions: &mut VecDeque<Completion>) -> Result<()> {
        let mut entries = [fi_cq_tagged_entry::default(); BATCH];
        loop {
            // SAFETY: the queue is open, and the entries are writable.
            let count = unsafe { call!(self.queue, ops.read(entries.as_mut_ptr(), BATCH)) };
            if count == -FI_EAGAIN as isize {
                return Ok(());
            }
            if count == -FI_EAVAIL as isize {
                let Some(completion) = self.read_error()? else {
                    return Ok(());
                };
                completions.push_back(completion);
                continue;
            }
            self.library.check("fi_cq_read", count)?;
            let ended = entries[..count as usize]
                .iter()
                .filter(|it| !it.op_context.is_null());
            completions.extend(ended.map(|entry| Completion {
                context: entry.op_context,
                len: entry.len,
                tag: entry.tag,
                data: entry.data,
                ..Completion::default()
            }));
            if count < BATCH as isize {
                return Ok(());
            }
        }
    }

    fn read_error(&mut self) -> Result<Option<Completion>> {
        // The second entry is room for the fields of newer releases.
        let mut entries = [fi_cq_err_entry::default(); 2];
        // SAFETY: the queue is open, and the entry is writable.
        let count = unsafe { call!(self.queue, ops.readerr(entries.as_mut_ptr(), 0)) };
        if count == 0 || count == -FI_EAGAIN as isize {
            return Ok(None);
        }
        self.library.check("fi_cq_readerr", count)?;
        let [entry, _] = entries;
        if entry.op_context.is_null() {
            // The error belongs to an injected message or to none, so any operation may be lost.
            return Err(self.library.error("the endpoint", entry.err));
        }
        Ok(Some(Completion {
            context: entry.op_context,
            error: entry.err.abs(),
            len: entry.len,
            overflow: entry.olen.max(1),
            tag: entry.tag,
            data: entry.data,
        }))
    }

    /// The descriptor to sleep on, if there is one; an error if there is work.
    pub fn try_wait(&mut self) -> std::result::Result<Option<RawFd>, ()> {
        let Some(fd) = self.wait_fd else {
            return Ok(None);
        };
        // SAFETY: the fabric and the queue are open.
        match unsafe { call!(self.fabric, ops.trywait(&mut self.queue.cast(), 1)) } {
            0 => Ok(Some(fd)),
            result if result == -FI_EAGAIN as isize => Err(()),
            _ => Ok(None),
        }
    }

    /// Takes every buffer back from the provider. Nothing may be posted or polled afterwards.
    pub fn close_endpoint(&mut self) {
        let endpoint = take(&mut self.endpoint).cast::<fid>();
        if !endpoint.is_null() {
            // SAFETY: it is open, and has just been forgotten.
            let _nothing_to_do_about = unsafe { call!(endpoint, ops.close()) };
        }
    }

    /// Closes the objects. Nothing else may be called afterwards.
    pub fn close(&mut self) {
        self.close_endpoint();
        let regions = self.bound.drain(..).map(|region| region.cast::<fid>());
        let rest = [
            take(&mut self.queue).cast(),
            take(&mut self.peers).cast(),
            take(&mut self.domain).cast(),
            take(&mut self.fabric).cast(),
        ];
        for object in regions.chain(rest).filter(|object| !object.is_null()) {
            // SAFETY: each open object is closed once, before those that it depends on.
            let _nothing_to_do_about = unsafe { call!(object, ops.close()) };
        }
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        self.close();
    }
}
