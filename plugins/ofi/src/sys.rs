//! What this plugin uses of libfabric's headers.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};
use std::fmt;
use trunkline_plugin_sdk::Error;

type Open<Parent, Attributes, Child> = Option<
    unsafe extern "C" fn(*mut Parent, *mut Attributes, *mut *mut Child, *mut c_void) -> c_int,
>;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct iovec {
    pub base: *mut u8,
    pub len: usize,
}

/// Calls an entry of one of an object's tables, as the headers' inline functions do. Every entry
/// takes the object first.
macro_rules! call {
    ($object:expr, $table:ident.$entry:ident($($argument:expr),*)) => {
        (*(*$object).$table).$entry.expect("providers fill their tables")($object.cast(), $($argument),*) as isize
    };
}
pub(crate) use call;

pub const FI_ADDR_UNSPEC: u64 = u64::MAX;

trunkline_bindings::mirror! {
    const FI_TAGGED: u64 = 1 << 3;
    const FI_RECV: u64 = 1 << 10;
    const FI_SEND: u64 = 1 << 11;
    const FI_PEEK: u64 = 1 << 19;
    const FI_COMPLETION: u64 = 1 << 24;
    const FI_LOCAL_COMM: u64 = 1 << 51;
    const FI_REMOTE_COMM: u64 = 1 << 52;
    const FI_DIRECTED_RECV: u64 = 1 << 59;
    const FI_CLAIM: u64 = 1 << 59;
    const FI_CONTEXT: u64 = 1 << 59;
    const FI_CONTEXT2: u64 = 1 << 52;
    const FI_ASYNC_IOV: u64 = 1 << 57;
    const FI_ORDER_SAS: u64 = 1 << 8;
    const FI_MR_LOCAL: c_int = 1 << 2;
    const FI_MR_VIRT_ADDR: c_int = 1 << 4;
    const FI_MR_ALLOCATED: c_int = 1 << 5;
    const FI_MR_PROV_KEY: c_int = 1 << 6;
    const FI_MR_ENDPOINT: c_int = 1 << 9;
    const FI_BUS_PCI: u32 = 1;
    const FI_PROGRESS_MANUAL: u32 = 2;
    const FI_AV_UNSPEC: u32 = 0;
    const FI_AV_TABLE: u32 = 2;
    const FI_EP_RDM: u32 = 3;
    const FI_THREAD_DOMAIN: u32 = 3;
    const FI_RM_ENABLED: u32 = 2;
    const FI_CQ_FORMAT_TAGGED: u32 = 4;
    const FI_WAIT_NONE: u32 = 0;
    const FI_WAIT_FD: u32 = 3;
    const FI_GETWAIT: c_int = 5;
    const FI_ENABLE: c_int = 6;
    const FI_EIO: c_int = 5;
    const FI_EAGAIN: c_int = 11;
    const FI_ENOMEM: c_int = 12;
    const FI_ENOMSG: c_int = 42;
    const FI_ECANCELED: c_int = 125;
    const FI_EAVAIL: c_int = 259;
    const FI_ETRUNC: c_int = 265;
    ---
    prefix struct fi_tx_attr { _modes: [u64; 3], msg_order: u64, _order: u64, inject_size: usize, size: usize, }
    prefix struct fi_rx_attr { _modes: [u64; 3], msg_order: u64, _buffering: [u64; 2], size: usize, }
    prefix struct fi_ep_attr {
        kind as "type": u32,
        _protocol: [u32; 2],
        max_msg_size: usize,
        _sizes: [usize; 4],
        mem_tag_format: u64,
    }
    prefix struct fi_domain_attr {
        _domain: usize,
        name: *const c_char,
        threading: u32,
        control_progress: u32,
        data_progress: u32,
        resource_mgmt: u32,
        av_type: u32,
        mr_mode: c_int,
        mr_key_size: usize,
        cq_data_size: usize,
    }
    prefix struct fi_fabric_attr { _fabric: usize, name: *const c_char, prov_name: *const c_char, }
    whole struct fi_pci_attr { domain_id: u16, bus_id: u8, device_id: u8, function_id: u8, }
    prefix struct fi_bus_attr { bus_type: u32, pci as "attr.pci": fi_pci_attr, }
    prefix struct fid_nic { fid: fid, _device: usize, bus_attr: *const fi_bus_attr, }
    prefix struct fi_info {
        next: *mut fi_info,
        caps: u64,
        mode: u64,
        _addresses: [usize; 6],
        tx_attr: *mut fi_tx_attr,
        rx_attr: *mut fi_rx_attr,
        ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr,
        fabric_attr: *mut fi_fabric_attr,
        nic: *const fid_nic,
    }
    prefix struct fi_ops {
        size: usize,
        close: Option<unsafe extern "C" fn(*mut fid) -> c_int>,
        bind: Option<unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int>,
        control: Option<unsafe extern "C" fn(*mut fid, c_int, *mut c_void) -> c_int>,
    }
    whole struct fid { _class: [usize; 2], ops: *const fi_ops, }
    prefix struct fid_fabric { fid: fid, ops: *const fi_ops_fabric, }
    prefix struct fid_domain { fid: fid, ops: *const fi_ops_domain, mr: *const fi_ops_mr, }
    prefix struct fid_mr { fid: fid, mem_desc: *mut c_void, }
    prefix struct fid_av { fid: fid, ops: *const fi_ops_av, }
    prefix struct fid_cq { fid: fid, ops: *const fi_ops_cq, }
    prefix struct fid_ep {
        fid: fid,
        ops: *const fi_ops_ep,
        cm: *const fi_ops_cm,
        _untagged: [usize; 2],
        tagged: *const fi_ops_tagged,
    }
    prefix struct fi_ops_fabric {
        size: usize,
        domain: Open<fid_fabric, fi_info, fid_domain>,
        _others: [usize; 3],
        trywait: Option<unsafe extern "C" fn(*mut fid_fabric, *mut *mut fid, c_int) -> c_int>,
    }
    prefix struct fi_ops_domain {
        size: usize,
        av_open: Open<fid_domain, fi_av_attr, fid_av>,
        cq_open: Open<fid_domain, fi_cq_attr, fid_cq>,
        endpoint: Open<fid_domain, fi_info, fid_ep>,
    }
    prefix struct fi_ops_mr {
        size: usize,
        reg: Option<unsafe extern "C" fn(*mut fid, *const u8, usize, u64, u64, u64, u64, *mut *mut fid_mr, *mut c_void) -> c_int>,
    }
    prefix struct fi_ops_av {
        size: usize,
        insert: Option<unsafe extern "C" fn(*mut fid_av, *const u8, usize, *mut u64, u64, *mut c_void) -> c_int>,
    }
    prefix struct fi_ops_cq {
        size: usize,
        read: Option<unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_tagged_entry, usize) -> isize>,
        _readfrom: usize,
        readerr: Option<unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize>,
    }
    prefix struct fi_ops_ep {
        size: usize,
        cancel: Option<unsafe extern "C" fn(*mut fid, *mut c_void) -> isize>,
    }
    prefix struct fi_ops_cm {
        _setname: [usize; 2],
        getname: Option<unsafe extern "C" fn(*mut fid, *mut u8, *mut usize) -> c_int>,
    }
    prefix struct fi_ops_tagged {
        size: usize,
        recv: Option<unsafe extern "C" fn(*mut fid_ep, *mut u8, usize, *mut c_void, u64, u64, u64, *mut c_void) -> isize>,
        _recvv: usize,
        recvmsg: Option<unsafe extern "C" fn(*mut fid_ep, *const fi_msg_tagged, u64) -> isize>,
        send: Option<unsafe extern "C" fn(*mut fid_ep, *const u8, usize, *mut c_void, u64, u64, *mut c_void) -> isize>,
        _vectors: [usize; 2],
        inject: Option<unsafe extern "C" fn(*mut fid_ep, *const u8, usize, u64, u64) -> isize>,
        senddata: Option<unsafe extern "C" fn(*mut fid_ep, *const u8, usize, *mut c_void, u64, u64, u64, *mut c_void) -> isize>,
        injectdata: Option<unsafe extern "C" fn(*mut fid_ep, *const u8, usize, u64, u64, u64) -> isize>,
    }
    whole struct fi_av_attr { kind as "type": u32, rx_ctx_bits: c_int, _defaults: [u64; 5], }
    whole struct fi_cq_attr { size: usize, flags: u64, format: u32, wait_obj: u32, _defaults: [u64; 2], }
    whole struct fi_cq_tagged_entry { op_context: *mut c_void, flags: u64, len: usize, buf: usize, data: u64, tag: u64, }
    // Newer releases add to it.
    prefix struct fi_cq_err_entry {
        op_context: *mut c_void,
        flags: u64,
        len: usize,
        buf: usize,
        data: u64,
        tag: u64,
        olen: usize,
        err: c_int,
        prov_errno: c_int,
        err_data: usize,
        err_data_size: usize,
    }
    whole struct fi_msg_tagged {
        msg_iov: *const iovec,
        desc: *mut *mut c_void,
        iov_count: usize,
        addr: u64,
        tag: u64,
        ignore: u64,
        context: *mut c_void,
        data: u64,
    }
    whole struct fi_context2 { internal: [usize; 8], }
}

