/* What the manuals forbid. */
#include "ends.h"
#include <sys/resource.h>

static void transitions(void)
{
    End a = open_end("a");
    a.qp = create_pair(&a, IBV_QPT_RC);
    VIOLATES("RESET", post_receive(&a, 0, 8) == EINVAL);
    VIOLATES("no transition from RESET to RTR", enter(&a, IBV_QPS_RTR, TO_RTR) == EINVAL);
    VIOLATES("lacks 0x8 ", enter(&a, IBV_QPS_INIT, TO_INIT) == EINVAL);
    VIOLATES("has 0x40 ", enter(&a, IBV_QPS_INIT, TO_INIT | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY));
    a.attr.pkey_index = 5;
    VIOLATES("entry 5 is empty", enter(&a, IBV_QPS_INIT, TO_INIT | IBV_QP_ACCESS_FLAGS));
    a.attr.pkey_index = 0;
    CHECK(!enter(&a, IBV_QPS_INIT, TO_INIT | IBV_QP_ACCESS_FLAGS));
    a.attr.max_dest_rd_atomic = 17;
    VIOLATES("max_dest_rd_atomic is 17", enter(&a, IBV_QPS_RTR, TO_RTR) == EINVAL);
    a.attr.max_dest_rd_atomic = 16;
    CHECK(!enter(&a, IBV_QPS_RTR, TO_RTR));
    VIOLATES("not ready to send", post(&a, request(IBV_WR_SEND, &a, 0), 8) == EINVAL);
}

static void queue_sizes(void)
{
    End a = open_end("a"), b = open_end("b");
    connect_ends(&a, &b);
    struct ibv_send_wr signalled = request(IBV_WR_RDMA_WRITE, &b, 0), quiet = signalled;
    quiet.send_flags = IBV_SEND_INLINE;
    VIOLATES("65 bytes inline", post(&a, quiet, INLINE + 1) == ENOMEM);
    for (int round = 0; round < 2; round++) {
        for (int index = 0; index < DEPTH; index++)
            CHECK(!post(&a, index < DEPTH - 1 ? quiet : signalled, INLINE));
        VIOLATES("send queue of 4 overflows", post(&a, quiet, 1) == ENOMEM);
        CHECK(!await(&a).status && is_idle(&a));
    }
    for (int index = 0; index < DEPTH; index++)
        CHECK(!post_receive(&b, 0, 8));
    VIOLATES("receive queue of 4 overflows", post_receive(&b, 0, 8) == ENOMEM);

    CHECK(!post(&a, signalled, 1) && !post(&a, signalled, 1));
    VIOLATES("fewer than it holds", ibv_resize_cq(a.cq, 1) == EINVAL);
    CHECK(!ibv_resize_cq(a.cq, 2));
    VIOLATES("overran", !post(&a, signalled, 1));
    CHECK(next_event(&a) == IBV_EVENT_CQ_ERR);
}

static void keys(void)
{
    End a = open_end("a"), b = open_end("b"), read_only = b;
    read_only.mr = ibv_reg_mr(b.pd, b.memory, BYTES, IBV_ACCESS_REMOTE_READ);
    struct ibv_send_wr local_key = request(IBV_WR_RDMA_READ, &b, 0);
    local_key.wr.rdma.rkey = b.mr->lkey;
    const struct {
        const char *phrase;
        struct ibv_send_wr wr;
        enum ibv_wc_status status;
    } cases[] = {
        {"does not cover", request(IBV_WR_RDMA_WRITE, &b, BYTES - 7), IBV_WC_REM_ACCESS_ERR},
        {"does not cover", request(IBV_WR_RDMA_READ, &b, -1), IBV_WC_REM_ACCESS_ERR},
        {"lacks the access", request(IBV_WR_RDMA_WRITE, &read_only, 0), IBV_WC_REM_ACCESS_ERR},
        {"is a local key", local_key, IBV_WC_REM_ACCESS_ERR},
        {"unaligned", request(IBV_WR_ATOMIC_FETCH_AND_ADD, &b, 4), IBV_WC_REM_INV_REQ_ERR},
    };
    for (size_t index = 0; index < LENGTH(cases); index++) {
        connect_ends(&a, &b);
        VIOLATES(cases[index].phrase, outcome(&a, cases[index].wr, 8) == cases[index].status);
        CHECK(next_event(&b) >= 0);
    }
    connect_ends(&a, &b);
    VIOLATES("local key does not cover",
             outcome(&a, request(IBV_WR_RDMA_WRITE, &b, 0), BYTES + 1) == IBV_WC_LOC_PROT_ERR);
    connect_ends(&a, &b);
    CHECK(!post_receive(&b, 0, 7));
    VIOLATES("8 bytes came", outcome(&a, request(IBV_WR_SEND, &b, 0), 8) == IBV_WC_REM_INV_REQ_ERR);
    CHECK(await(&b).status == IBV_WC_LOC_LEN_ERR);

    struct ibv_send_wr stale = request(IBV_WR_RDMA_READ, &read_only, 0);
    CHECK(!ibv_dereg_mr(read_only.mr) && ibv_reg_mr(b.pd, b.memory, BYTES, ALL_ACCESS));
    connect_ends(&a, &b);
    CHECK(outcome(&a, stale, 8) == IBV_WC_REM_ACCESS_ERR);
    CHECK(next_event(&b) == IBV_EVENT_QP_ACCESS_ERR);
}

