//! Devices, their attributes and their asynchronous events.

use super::sys::*;
use super::{Owned, Verbs, check, set_nonblocking};
use std::net::Ipv6Addr;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::{io, ptr};

/// Calls `visit` with each device of this host.
pub fn for_each_device(verbs: Verbs, mut visit: impl FnMut(&Listed<'_>)) -> io::Result<()> {
    let mut len = 0;
    // SAFETY: the count is writable.
    let list = unsafe { (verbs.ibv_get_device_list)(&mut len) };
    if list.is_null() {
        return Err(io::Error::last_os_error());
    }
    for index in 0..len as usize {
        // SAFETY: the list holds `len` devices, which live until it is freed.
        let device = unsafe { &**list.add(index) };
        visit(&Listed { verbs, device });
    }
    // SAFETY: the list is freed once. Devices that were opened stay valid.
    unsafe { (verbs.ibv_free_device_list)(list) };
    Ok(())
}

/// A device that is not open yet.
pub struct Listed<'a> {
    verbs: Verbs,
    device: &'a ibv_device,
}

impl Listed<'_> {
    pub fn name(&self) -> String {
        // SAFETY: the library terminates the name.
        unsafe { trunkline_bindings::text(self.device.name.as_ptr()) }
    }

    /// Its folder in sysfs.
    pub fn folder(&self) -> PathBuf {
        // SAFETY: the library terminates the path.
        unsafe { trunkline_bindings::text(self.device.ibdev_path.as_ptr()) }.into()
    }

    /// Whether it speaks InfiniBand's transport, as RoCE does and iWARP and EFA do not.
    pub fn has_infiniband_transport(&self) -> bool {
        self.device.transport_type == IBV_TRANSPORT_IB
    }

    pub fn open(&self) -> io::Result<Device> {
        let verbs = self.verbs;
        let mut limits = ibv_device_attr::default();
        // SAFETY: the device is listed, each object is paired with its destructor, and the
        // attributes are writable.
        let device = unsafe {
            let context = (verbs.ibv_open_device)(ptr::from_ref(self.device).cast_mut());
            let context = Owned::new(context, verbs.ibv_close_device)?;
            check((verbs.ibv_query_device)(context.raw(), &mut limits))?;
            let domain = Owned::new((verbs.ibv_alloc_pd)(context.raw()), verbs.ibv_dealloc_pd)?;
            Device {
                verbs,
                limits,
                domain,
                context,
            }
        };
        set_nonblocking(device.event_fd())?;
        Ok(device)
    }
}

/// An open device with a protection domain.
pub struct Device {
    pub verbs: Verbs,
    pub limits: ibv_device_attr,
    pub(super) domain: Owned<ibv_pd>,
    pub(super) context: Owned<ibv_context>,
}

/// An asynchronous event.
pub enum Event {
    PortUp,
    PortDown,
    /// Its LID, its GIDs or its partition keys may be different now.
    PortChanged,
    /// The queue pair of this number is in its error state.
    QueuePairFailed(u32),
    /// The shared receive queue with this [id](super::SharedReceives::id) is running low.
    ReceivesLow(usize),
    /// The device, its completion queue or its shared receive queue is unusable.
    Fatal(&'static str),
    Other,
}

/// The way to the destination of datagrams.
pub struct AddressHandle(Owned<ibv_ah>);

impl AddressHandle {
    /// What a work request's `target` holds.
    pub fn target(&self) -> u64 {
        self.0.raw() as u64
    }
}

impl Device {
    pub fn port(&self, number: u8) -> io::Result<ibv_port_attr> {
        let mut port = ibv_port_attr::default();
        // SAFETY: the context is open and the attributes are writable.
        check(unsafe { (self.verbs.ibv_query_port)(self.context.raw(), number, &mut port) })?;
        Ok(port)
    }

    /// An entry of a port's GID table, unless it is empty.
    pub fn gid(&self, port: u8, index: u8) -> Option<Ipv6Addr> {
        let mut gid = [0; 2];
        let (query, context) = (self.verbs.ibv_query_gid, self.context.raw());
        // SAFETY: the context is open and the GID is writable.
        check(unsafe { query(context, port, index.into(), &mut gid) }).ok()?;
        let gid: [u8; 16] = bytemuck::cast(gid);
        Some(Ipv6Addr::from(gid)).filter(|gid| gid.octets()[8..] != [0; 8])
    }

