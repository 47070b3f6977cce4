//! One tagged endpoint of libfabric, with the objects that it needs.

use crate::sys::*;
use std::collections::BTreeSet;
use std::env;
use std::ffi::{CStr, c_int, c_void};
use std::os::fd::RawFd;
use std::ptr::{null, null_mut};
use trunkline_bindings::text;
use trunkline_plugin_sdk::{Error, Result};

/// Version 1.9 of the interface, which every release since 2019 serves.
const VERSION: u32 = 1 << 16 | 9;
/// Receives beyond the provider's queue wait for earlier ones to complete, so we ask for many.
const DEEP_QUEUE: usize = 1 << 16;
const LONGEST_ADDRESS: usize = 512;
/// Settings that libfabric takes only from the environment. A user's own value stays.
const ENVIRONMENT: [(&str, &str); 4] = [
    // If rxm receives in place, a truncated message breaks the connection, and later ones are lost.
    ("FI_OFI_RXM_ENABLE_DYN_RBUF", "0"),
    // If rxm sends in segments, a truncated message crashes the receiver.
    ("FI_OFI_RXM_SAR_LIMIT", "0"),
    // Over tcp, rxm would fill 64 MiB of buffers at the start.
    ("FI_OFI_RXM_MSG_RX_SIZE", "128"),
    // Merely loading the psm provider would replace the program's signal handlers.
    ("IPATH_NO_BACKTRACE", "1"),
];

/// Calls an entry of one of an object's tables, as the headers' inline functions do. Every entry
/// takes the object first.
macro_rules! call {
    ($object:expr, $table:ident.$entry:ident($($argument:expr),*)) => {
        (*(*$object).$table).$entry.expect("providers fill their tables")($object.cast(), $($argument),*) as isize
    };
}

/// A send, receive or peek, as libfabric takes it.
#[derive(Clone, Copy, Default)]
pub struct Post {
    /// The destination of a send; none for a receive.
    pub to: Option<u64>,
    pub buffer: *mut u8,
    pub len: usize,
    pub tag: u64,
    pub ignore: u64,
    pub data: u64,
    pub flags: u64,
}

pub struct Fabric {
    library: Library,
    pub provider: String,
    pub largest_message: usize,
    pub address: Vec<u8>,
    wait_fd: Option<RawFd>,
    /// The lists from `fi_getinfo`.
    offers: Vec<*mut fi_info>,
    fabric: *mut fid_fabric,
    domain: *mut fid_domain,
    peers: *mut fid_av,
    queue: *mut fid_cq,
    endpoint: *mut fid_ep,
}

impl Fabric {
    /// Opens the first suitable provider that is `wanted`; on a single host, over loopback.
    pub fn open(wanted: impl Fn(&str) -> bool, single_host: bool) -> Result<Self> {
        for (variable, value) in ENVIRONMENT {
            if env::var_os(variable).is_none() {
                // SAFETY: this runs within `MPI_Init`, during which, as the manual says, no other
                // thread may use the environment.
                unsafe { env::set_var(variable, value) };
            }
        }
        let library = Library::open("libfabric.so.1").map_err(|cause| {
            Error::declined(format!("libfabric cannot be loaded ({cause}); install it"))
        })?;
        let mut this = Self {
            library,
            provider: String::new(),
            largest_message: 0,
            address: vec![0; LONGEST_ADDRESS],
            wait_fd: None,
            offers: Vec::new(),
            fabric: null_mut(),
            domain: null_mut(),
            peers: null_mut(),
            queue: null_mut(),
            endpoint: null_mut(),
        };
        let (provider, plain) = this.choose(0, wanted, single_host)?;
        // Asking for a deep queue at first would hide the providers that have none.
        let deep = this.choose(DEEP_QUEUE, |other| other == provider, single_host);
        this.provider = provider;
        // SAFETY: both offers are listed.
        unsafe { this.open_endpoint(deep.map_or(plain, |(_, offer)| offer))? };
        Ok(this)
    }