trunkline_bindings::functions! {
    fn fi_version() -> u32;
    fn fi_getinfo(u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info) -> c_int;
    fn fi_dupinfo(*const fi_info) -> *mut fi_info;
    fn fi_freeinfo(*mut fi_info);
    fn fi_fabric(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int;
    fn fi_strerror(c_int) -> *const c_char;
}

impl Library {
    pub fn error(&self, action: &str, number: c_int) -> Error {
        // SAFETY: the function returns constant text for every number.
        let cause = unsafe { trunkline_bindings::text((self.fi_strerror)(number.abs())) };
        Error::declined(format!("{action} failed: {cause}"))
    }

    #[inline]
    pub fn check(&self, action: &str, result: isize) -> Result<(), Error> {
        if result >= 0 {
            return Ok(());
        }
        Err(self.error(action, result as c_int))
    }
}

/// A release of libfabric, or of its interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32);

impl Version {
    pub const fn new(major: u32, minor: u32) -> Self {
        Self(major << 16 | minor)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.0 >> 16, self.0 & 0xffff)
    }
}

#[test]
fn the_bindings_match_the_headers() {
    let headers = [
        "rdma/fabric.h",
        "rdma/fi_cm.h",
        "rdma/fi_errno.h",
        "rdma/fi_tagged.h",
    ];
    trunkline_bindings::check_against_headers(&headers, &assertions());
}
