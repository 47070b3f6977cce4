/* How requests behave within one process, on a healthy fabric and under faults. */
#include "ends.h"

static void operations(void)
{
    End a = open_end("a"), b = open_end("b");
    connect_ends(&a, &b);
    strcpy((char *)a.memory, "abcdefgh");
    struct ibv_sge halves[] = {piece(&a, 4, 4), piece(&a, 0, 4)};
    struct ibv_send_wr wr = request(IBV_WR_SEND_WITH_IMM, &b, 0), *bad;
    wr.sg_list = halves, wr.num_sge = 2, wr.imm_data = 77;
    CHECK(!post_receive(&b, 100, 8) && !ibv_post_send(a.qp, &wr, &bad) && !await(&a).status);
    struct ibv_wc wc = await(&b);
    CHECK(wc.wr_id == 100 && wc.byte_len == 8 && wc.imm_data == 77 && wc.qp_num == b.qp->qp_num);
    CHECK(!memcmp(b.memory + 100, "efghabcd", 8));
    CHECK(!outcome(&a, request(IBV_WR_RDMA_READ, &b, 101), 1) && !memcmp(a.memory, "fb", 2));
    CHECK(!outcome(&a, request(IBV_WR_RDMA_WRITE, &b, 103), 1) && !memcmp(b.memory + 102, "gfa", 3));

    wr = request(IBV_WR_ATOMIC_FETCH_AND_ADD, &b, 8);
    wr.wr.atomic.compare_add = 5, wr.wr.atomic.swap = 9;
    CHECK(!outcome(&a, wr, 8) && *(uint64_t *)a.memory == 0);
    wr.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
    CHECK(!outcome(&a, wr, 8) && *(uint64_t *)a.memory == 5);
    CHECK(!outcome(&a, wr, 8) && *(uint64_t *)a.memory == 9 && ((uint64_t *)b.memory)[1] == 9);
    CHECK(standin_counter("doorbells") == 6 && standin_counter("bytes_sent") == 9);

    struct ibv_device_attr_ex device;
    CHECK(!ibv_query_device_ex(a.context, NULL, &device) && device.orig_attr.max_qp == 131072);
    CHECK(device.odp_caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT);
    a.mr = ibv_reg_mr(a.pd, NULL, SIZE_MAX, ALL_ACCESS | IBV_ACCESS_ON_DEMAND);
    a.qp = create_pair(&a, IBV_QPT_RC);
    start_reliable(&a, &a, a.qp->qp_num);
    CHECK(!outcome(&a, request(IBV_WR_RDMA_WRITE, &a, 64), 1) && a.memory[64] == 9);
}

static void receiver_not_ready(void)
{
    End a = open_end("a"), b = open_end("b");
    b.srq = ibv_create_srq(b.pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1}});
    connect_ends(&a, &b);
    struct ibv_send_wr send = request(IBV_WR_SEND, &b, 0);
    send.send_flags |= IBV_SEND_INLINE;
    a.memory[0] = 1;
    CHECK(!post(&a, send, 1));
    a.memory[0] = 2;
    CHECK(!post(&a, request(IBV_WR_RDMA_WRITE, &b, 8), 1) && is_idle(&a) && !b.memory[8]);
    CHECK(!post_receive(&b, 0, 1) && !post_receive(&b, 1, 1) && !post_receive(&b, 2, 1));
    CHECK(!ibv_modify_srq(b.srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT));
    CHECK(await(&a).opcode == IBV_WC_SEND && await(&a).opcode == IBV_WC_RDMA_WRITE);
    CHECK(b.memory[0] == 1 && b.memory[8] == 2 && standin_counter("rnr_waits") == 1);
    CHECK(next_event(&b) < 0 && !outcome(&a, send, 1));
    CHECK(next_event(&b) == IBV_EVENT_SRQ_LIMIT_REACHED && !outcome(&a, send, 1) && next_event(&b) < 0);

    a.attr.rnr_retry = 2;
    connect_ends(&a, &b);
    CHECK(outcome(&a, send, 1) == IBV_WC_RNR_RETRY_EXC_ERR);
}

static void silent_paths(void)
{
    End a = open_end("a"), b = open_end("b");
    struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &b, 0), quiet = wr;
    a.attr.timeout = 20;
    connect_ends(&a, &b);
    standin_control("cut b");
    CHECK(!post(&a, wr, 1) && is_idle(&a));
    standin_control("mend b/mlx5_0:1");
    CHECK(!await(&a).status);

    a.attr.timeout = 10;
    connect_ends(&a, &b);
    standin_control("cut a");
    double start = seconds();
    quiet.send_flags = 0;
    CHECK(!post_receive(&a, 7, 1) && !post(&a, quiet, 1) && !post(&a, quiet, 1));
    CHECK(await(&a).status == IBV_WC_RETRY_EXC_ERR && seconds() - start >= 4.096e-6 * 1024 * 8);
    struct ibv_wc flushed = await(&a);
    CHECK(flushed.status == IBV_WC_WR_FLUSH_ERR && flushed.wr_id == 7);
    CHECK(await(&a).status == IBV_WC_WR_FLUSH_ERR && outcome(&a, wr, 1) == IBV_WC_WR_FLUSH_ERR);

    standin_control("noise lose_ack=100");
    connect_ends(&a, &b);
    a.memory[0] = 3;
    CHECK(outcome(&a, wr, 1) == IBV_WC_RETRY_EXC_ERR && b.memory[0] == 3);
    standin_control("mend *");
    connect_ends(&a, &b);
    CHECK(!ibv_destroy_qp(b.qp) && outcome(&a, wr, 1) == IBV_WC_RETRY_EXC_ERR);
}