    /// The best `wanted` offer with room for so many `receives`, and its provider.
    fn choose(
        &mut self,
        receives: usize,
        wanted: impl Fn(&str) -> bool,
        single_host: bool,
    ) -> Result<(String, *mut fi_info)> {
        let (mut suitable, mut others) = (Vec::new(), BTreeSet::new());
        let mut offer = self.list_offers(receives)?;
        // SAFETY: the list is libfabric's, with every attribute structure and provider name present.
        unsafe {
            while !offer.is_null() {
                let provider = text((*(*offer).fabric_attr).prov_name);
                let domain = (*(*offer).domain_attr).name;
                let is_loopback = !domain.is_null() && CStr::from_ptr(domain) == c"lo";
                // The format's highest set bit is the tag's.
                if wanted(&provider) && (*(*offer).ep_attr).mem_tag_format >> 63 == 1 {
                    suitable.push((is_loopback != single_host, provider, offer));
                } else {
                    others.insert(provider);
                }
                offer = (*offer).next;
            }
        }
        let best = suitable.into_iter().min_by_key(|offer| offer.0);
        best.map(|(_, provider, offer)| (provider, offer)).ok_or_else(|| {
            Error::declined(format!(
                "no provider that mtl_ofi_provider_include allows has 64-bit tags here; the others are {others:?}"
            ))
        })
    }

    fn list_offers(&mut self, receives: usize) -> Result<*mut fi_info> {
        let mut list = null_mut();
        // SAFETY: `fi_dupinfo` makes zeroed hints with every attribute structure.
        let listed = unsafe {
            let hints = (self.library.fi_dupinfo)(null())
                .as_mut()
                .ok_or_else(|| Error::declined("libfabric is out of memory"))?;
            hints.caps = FI_TAGGED | FI_LOCAL_COMM | FI_REMOTE_COMM;
            hints.mode = FI_CONTEXT | FI_CONTEXT2;
            (*hints.tx_attr).msg_order = FI_ORDER_SAS;
            (*hints.rx_attr).msg_order = FI_ORDER_SAS;
            (*hints.rx_attr).size = receives;
            (*hints.ep_attr).kind = FI_EP_RDM;
            let domain = &mut *hints.domain_attr;
            domain.threading = FI_THREAD_DOMAIN;
            domain.resource_mgmt = FI_RM_ENABLED;
            domain.mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
            domain.cq_data_size = 4;
            let listed = (self.library.fi_getinfo)(VERSION, null(), null(), 0, hints, &mut list);
            (self.library.fi_freeinfo)(hints);
            listed
        };
        self.check("fi_getinfo", listed as isize)?;
        self.offers.push(list);
        Ok(list)
    }

