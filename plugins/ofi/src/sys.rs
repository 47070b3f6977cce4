//! What this plugin uses of libfabric's headers.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

type Open<Parent, Attributes, Child> = Option<
    unsafe extern "C" fn(*mut Parent, *mut Attributes, *mut *mut Child, *mut c_void) -> c_int,
>;
type Post = Option<unsafe extern "C" fn(*mut fid_ep, *const fi_msg_tagged, u64) -> isize>;

#[repr(C)]
pub struct iovec {
    pub base: *mut u8,
    pub len: usize,
}

trunkline_bindings::mirror! {
    const FI_TAGGED: u64 = 1 << 3;
    const FI_RECV: u64 = 1 << 10;
    const FI_SEND: u64 = 1 << 11;
    const FI_REMOTE_CQ_DATA: u64 = 1 << 17;
    const FI_PEEK: u64 = 1 << 19;
    const FI_COMPLETION: u64 = 1 << 24;
    const FI_LOCAL_COMM: u64 = 1 << 51;
    const FI_REMOTE_COMM: u64 = 1 << 52;
    const FI_CLAIM: u64 = 1 << 59;
    const FI_CONTEXT: u64 = 1 << 59;
    const FI_CONTEXT2: u64 = 1 << 52;
    const FI_ORDER_SAS: u64 = 1 << 8;
    const FI_MR_VIRT_ADDR: c_int = 1 << 4;
    const FI_MR_ALLOCATED: c_int = 1 << 5;
    const FI_MR_PROV_KEY: c_int = 1 << 6;
    const FI_EP_RDM: u32 = 3;
    const FI_THREAD_DOMAIN: u32 = 3;
    const FI_RM_ENABLED: u32 = 2;
    const FI_CQ_FORMAT_TAGGED: u32 = 4;
    const FI_WAIT_NONE: u32 = 0;
    const FI_WAIT_FD: u32 = 3;
    const FI_GETWAIT: c_int = 5;
    const FI_ENABLE: c_int = 6;
    const FI_EAGAIN: c_int = 11;
    const FI_ENOMSG: c_int = 42;
    const FI_ECANCELED: c_int = 125;
    const FI_EAVAIL: c_int = 259;
    const FI_ETRUNC: c_int = 265;
    ---
    prefix struct fi_tx_attr { _modes: [u64; 3], msg_order: u64, }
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
        _progress: [u32; 2],
        resource_mgmt: u32,
        av_type: u32,
        mr_mode: c_int,
        mr_key_size: usize,
        cq_data_size: usize,
    }
    prefix struct fi_fabric_attr { _fabric: [usize; 2], prov_name: *const c_char, }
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
    }
    prefix struct fi_ops {
        size: usize,
        close: Option<unsafe extern "C" fn(*mut fid) -> c_int>,
        bind: Option<unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int>,
        control: Option<unsafe extern "C" fn(*mut fid, c_int, *mut c_void) -> c_int>,
    }
    whole struct fid { _class: [usize; 2], ops: *const fi_ops, }
    prefix struct fid_fabric { fid: fid, ops: *const fi_ops_fabric, }
    prefix struct fid_domain { fid: fid, ops: *const fi_ops_domain, }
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
    prefix struct fi_ops_av {
        size: usize,
        insert: Option<unsafe extern "C" fn(*mut fid_av, *const u8, usize, *mut u64, u64, *mut c_void) -> c_int>,
    }
    prefix struct fi_ops_cq {
        size: usize,
        read: Option<unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, usize) -> isize>,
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
    prefix struct fi_ops_tagged { _receives: [usize; 3], recvmsg: Post, _sends: [usize; 2], sendmsg: Post, }
    whole struct fi_av_attr { kind as "type": u32, _defaults: [u64; 5], }
    whole struct fi_cq_attr { size: usize, flags: u64, format: u32, wait_obj: u32, _defaults: [u64; 2], }
    // It starts like `fi_cq_tagged_entry`. Fields past these are newer than the version we ask for.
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
    fn fi_getinfo(u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info) -> c_int;
    fn fi_dupinfo(*const fi_info) -> *mut fi_info;
    fn fi_freeinfo(*mut fi_info);
    fn fi_fabric(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int;
    fn fi_strerror(c_int) -> *const c_char;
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