static void datagrams(void)
{
    End a = open_end("a"), b = open_end("b");
    start_datagrams(&a);
    start_datagrams(&b);
    struct ibv_send_wr wr = datagram(&a, &b), foreign = wr;
    CHECK(!outcome(&a, wr, 8) && !post_receive(&b, 0, GRH + 4096));
    foreign.wr.ud.remote_qkey++;
    CHECK(!outcome(&a, foreign, 8) && is_idle(&b) && standin_counter("dropped_datagrams") == 2);
    a.memory[4095] = 5;
    CHECK(!outcome(&a, wr, 4096) && await(&b).byte_len == GRH + 4096 && b.memory[GRH + 4095] == 5);

    for (int index = 0; index < DEPTH; index++)
        CHECK(!post_receive(&b, 0, GRH + 8));
    standin_control("noise drop=100");
    CHECK(!outcome(&a, wr, 1));
    standin_control("noise drop=0 duplicate=100 reorder=100");
    CHECK(!outcome(&a, wr, 2) && !outcome(&a, wr, 3));
    CHECK(await(&b).byte_len == GRH + 3 && await(&b).byte_len == GRH + 3);
    CHECK(await(&b).byte_len == GRH + 2 && is_idle(&b));
    VIOLATES("MTU", outcome(&a, wr, 4097) == IBV_WC_LOC_LEN_ERR);
    CHECK(outcome(&a, wr, 1) == IBV_WC_WR_FLUSH_ERR && !enter(&a, IBV_QPS_RTS, IBV_QP_STATE));
}

static void addresses(void)
{
    End a = open_end("a"), b = open_end("b"), apart = open_end("apart"), strict = open_end("strict");
    CHECK(datagram_arrives(&a, &b) && !datagram_arrives(&a, &apart) && !datagram_arrives(&a, &strict));
    VIOLATES("lacks the GRH", !ibv_create_ah(strict.pd, &a.attr.ah_attr));
    use_gid(&strict, 0);
    CHECK(datagram_arrives(&a, &strict));

    /* The entries are a full member of the default partition, and a limited and a full one of 0x12. */
    for (int from = 0; from < 3; from++)
        for (int to = 0; to < 3; to++) {
            a.attr.pkey_index = from, b.attr.pkey_index = to;
            CHECK(datagram_arrives(&a, &b) == (from + to >= 3 || from + to == 0));
        }

    End near = open_end("roce"), far = open_end("routed");
    CHECK(!datagram_arrives(&near, &far) && standin_counter("lossy_requests") == 1);
    far.attr.ah_attr.grh.traffic_class = 106;
    CHECK(datagram_arrives(&near, &far));
    use_gid(&far, 2);
    CHECK(!ibv_create_ah(near.pd, &far.attr.ah_attr) && errno == ETIMEDOUT);
    far.attr.ah_attr.grh.sgid_index = 9;
    VIOLATES("empty GID entry", !ibv_create_ah(near.pd, &far.attr.ah_attr));
    VIOLATES("lacks the GRH", !ibv_create_ah(near.pd, &a.attr.ah_attr));
}

static void faults(void)
{
    End a = open_end("a"), b = open_end("b");
    standin_control("down b");
    CHECK(next_event(&b) == IBV_EVENT_PORT_ERR && next_event(&a) < 0 && !datagram_arrives(&a, &b));
    standin_control("up b");
    CHECK(next_event(&b) == IBV_EVENT_PORT_ACTIVE && datagram_arrives(&a, &b));
    standin_control("lid b");
    CHECK(next_event(&b) == IBV_EVENT_LID_CHANGE && !datagram_arrives(&a, &b));
    b = open_end("b");
    CHECK(datagram_arrives(&a, &b));

    standin_control("fail a ibv_reg_mr 2");
    for (int call = 1; call <= 3; call++)
        CHECK(!ibv_reg_mr(a.pd, a.memory, 1, 0) == (call == 2));
    connect_ends(&a, &b);
    standin_control("break b rc");
    CHECK(next_event(&b) == IBV_EVENT_QP_FATAL);
    CHECK(!post_receive(&a, 0, 1));
    standin_control("fatal a");
    CHECK(next_event(&a) == IBV_EVENT_DEVICE_FATAL && await(&a).status == IBV_WC_WR_FLUSH_ERR);
    CHECK(!create_pair(&a, IBV_QPT_RC) && errno == EIO);
}
