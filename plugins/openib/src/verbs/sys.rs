//! What this plugin uses of `<infiniband/verbs.h>`.

#![allow(non_camel_case_types)]

use nix::libc::pthread_mutex_t;
use std::ffi::{c_char, c_int, c_void};

pub type ibv_pd = c_void;
pub type ibv_ah = c_void;

pub type PollCq = unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int;
type NotifyCq = unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int;
pub type Post<Queue, Work> = unsafe extern "C" fn(*mut Queue, *mut Work, *mut *mut Work) -> c_int;

pub type QueryDeviceEx =
    unsafe extern "C" fn(*mut ibv_context, *const c_void, *mut ibv_device_attr_ex, usize) -> c_int;

/// An extended context is preceded by its size, and at this distance by [`QueryDeviceEx`].
pub const QUERY_DEVICE_EX_DISTANCE: usize = 13 * size_of::<usize>();

trunkline_bindings::mirror! {
    const IBV_TRANSPORT_IB: i32 = 0;
    const IBV_PORT_ACTIVE: u32 = 4;
    const IBV_LINK_LAYER_ETHERNET: u8 = 2;
    const IBV_QPF_GRH_REQUIRED: u8 = 1;
    const IBV_ACCESS_LOCAL_WRITE: i32 = 1;
    const IBV_ACCESS_REMOTE_WRITE: i32 = 2;
    const IBV_ACCESS_REMOTE_READ: i32 = 4;
    const IBV_ACCESS_REMOTE_ATOMIC: i32 = 8;
    const IBV_ACCESS_ON_DEMAND: i32 = 1 << 6;
    const IBV_ACCESS_RELAXED_ORDERING: i32 = 1 << 20;
    const IBV_ATOMIC_HCA: u32 = 1;
    const IBV_ATOMIC_GLOB: u32 = 2;
    const IBV_ODP_SUPPORT_IMPLICIT: u64 = 2;
    const IBV_ODP_SUPPORT_WRITE: u32 = 4;
    const IBV_ODP_SUPPORT_READ: u32 = 8;
    const IBV_SRQ_LIMIT: i32 = 2;
    const IBV_QPT_RC: u32 = 2;
    const IBV_QPT_UD: u32 = 4;
    const IBV_QPS_RESET: u32 = 0;
    const IBV_QPS_INIT: u32 = 1;
    const IBV_QPS_RTR: u32 = 2;
    const IBV_QPS_RTS: u32 = 3;
    const IBV_QPS_ERR: u32 = 6;
    const IBV_QP_STATE: i32 = 1 << 0;
    const IBV_QP_ACCESS_FLAGS: i32 = 1 << 3;
    const IBV_QP_PKEY_INDEX: i32 = 1 << 4;
    const IBV_QP_PORT: i32 = 1 << 5;
    const IBV_QP_QKEY: i32 = 1 << 6;
    const IBV_QP_AV: i32 = 1 << 7;
    const IBV_QP_PATH_MTU: i32 = 1 << 8;
    const IBV_QP_TIMEOUT: i32 = 1 << 9;
    const IBV_QP_RETRY_CNT: i32 = 1 << 10;
    const IBV_QP_RNR_RETRY: i32 = 1 << 11;
    const IBV_QP_RQ_PSN: i32 = 1 << 12;
    const IBV_QP_MAX_QP_RD_ATOMIC: i32 = 1 << 13;
    const IBV_QP_MIN_RNR_TIMER: i32 = 1 << 15;
    const IBV_QP_SQ_PSN: i32 = 1 << 16;
    const IBV_QP_MAX_DEST_RD_ATOMIC: i32 = 1 << 17;
    const IBV_QP_DEST_QPN: i32 = 1 << 20;
    const IBV_WR_RDMA_WRITE: u32 = 0;
    const IBV_WR_SEND: u32 = 2;
    const IBV_WR_SEND_WITH_IMM: u32 = 3;
    const IBV_WR_RDMA_READ: u32 = 4;
    const IBV_WR_ATOMIC_CMP_AND_SWP: u32 = 5;
    const IBV_WR_ATOMIC_FETCH_AND_ADD: u32 = 6;
    const IBV_SEND_SIGNALED: u32 = 2;
    const IBV_SEND_INLINE: u32 = 8;
    const IBV_WC_SUCCESS: u32 = 0;
    const IBV_EVENT_CQ_ERR: u32 = 0;
    const IBV_EVENT_QP_FATAL: u32 = 1;
    const IBV_EVENT_QP_REQ_ERR: u32 = 2;
    const IBV_EVENT_QP_ACCESS_ERR: u32 = 3;
    const IBV_EVENT_DEVICE_FATAL: u32 = 8;
    const IBV_EVENT_PORT_ACTIVE: u32 = 9;
    const IBV_EVENT_PORT_ERR: u32 = 10;
    const IBV_EVENT_LID_CHANGE: u32 = 11;
    const IBV_EVENT_PKEY_CHANGE: u32 = 12;
    const IBV_EVENT_SRQ_ERR: u32 = 14;
    const IBV_EVENT_SRQ_LIMIT_REACHED: u32 = 15;
    const IBV_EVENT_CLIENT_REREGISTER: u32 = 17;
    const IBV_EVENT_GID_CHANGE: u32 = 18;
    ---
    prefix struct ibv_device {
        _ops: [usize; 2],
        node_type: i32,
        transport_type: i32,
        name: [c_char; 64],
        dev_name: [c_char; 64],
        dev_path: [c_char; 256],
        ibdev_path: [c_char; 256],
    }
    prefix struct ibv_context {
        device: *mut ibv_device,
        _before_poll: [usize; 11],
        poll_cq as "ops.poll_cq": Option<PollCq>,
        req_notify_cq as "ops.req_notify_cq": Option<NotifyCq>,
        _before_srq: [usize; 7],
        post_srq_recv as "ops.post_srq_recv": Option<Post<ibv_srq, ibv_recv_wr>>,
        _before_send: [usize; 4],
        post_send as "ops.post_send": Option<Post<ibv_qp, ibv_send_wr>>,
        post_recv as "ops.post_recv": Option<Post<ibv_qp, ibv_recv_wr>>,
        _after_recv: [usize; 5],
        cmd_fd: c_int,
        async_fd: c_int,
        num_comp_vectors: c_int,
        mutex: pthread_mutex_t,
        abi_compat: usize,
    }
    whole struct ibv_device_attr {
        _identity: [u64; 10],
        max_mr_size: u64,
        _model: [u64; 2],
        hw_ver: u32,
        max_qp: c_int,
        max_qp_wr: c_int,
        device_cap_flags: u32,
        max_sge: c_int,
        max_sge_rd: c_int,
        max_cq: c_int,
        max_cqe: c_int,
        max_mr: c_int,
        max_pd: c_int,
        max_qp_rd_atom: c_int,
        max_ee_rd_atom: c_int,
        max_res_rd_atom: c_int,
        max_qp_init_rd_atom: c_int,
        max_ee_init_rd_atom: c_int,
        atomic_cap: u32,
        _other_limits: [c_int; 8],
        max_ah: c_int,
        _fast_regions: [c_int; 2],
        max_srq: c_int,
        max_srq_wr: c_int,
        max_srq_sge: c_int,
        max_pkeys: u16,
        local_ca_ack_delay: u8,
        phys_port_cnt: u8,
    }
    prefix struct ibv_device_attr_ex {
        orig_attr: ibv_device_attr,
        comp_mask: u32,
        general_caps as "odp_caps.general_caps": u64,
        rc_odp_caps as "odp_caps.per_transport_caps.rc_odp_caps": u32,
        _other_transports: [u32; 3],
    }
    prefix struct ibv_port_attr {
        state: u32,
        max_mtu: u32,
        active_mtu: u32,
        gid_tbl_len: c_int,
        port_cap_flags: u32,
        max_msg_sz: u32,
        _counters: [u32; 2],
        pkey_tbl_len: u16,
        lid: u16,
        _subnet: [u8; 7],
        active_width: u8,
        active_speed: u8,
        phys_state: u8,
        link_layer: u8,
        flags: u8,
        // The exported `ibv_query_port` never writes further, though newer headers go on.
        port_cap_flags2: u16,
    }
    whole struct ibv_async_event {
        element: usize,
        event_type: u32,
    }
    whole struct ibv_wc {
        wr_id: u64,
        status: u32,
        opcode: u32,
        vendor_err: u32,
        byte_len: u32,
        imm_data: u32,
        qp_num: u32,
        _source: [u32; 4],
    }
    whole struct ibv_mr {
        _owner: [usize; 4],
        handle: u32,
        lkey: u32,
        rkey: u32,
    }
    whole struct ibv_global_route {
        dgid: [u64; 2],
        flow_label: u32,
        sgid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
    }
    whole struct ibv_ah_attr {
        grh: ibv_global_route,
        dlid: u16,
        sl: u8,
        src_path_bits: u8,
        static_rate: u8,
        is_global: u8,
        port_num: u8,
    }
    whole struct ibv_srq_init_attr {
        srq_context: usize,
        max_wr as "attr.max_wr": u32,
        max_sge as "attr.max_sge": u32,
        srq_limit as "attr.srq_limit": u32,
    }
    whole struct ibv_srq_attr {
        max_wr: u32,
        max_sge: u32,
        srq_limit: u32,
    }
    whole struct ibv_qp_cap {
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
    }
    whole struct ibv_qp_init_attr {
        qp_context: usize,
        send_cq: *mut ibv_cq,
        recv_cq: *mut ibv_cq,
        srq: *mut ibv_srq,
        cap: ibv_qp_cap,
        qp_type: u32,
        sq_sig_all: c_int,
    }
    whole struct ibv_qp_attr {
        qp_state: u32,
        cur_qp_state: u32,
        path_mtu: u32,
        path_mig_state: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: i32,
        cap: ibv_qp_cap,
        ah_attr: ibv_ah_attr,
        alt_ah_attr: ibv_ah_attr,
        pkey_index: u16,
        _draining: [u8; 4],
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        _alternate: [u8; 2],
        rate_limit: u32,
    }
    whole struct ibv_sge {
        addr: u64,
        length: u32,
        lkey: u32,
    }
    whole struct ibv_send_wr {
        wr_id: u64,
        next: *mut ibv_send_wr,
        sg_list: *const ibv_sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        imm_data: u32,
        target as "wr.rdma.remote_addr" as "wr.atomic.remote_addr" as "wr.ud.ah": u64,
        // An atomic operation has its first operand in the place of these two.
        key_or_queue as "wr.rdma.rkey" as "wr.ud.remote_qpn": u32,
        qkey as "wr.ud.remote_qkey": u32,
        swap as "wr.atomic.swap": u64,
        atomic_key as "wr.atomic.rkey": u32,
        _other_operations: [u64; 7],
    }
    whole struct ibv_recv_wr {
        wr_id: u64,
        next: *mut ibv_recv_wr,
        sg_list: *const ibv_sge,
        num_sge: c_int,
    }
    prefix struct ibv_comp_channel {
        context: *mut ibv_context,
        fd: c_int,
    }
    prefix struct ibv_cq {
        context: *mut ibv_context,
    }
    prefix struct ibv_srq {
        context: *mut ibv_context,
    }
    prefix struct ibv_qp {
        context: *mut ibv_context,
        _parts: [usize; 5],
        handle: u32,
        qp_num: u32,
    }
}