    /// An entry of a port's partition table, unless it is empty.
    pub fn partition_key(&self, port: u8, index: u16) -> Option<u16> {
        let mut key = 0;
        let (query, context) = (self.verbs.ibv_query_pkey, self.context.raw());
        // SAFETY: the context is open and the key is writable.
        check(unsafe { query(context, port, index.into(), &mut key) }).ok()?;
        Some(u16::from_be(key)).filter(|key| key << 1 != 0)
    }

    /// Whether RDMA reads and writes can use one registration of the whole address space.
    pub fn pages_on_demand(&self) -> bool {
        let (context, mut found) = (self.context.raw(), ibv_device_attr_ex::default());
        // SAFETY: as in the header's `ibv_query_device_ex`, the entry is read only from an extended
        // context that is long enough to have it, and it writes no more than the size that it gets.
        unsafe {
            if (*context).abi_compat == usize::MAX
                && *context.cast::<usize>().sub(1)
                    >= QUERY_DEVICE_EX_DISTANCE + size_of::<ibv_context>()
                && let Some(query) =
                    *(context.byte_sub(QUERY_DEVICE_EX_DISTANCE)).cast::<Option<QueryDeviceEx>>()
                && query(context, ptr::null(), &mut found, size_of_val(&found)) != 0
            {
                return false;
            }
        }
        let needed = IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_WRITE;
        found.general_caps & IBV_ODP_SUPPORT_IMPLICIT != 0 && found.rc_odp_caps & needed == needed
    }

    /// On RoCE this resolves the neighbour, so it fails if the destination's port is dead.
    pub fn address_handle(&self, mut path: ibv_ah_attr) -> io::Result<AddressHandle> {
        // SAFETY: the domain is alive, and the handle is paired with its destructor.
        unsafe {
            let handle = (self.verbs.ibv_create_ah)(self.domain.raw(), &mut path);
            Owned::new(handle, self.verbs.ibv_destroy_ah).map(AddressHandle)
        }
    }

    /// Becomes readable when there is an event.
    pub fn event_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the context.
        unsafe { BorrowedFd::borrow_raw(self.context.fields().async_fd) }
    }

    /// Takes an event. Those of ports other than `port` are [`Event::Other`].
    pub fn next_event(&self, port: u8) -> Option<Event> {
        let mut raw = ibv_async_event::default();
        // SAFETY: the context is open and the event is writable.
        check(unsafe { (self.verbs.ibv_get_async_event)(self.context.raw(), &mut raw) }).ok()?;
        let is_ours = raw.element as u8 == port;
        let event = match raw.event_type {
            IBV_EVENT_PORT_ACTIVE if is_ours => Event::PortUp,
            IBV_EVENT_PORT_ERR if is_ours => Event::PortDown,
            IBV_EVENT_LID_CHANGE
            | IBV_EVENT_PKEY_CHANGE
            | IBV_EVENT_GID_CHANGE
            | IBV_EVENT_CLIENT_REREGISTER
                if is_ours =>
            {
                Event::PortChanged
            }
            IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR => {
                // SAFETY: these events name a queue pair, which lives until they are acknowledged.
                Event::QueuePairFailed(unsafe { (*(raw.element as *const ibv_qp)).qp_num })
            }
            IBV_EVENT_SRQ_LIMIT_REACHED => Event::ReceivesLow(raw.element),
            IBV_EVENT_DEVICE_FATAL => Event::Fatal("the device failed"),
            IBV_EVENT_CQ_ERR => Event::Fatal("its completion queue overran"),
            IBV_EVENT_SRQ_ERR => Event::Fatal("its shared receive queue failed"),
            _ => Event::Other,
        };
        // SAFETY: the event came from the library. Destroying its object would wait for this.
        unsafe { (self.verbs.ibv_ack_async_event)(&mut raw) };
        Some(event)
    }
}
