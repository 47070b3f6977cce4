//! Asks libfabric which endpoints it can make.

use crate::sys::*;
use crate::tag;
use std::ffi::{CString, c_char, c_int};
use std::path::PathBuf;
use std::ptr::{NonNull, null, null_mut};
use trunkline_bindings::text;

/// What an endpoint must have, beyond reliable tagged messages in order.
#[derive(Clone, Copy)]
pub struct Hints {
    pub version: Version,
    pub reaches_other_hosts: bool,
    /// Receives name their source, and messages carry four bytes of completion data.
    pub is_directed: bool,
    /// The provider may ask for registered buffers.
    pub registers: bool,
    /// The sizes of the queues; 0 for the provider's own.
    pub receives: usize,
    pub sends: usize,
}

/// One `fi_info`, with what is read from it.
pub struct Offer {
    library: &'static Library,
    info: NonNull<fi_info>,
    pub provider: String,
    pub fabric: String,
    pub domain: String,
    /// The adapter's folder in sysfs.
    pub device: Option<PathBuf>,
    pub version: Version,
    pub is_directed: bool,
    pub mr_mode: c_int,
    pub tag_width: u32,
    pub largest_message: usize,
    pub inject_size: usize,
    pub receives: usize,
    pub sends: usize,
}

/// The offers of every provider, or of those with the layers of `provider`, in libfabric's order.
pub fn list(library: &'static Library, wanted: Hints, provider: Option<&str>) -> Vec<Offer> {
    let provider = provider.and_then(|name| CString::new(name).ok());
    let (mut next, mut offers) = (null_mut(), Vec::new());
    // SAFETY: `fi_dupinfo` makes zeroed hints with every attribute structure. The name is taken
    // back before they are freed, and each entry of the list gets one owner.
    unsafe {
        let Some(hints) = (library.fi_dupinfo)(null()).as_mut() else {
            return offers;
        };
        hints.caps = FI_TAGGED
            // The shm provider of some releases does not claim even `FI_LOCAL_COMM`.
            | (u64::from(wanted.reaches_other_hosts) * (FI_LOCAL_COMM | FI_REMOTE_COMM))
            | (u64::from(wanted.is_directed) * FI_DIRECTED_RECV);
        hints.mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV;
        let (sending, receiving) = (&mut *hints.tx_attr, &mut *hints.rx_attr);
        (sending.msg_order, sending.size) = (FI_ORDER_SAS, wanted.sends);
        (receiving.msg_order, receiving.size) = (FI_ORDER_SAS, wanted.receives);
        (*hints.ep_attr).kind = FI_EP_RDM;
        let domain = &mut *hints.domain_attr;
        domain.threading = FI_THREAD_DOMAIN;
        domain.data_progress = FI_PROGRESS_MANUAL;
        domain.resource_mgmt = FI_RM_ENABLED;
        domain.mr_mode = FI_MR_VIRT_ADDR
            | FI_MR_ALLOCATED
            | FI_MR_PROV_KEY
            | FI_MR_ENDPOINT
            | (c_int::from(wanted.registers) * FI_MR_LOCAL);
        domain.cq_data_size = usize::from(wanted.is_directed) * size_of::<u32>();
        (*hints.fabric_attr).prov_name = provider.as_ref().map_or(null(), |it| it.as_ptr());
        let result = (library.fi_getinfo)(wanted.version.0, null(), null(), 0, hints, &mut next);
        (*hints.fabric_attr).prov_name = null();
        (library.fi_freeinfo)(hints);
        while let Some(mut info) = NonNull::new(next).filter(|_| result == 0) {
            next = std::mem::take(&mut info.as_mut().next);
            offers.push(Offer::new(library, info, wanted));
        }
    }
    offers
}

impl Offer {
    /// # Safety
    /// `info` must be a single entry from `fi_getinfo`, which the offer will free.
    unsafe fn new(library: &'static Library, info: NonNull<fi_info>, hints: Hints) -> Self {
        // SAFETY: such an entry has every attribute structure, and its names are null or terminated.
        unsafe {
            let name = |name: *const c_char| {
                if name.is_null() {
                    String::new()
                } else {
                    text(name)
                }
            };
            let entry = info.as_ref();
            let (fabric, domain) = (&*entry.fabric_attr, &*entry.domain_attr);
            let bus = entry.nic.as_ref().and_then(|nic| nic.bus_attr.as_ref());
            let pci = bus
                .filter(|bus| bus.bus_type == FI_BUS_PCI)
                .map(|bus| bus.pci);
            Self {
                library,
                info,
                provider: name(fabric.prov_name),
                fabric: name(fabric.name),
                domain: name(domain.name),
                device: pci.map(|it| {
                    PathBuf::from(format!(
                        "/sys/bus/pci/devices/{:04x}:{:02x}:{:02x}.{:x}",
                        it.domain_id, it.bus_id, it.device_id, it.function_id
                    ))
                }),
                version: hints.version,
                is_directed: hints.is_directed
                    && entry.caps & FI_DIRECTED_RECV != 0
                    && domain.cq_data_size >= size_of::<u32>(),
                mr_mode: domain.mr_mode,
                tag_width: tag::width_of((*entry.ep_attr).mem_tag_format),
                largest_message: (*entry.ep_attr).max_msg_size,
                inject_size: (*entry.tx_attr).inject_size,
                receives: (*entry.rx_attr).size,
                sends: (*entry.tx_attr).size,
            }
        }
    }

    pub fn info(&self) -> *mut fi_info {
        self.info.as_ptr()
    }

    /// Whether the buffers of sends and receives must be registered.
    pub fn needs_registration(&self) -> bool {
        self.mr_mode & FI_MR_LOCAL != 0
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        // SAFETY: the offer owns the entry.
        unsafe { (self.library.fi_freeinfo)(self.info()) }
    }
}