static void mismatches(void)
{
    End a = open_end("a"), b = open_end("b");
    struct ibv_send_wr wr = request(IBV_WR_RDMA_READ, &b, 0);
    a.attr.sq_psn = 1;
    connect_ends(&a, &b);
    VIOLATES("the PSN is 1,", outcome(&a, wr, 8) == IBV_WC_RETRY_EXC_ERR);
    a.attr = open_end("a").attr;
    a.attr.path_mtu = IBV_MTU_512;
    connect_ends(&a, &b);
    VIOLATES("path MTU is 512", outcome(&a, wr, 8) == IBV_WC_REM_INV_REQ_ERR);
    a.attr = open_end("a").attr;
    a.attr.max_rd_atomic = 2;
    connect_ends(&a, &b);
    VIOLATES("max_dest_rd_atomic", outcome(&a, wr, 8) == IBV_WC_REM_INV_REQ_ERR);
}

static void lifetimes(void)
{
    End a = open_end("a");
    start_datagrams(&a);
    struct ibv_send_wr wr = datagram(&a, &a);
    CHECK(!ibv_req_notify_cq(a.cq, 0) && !post(&a, wr, 8));
    VIOLATES("has not been polled", !ibv_destroy_ah(wr.wr.ud.ah));
    VIOLATES("a queue pair uses it", ibv_destroy_cq(a.cq) == EBUSY);
    VIOLATES("a completion queue uses it", ibv_destroy_comp_channel(a.channel) == EBUSY);
    VIOLATES("2 objects remain", ibv_dealloc_pd(a.pd) == EBUSY);
    VIOLATES("objects remain", ibv_close_device(a.context));

    struct ibv_async_event event;
    standin_control("break a ud");
    CHECK(!ibv_get_async_event(a.context, &event) && event.element.qp == a.qp);
    VIOLATES("unacknowledged", ibv_destroy_qp(a.qp) == EBUSY);
    ibv_ack_async_event(&event);
    CHECK(!ibv_destroy_qp(a.qp) && is_idle(&a) && standin_counter("discarded_completions") == 1);
    CHECK(!ibv_get_cq_event(a.channel, &a.cq, &(void *){0}));
    VIOLATES("unacknowledged", ibv_destroy_cq(a.cq) == EBUSY);
    ibv_ack_cq_events(a.cq, 1);
    CHECK(!ibv_destroy_cq(a.cq) && !ibv_destroy_comp_channel(a.channel) && !ibv_dereg_mr(a.mr));
    CHECK(!ibv_dealloc_pd(a.pd) && !ibv_close_device(a.context));
    CHECK(!standin_counter("pinned_bytes") && standin_counter("peak_pinned_bytes") == BYTES);
}

static void limits(void)
{
    End a = open_end("small"), twin = open_end("small");
    connect_ends(&a, &twin);
    VIOLATES("max_qp", !create_pair(&a, IBV_QPT_RC) && errno == ENOMEM);
    VIOLATES("lacks the opcode", post(&a, request(IBV_WR_ATOMIC_CMP_AND_SWP, &twin, 0), 8));
    VIOLATES("max_msg_sz",
             outcome(&a, request(IBV_WR_RDMA_READ, &twin, 0), 1025) == IBV_WC_LOC_LEN_ERR);
    CHECK(!ibv_destroy_qp(twin.qp) && create_pair(&a, IBV_QPT_RC));
    VIOLATES("max_cqe is 16", !ibv_create_cq(a.context, 17, NULL, NULL, 0));
    VIOLATES("max_srq_wr is 8", !ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){.attr = {9, 1}}));
    VIOLATES("max_mr_size", !ibv_reg_mr(a.pd, a.memory, BYTES + 1, 0));
    VIOLATES("on-demand", !ibv_reg_mr(a.pd, NULL, SIZE_MAX, IBV_ACCESS_ON_DEMAND));
    VIOLATES("need LOCAL_WRITE", !ibv_reg_mr(a.pd, a.memory, 1, IBV_ACCESS_REMOTE_WRITE));
    CHECK(ibv_resize_cq(a.cq, 8) == EOPNOTSUPP);

    static const char constant[] = "text";
    CHECK(!ibv_reg_mr(a.pd, (void *)constant, 1, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){3 * BYTES, 3 * BYTES}));
    CHECK(ibv_reg_mr(a.pd, a.memory, BYTES, IBV_ACCESS_RELAXED_ORDERING));
    CHECK(!ibv_reg_mr(a.pd, a.memory, 1, 0) && errno == ENOMEM);
    CHECK(standin_counter("registrations") == 3 && standin_counter("relaxed_registrations") == 1);
}