    /// # Safety
    /// `offer` must be in a list of `self.offers`.
    unsafe fn open_endpoint(&mut self, offer: *mut fi_info) -> Result<()> {
        let none = null_mut();
        // SAFETY: each object is used only after it has been opened, and each slot is writable.
        unsafe {
            self.largest_message = (*(*offer).ep_attr).max_msg_size;
            let result = (self.library.fi_fabric)((*offer).fabric_attr, &mut self.fabric, none);
            self.check("fi_fabric", result as isize)?;
            let result = call!(self.fabric, ops.domain(offer, &mut self.domain, none));
            self.check("fi_domain", result)?;
            let domain = self.domain;
            let mut table = fi_av_attr {
                kind: (*(*offer).domain_attr).av_type,
                ..Default::default()
            };
            let result = call!(domain, ops.av_open(&mut table, &mut self.peers, none));
            self.check("fi_av_open", result)?;
            let mut queue = fi_cq_attr {
                format: FI_CQ_FORMAT_TAGGED,
                wait_obj: FI_WAIT_FD,
                ..Default::default()
            };
            if call!(domain, ops.cq_open(&mut queue, &mut self.queue, none)) == 0 {
                let (queue, mut fd) = (self.queue.cast::<fid>(), -1);
                let result = call!(queue, ops.control(FI_GETWAIT, (&raw mut fd).cast()));
                self.wait_fd = (result == 0).then_some(fd);
            } else {
                queue.wait_obj = FI_WAIT_NONE;
                let result = call!(domain, ops.cq_open(&mut queue, &mut self.queue, none));
                self.check("fi_cq_open", result)?;
            }
            let result = call!(domain, ops.endpoint(offer, &mut self.endpoint, none));
            self.check("fi_endpoint", result)?;
            let endpoint = self.endpoint.cast::<fid>();
            for (part, flags) in [
                (self.peers.cast(), 0),
                (self.queue.cast(), FI_SEND | FI_RECV),
            ] {
                self.check("fi_ep_bind", call!(endpoint, ops.bind(part, flags)))?;
            }
            self.check("fi_enable", call!(endpoint, ops.control(FI_ENABLE, none)))?;
            let mut len = self.address.len();
            let result = call!(
                self.endpoint,
                cm.getname(self.address.as_mut_ptr(), &mut len)
            );
            self.address.truncate(len);
            self.check("fi_getname", result)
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
                "{} rejects its address; use one provider on all ranks",
                self.provider
            ))),
        }
    }

    /// Returns whether the provider had room.
    ///
    /// # Safety
    /// The buffer, and the `fi_context2` at `context`, must stay valid until the completion.
    pub unsafe fn post(&mut self, post: &Post, context: *mut c_void) -> Result<bool> {
        let piece = iovec {
            base: post.buffer,
            len: post.len,
        };
        let mut descriptor = null_mut();
        let message = fi_msg_tagged {
            msg_iov: &piece,
            desc: &mut descriptor,
            iov_count: usize::from(post.flags & FI_PEEK == 0),
            addr: post.to.unwrap_or(u64::MAX),
            tag: post.tag,
            ignore: post.ignore,
            context,
            data: post.data,
        };
        let (endpoint, flags) = (self.endpoint, post.flags | FI_COMPLETION);
        // SAFETY: the endpoint is enabled, and the caller vouches for the memory.
        let result = unsafe {
            match post.to {
                Some(_) => call!(
                    endpoint,
                    tagged.sendmsg(&message, flags | FI_REMOTE_CQ_DATA)
                ),
                None => call!(endpoint, tagged.recvmsg(&message, flags)),
            }
        };
        if result == -FI_EAGAIN as isize {
            return Ok(false);
        }
        self.check("posting a message", result).map(|()| true)
    }

    pub fn cancel(&mut self, context: *mut c_void) {
        // SAFETY: the endpoint is enabled; an unknown context only makes the call fail.
        let _too_late = unsafe { call!(self.endpoint, ops.cancel(context)) };
    }

    /// Drives the provider and takes a completion, whose `err` is 0 if all went well.
    pub fn next_completion(&mut self) -> Result<Option<fi_cq_err_entry>> {
        // The second entry is room for the fields of newer releases.
        let mut entries = [fi_cq_err_entry::default(); 2];
        let entry = entries.as_mut_ptr();
        // SAFETY: the queue is open, and the entry is writable.
        let mut result = unsafe { call!(self.queue, ops.read(entry, 1)) };
        if result == -FI_EAVAIL as isize {
            // SAFETY: as above.
            result = unsafe { call!(self.queue, ops.readerr(entry, 0)) };
        }
        if result == 0 || result == -FI_EAGAIN as isize {
            return Ok(None);
        }
        self.check("fi_cq_read", result)?;
        if entries[0].op_context.is_null() {
            // The error belongs to no operation, so any of them may be lost.
            return Err(self.error("the endpoint", entries[0].err));
        }
        Ok(Some(entries[0]))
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

    pub fn error(&self, action: &str, number: c_int) -> Error {
        // SAFETY: the function returns constant text for every number.
        let cause = unsafe { text((self.library.fi_strerror)(number.abs())) };
        Error::declined(format!("{action} failed: {cause}"))
    }

    fn check(&self, action: &str, result: isize) -> Result<()> {
        if result >= 0 {
            return Ok(());
        }
        Err(self.error(action, result as c_int))
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        let objects: [*mut fid; 5] = [
            self.endpoint.cast(),
            self.queue.cast(),
            self.peers.cast(),
            self.domain.cast(),
            self.fabric.cast(),
        ];
        // SAFETY: each open object is closed once, before those that it depends on.
        unsafe {
            for object in objects.into_iter().filter(|object| !object.is_null()) {
                let _nothing_to_do_about = call!(object, ops.close());
            }
            for &list in &self.offers {
                (self.library.fi_freeinfo)(list);
            }
        }
    }
}
