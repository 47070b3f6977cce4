/* What the checks of the stand-in share: an End is a process's objects on one port. */
#pragma once
#include "../standin/standin.h"
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))
/* `condition` holds, and has caused exactly one violation, whose text holds `phrase`. */
#define VIOLATES(phrase, condition) (CHECK(condition), CHECK(was_violated(phrase)))

enum {
    BYTES = 1 << 16,
    DEPTH = 4,
    INLINE = 64,
    QKEY = 0x1234,
    GRH = 40,
    PSN = 0xfffffe,
    ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                 IBV_ACCESS_REMOTE_ATOMIC,
    TO_INIT = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT,
    TO_RTR = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
    TO_RTS = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
             IBV_QP_MAX_QP_RD_ATOMIC,
};

typedef struct {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    struct ibv_mr *mr;
    struct ibv_qp *qp;
    unsigned char *memory;
    /* For the next queue pair. Its `ah_attr` leads to this end. */
    struct ibv_qp_attr attr;
} End;

static long expected_violations;

static void fail(const char *condition, const char *file, int line)
{
    printf("%s:%d: not true: %s\n", file, line, condition);
    exit(1);
}

static bool was_violated(const char *phrase)
{
    const char *last;
    return standin_violations(&last) == ++expected_violations && strstr(last, phrase);
}

static double seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static bool becomes_readable(int fd, int milliseconds)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, milliseconds) == 1;
}

static void use_gid(End *end, int index)
{
    end->attr.ah_attr.is_global = 1;
    end->attr.ah_attr.grh.hop_limit = 64;
    end->attr.ah_attr.grh.sgid_index = index;
    CHECK(!ibv_query_gid(end->context, 1, index, &end->attr.ah_attr.grh.dgid));
}

static End open_end(const char *host)
{
    setenv("STANDIN_HOST", host, 1);
    struct ibv_device **devices = ibv_get_device_list(NULL);
    End end = {.context = ibv_open_device(devices[0])};
    ibv_free_device_list(devices);
    end.pd = ibv_alloc_pd(end.context);
    end.channel = ibv_create_comp_channel(end.context);
    fcntl(end.channel->fd, F_SETFL, O_NONBLOCK);
    fcntl(end.context->async_fd, F_SETFL, O_NONBLOCK);
    end.cq = ibv_create_cq(end.context, 4 * DEPTH, NULL, end.channel, 0);
    end.memory = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    end.mr = ibv_reg_mr(end.pd, end.memory, BYTES, ALL_ACCESS);
    struct ibv_port_attr port;
    CHECK(end.mr && !ibv_query_port(end.context, 1, &port));
    end.attr = (struct ibv_qp_attr){
        .port_num = 1, .qkey = QKEY, .qp_access_flags = ALL_ACCESS, .path_mtu = IBV_MTU_1024,
        .rq_psn = PSN, .sq_psn = PSN, .max_rd_atomic = 1, .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12, .rnr_retry = 7, .timeout = 8, .retry_cnt = 7,
        .ah_attr = {.dlid = port.lid, .port_num = 1}};
    if (port.link_layer == IBV_LINK_LAYER_ETHERNET)
        use_gid(&end, 3);
    return end;
}

static struct ibv_qp *create_pair(const End *end, enum ibv_qp_type type)
{
    return ibv_create_qp(end->pd, &(struct ibv_qp_init_attr){
                                      .send_cq = end->cq, .recv_cq = end->cq, .srq = end->srq,
                                      .cap = {DEPTH, DEPTH, 2, 1, INLINE}, .qp_type = type});
}

static int enter(const End *end, enum ibv_qp_state state, int mask)
{
    struct ibv_qp_attr attr = end->attr;
    attr.qp_state = state;
    return ibv_modify_qp(end->qp, &attr, mask);
}

static void start_reliable(const End *end, const End *peer, uint32_t peer_number)
{
    End aimed = *end;
    aimed.attr.ah_attr = peer->attr.ah_attr;
    aimed.attr.dest_qp_num = peer_number;
    CHECK(!enter(&aimed, IBV_QPS_INIT, TO_INIT | IBV_QP_ACCESS_FLAGS));
    CHECK(!enter(&aimed, IBV_QPS_RTR, TO_RTR) && !enter(&aimed, IBV_QPS_RTS, TO_RTS));
}