trunkline_bindings::functions! {
    fn ibv_fork_init() -> c_int;
    fn ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    fn ibv_free_device_list(*mut *mut ibv_device);
    fn ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    fn ibv_close_device(*mut ibv_context) -> c_int;
    fn ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    fn ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    fn ibv_query_gid(*mut ibv_context, u8, c_int, *mut [u64; 2]) -> c_int;
    fn ibv_query_pkey(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    fn ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    fn ibv_ack_async_event(*mut ibv_async_event);
    fn ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    fn ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    fn ibv_reg_mr(*mut ibv_pd, *mut u8, usize, c_int) -> *mut ibv_mr;
    fn ibv_dereg_mr(*mut ibv_mr) -> c_int;
    fn ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    fn ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    fn ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    fn ibv_resize_cq(*mut ibv_cq, c_int) -> c_int;
    fn ibv_destroy_cq(*mut ibv_cq) -> c_int;
    fn ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    fn ibv_ack_cq_events(*mut ibv_cq, u32);
    fn ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
    fn ibv_modify_srq(*mut ibv_srq, *mut ibv_srq_attr, c_int) -> c_int;
    fn ibv_destroy_srq(*mut ibv_srq) -> c_int;
    fn ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    fn ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    fn ibv_destroy_qp(*mut ibv_qp) -> c_int;
    fn ibv_create_ah(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah;
    fn ibv_destroy_ah(*mut ibv_ah) -> c_int;
    fn ibv_wc_status_str(u32) -> *const c_char;
    ---
    fn ibv_reg_mr_iova2(*mut ibv_pd, *mut u8, usize, u64, c_int) -> *mut ibv_mr;
}

#[test]
fn the_bindings_match_the_header() {
    let mut claims = assertions();
    claims.push(format!(
        "offsetof(struct verbs_context, context) - offsetof(struct verbs_context, query_device_ex) \
         == {QUERY_DEVICE_EX_DISTANCE}"
    ));
    claims.push(format!(
        "offsetof(struct ibv_send_wr, wr.atomic.compare_add) == {}",
        std::mem::offset_of!(ibv_send_wr, key_or_queue)
    ));
    trunkline_bindings::check_against_headers(&["infiniband/verbs.h"], &claims);
}