/* Gives both ends new queue pairs. */
static void connect_ends(End *one, End *other)
{
    one->qp = create_pair(one, IBV_QPT_RC);
    other->qp = create_pair(other, IBV_QPT_RC);
    start_reliable(one, other, other->qp->qp_num);
    start_reliable(other, one, one->qp->qp_num);
}

static void start_datagrams(End *end)
{
    end->qp = create_pair(end, IBV_QPT_UD);
    CHECK(!enter(end, IBV_QPS_INIT, TO_INIT | IBV_QP_QKEY) && !enter(end, IBV_QPS_RTR, IBV_QP_STATE));
    CHECK(!enter(end, IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_SQ_PSN));
}

static struct ibv_sge piece(const End *end, size_t offset, uint32_t length)
{
    return (struct ibv_sge){(uintptr_t)end->memory + offset, length, end->mr->lkey};
}

static int post_receive(const End *end, size_t offset, uint32_t length)
{
    struct ibv_sge sge = piece(end, offset, length);
    struct ibv_recv_wr wr = {.wr_id = offset, .sg_list = &sge, .num_sge = 1}, *bad;
    return end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad) : ibv_post_recv(end->qp, &wr, &bad);
}

/* A signalled request for `offset` in the target's memory. */
static struct ibv_send_wr request(enum ibv_wr_opcode opcode, const End *target, size_t offset)
{
    struct ibv_send_wr wr = {.opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
    wr.wr.rdma.remote_addr = (uintptr_t)target->memory + offset;
    *(opcode >= IBV_WR_ATOMIC_CMP_AND_SWP ? &wr.wr.atomic.rkey : &wr.wr.rdma.rkey) = target->mr->rkey;
    return wr;
}

static struct ibv_send_wr datagram(const End *end, End *target)
{
    return (struct ibv_send_wr){
        .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED,
        .wr.ud = {ibv_create_ah(end->pd, &target->attr.ah_attr), target->qp->qp_num, QKEY}};
}

static int post_piece(const End *end, struct ibv_send_wr wr, struct ibv_sge sge)
{
    struct ibv_send_wr *bad;
    wr.sg_list = &sge;
    wr.num_sge = 1;
    return ibv_post_send(end->qp, &wr, &bad);
}

static int post(const End *end, struct ibv_send_wr wr, uint32_t length)
{
    return post_piece(end, wr, piece(end, 0, length));
}

static bool is_idle(const End *end)
{
    return !ibv_poll_cq(end->cq, 1, &(struct ibv_wc){0});
}

/* Sleeps on the channel until there is a completion. */
static struct ibv_wc await(const End *end)
{
    struct ibv_wc wc;
    struct ibv_cq *cq;
    void *unused;
    for (;;) {
        CHECK(!ibv_req_notify_cq(end->cq, 0));
        if (ibv_poll_cq(end->cq, 1, &wc) == 1)
            return wc;
        CHECK(becomes_readable(end->channel->fd, 20000));
        if (!ibv_get_cq_event(end->channel, &cq, &unused))
            ibv_ack_cq_events(cq, 1);
    }
}

static enum ibv_wc_status outcome(const End *end, struct ibv_send_wr wr, uint32_t length)
{
    CHECK(!post(end, wr, length));
    return await(end).status;
}

/* The type of the next asynchronous event, or -1. */
static int next_event(const End *end)
{
    struct ibv_async_event event;
    if (!becomes_readable(end->context->async_fd, 0) || ibv_get_async_event(end->context, &event))
        return -1;
    ibv_ack_async_event(&event);
    return event.event_type;
}

static bool datagram_arrives(End *from, End *to)
{
    start_datagrams(from);
    start_datagrams(to);
    CHECK(!post_receive(to, 0, GRH + 8) && !outcome(from, datagram(from, to), 8));
    return !is_idle(to);
}
