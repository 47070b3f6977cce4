/* What the target's adapter would do with a request. The sender does it, under the target's lock. */
#include "objects.h"
#include <endian.h>
#include <sched.h>

typedef struct {
    QueuePair *sender;
    const Request *request;
    const Buffers *buffers;
    Endpoint *owner;
    Pair *pair;
} Delivery;

/* Fills in the target, whose lock the caller then takes before it asks `accepts`. */
static bool find_target(Delivery *delivery, uint32_t number)
{
    const Port *port = &fabric->ports[delivery->request->path.to];
    delivery->pair = pair_slot(&fabric->adapters[port->adapter], number);
    delivery->owner = &fabric->endpoints[delivery->pair->owner];
    return delivery->owner != fabric->endpoints;
}

static bool accepts(const Delivery *delivery, uint32_t number)
{
    const Pair *pair = delivery->pair, *source = delivery->sender->pair;
    return &fabric->endpoints[pair->owner] == delivery->owner && pair->number == number &&
           pair->type == source->type && pair->state >= IBV_QPS_RTR && pair->state != IBV_QPS_ERR &&
           pair->port == delivery->request->path.to && pkeys_match(pkey_of(pair), pkey_of(source)) &&
           is_alive(delivery->owner);
}

/* Stops the target's queue pair too, as a negative acknowledgement does. */
static int refuse(const Delivery *delivery, enum ibv_wc_status status)
{
    if (delivery->owner->gone)
        return NO_ANSWER;
    raise_event(delivery->owner,
                status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR,
                delivery->pair->number);
    enter_error_state(delivery->owner, delivery->pair);
    return status;
}

static enum ibv_wc_status scatter(const Delivery *delivery, const Receive *receive,
                                  const Buffers *data, size_t length)
{
    struct iovec there[MOST_SGES];
    size_t room = 0;
    for (uint64_t index = 0; index < receive->count; index++) {
        const char *fault;
        struct ibv_sge piece = receive->pieces[index];
        there[index].iov_base = locate(piece, delivery->pair->domain, IBV_ACCESS_LOCAL_WRITE, &fault);
        room += there[index].iov_len = piece.length;
        if (fault)
            return violation(IBV_WC_LOC_PROT_ERR, "a posted receive's key %s", fault);
    }
    if (length > room)
        return violation(IBV_WC_LOC_LEN_ERR, "%zu bytes came for a receive of %zu", length, room);
    return copy_pieces(delivery->owner, STORE, data->pieces, data->count, there, receive->count)
               ? IBV_WC_SUCCESS
               : IBV_WC_LOC_PROT_ERR;
}

static void report_receive(const Delivery *delivery, struct ibv_wc wc)
{
    const struct ibv_send_wr *wr = &delivery->request->wr;
    const Path *path = &delivery->request->path;
    wc.opcode = wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
    wc.src_qp = delivery->sender->qp.qp_num;
    wc.slid = fabric->ports[path->from].lid;
    wc.sl = path->service_level;
    if (wr->opcode != IBV_WR_SEND) {
        wc.wc_flags |= IBV_WC_WITH_IMM;
        wc.imm_data = wr->imm_data;
    }
    if (wc.status)
        wc = (struct ibv_wc){.wr_id = wc.wr_id, .status = wc.status};
    complete_receive(delivery->owner, delivery->pair, wc, wr->send_flags & IBV_SEND_SOLICITED);
    if (wc.status)
        enter_error_state(delivery->owner, delivery->pair);
}

static bool deliver_to_datagram_pair(Delivery *delivery)
{
    const Request *request = delivery->request;
    const Path *path = &request->path;
    uint32_t number = request->wr.wr.ud.remote_qpn, qkey = request->wr.wr.ud.remote_qkey;
    if (!leads_there(path) || is_cut(path) || request->length > (size_t)fabric->ports[path->to].mtu ||
        is_swallowed(path->to, request->length) || !find_target(delivery, number))
        return false;
    HOLD(&delivery->owner->lock);
    Receive receive;
    /* A Q_Key with the top bit set stands for the sender's own. */
    if (!accepts(delivery, number) ||
        delivery->pair->qkey != (qkey >> 31 ? delivery->sender->pair->qkey : qkey) ||
        !next_receive(delivery->owner, delivery->pair, &receive))
        return false;
    struct ibv_grh header = {.version_tclass_flow = htobe32(6 << 28 | path->traffic_class << 20),
                             .sgid = fabric->ports[path->from].gids[path->sgid_index].value,
                             .dgid = fabric->ports[path->to].gids[path->dgid_index].value};
    if (!path->global)
        memset(&header, 0xa5, sizeof header);
    Buffers data = {{{&header, GRH_SIZE}}, delivery->buffers->count + 1};
    memcpy(data.pieces + 1, delivery->buffers->pieces, delivery->buffers->count * sizeof *data.pieces);
    size_t length = GRH_SIZE + request->length;
    report_receive(delivery, (struct ibv_wc){.wr_id = receive.wr_id, .byte_len = length,
                                             .status = scatter(delivery, &receive, &data, length),
                                             .wc_flags = path->global ? IBV_WC_GRH : 0});
    return true;
}

void deliver_datagram(QueuePair *sender, const Request *request, const Buffers *buffers)
{
    if (!deliver_to_datagram_pair(&(Delivery){sender, request, buffers, NULL, NULL}))
        count_at(&fabric->ports[request->path.from], C_dropped_datagrams, 1);
}

/* Writes the bytes from `start` to `end` of the request. */
static bool write_part(const Delivery *delivery, char *target, size_t start, size_t end)
{
    Buffers part = {.count = 0};
    size_t position = 0;
    for (int index = 0; index < delivery->buffers->count; index++) {
        struct iovec piece = delivery->buffers->pieces[index];
        size_t from = MAX(start, position), to = MIN(end, position + piece.iov_len);
        if (from < to)
            part.pieces[part.count++] = (struct iovec){(char *)piece.iov_base + from - position, to - from};
        position += piece.iov_len;
    }
    /* One copy may store its bytes in any order, so the last word is a copy of its own. */
    size_t tail = MIN(end - start, sizeof(uint64_t));
    struct iovec there[] = {{target + start, end - start - tail}, {target + end - tail, tail}};
    return copy_pieces(delivery->owner, STORE, part.pieces, part.count, there, LENGTH(there));
}

/* Cuts the range at a random byte, and writes the two parts in a random order. */
static bool write_scrambled(const Delivery *delivery, char *target, size_t start, size_t end, int cuts)
{
    if (!cuts || end - start < 2)
        return write_part(delivery, target, start, end);
    size_t edges[] = {start, start + 1 + random_below(end - start - 1), end};
    int first = random_below(2), second = !first;
    if (!write_scrambled(delivery, target, edges[first], edges[first + 1], cuts - 1))
        return false;
    if (chance(10))
        pause_ns(20000);
    else
        sched_yield();
    return write_scrambled(delivery, target, edges[second], edges[second + 1], cuts - 1);
}

static int access_memory(const Delivery *delivery)
{
    const struct ibv_send_wr *wr = &delivery->request->wr;
    const Buffers *buffers = delivery->buffers;
    size_t length = delivery->request->length;
    bool is_atomic = wr->opcode >= IBV_WR_ATOMIC_CMP_AND_SWP, is_read = wr->opcode == IBV_WR_RDMA_READ;
    unsigned access = is_atomic ? IBV_ACCESS_REMOTE_ATOMIC
                      : is_read ? IBV_ACCESS_REMOTE_READ
                                : IBV_ACCESS_REMOTE_WRITE;
    struct ibv_sge range = is_atomic ? (struct ibv_sge){wr->wr.atomic.remote_addr, length, wr->wr.atomic.rkey}
                                     : (struct ibv_sge){wr->wr.rdma.remote_addr, length, wr->wr.rdma.rkey};
    if (!(delivery->pair->access & access))
        return violation(IBV_WC_REM_ACCESS_ERR, "the target's queue pair lacks the access right");
    if ((is_atomic || is_read) && delivery->sender->max_rd_atomic > delivery->pair->max_dest_rd_atomic)
        return violation(IBV_WC_REM_INV_REQ_ERR, "max_rd_atomic exceeds the target's max_dest_rd_atomic");
    if (is_atomic && adapter_of(delivery->owner)->atomic_cap == IBV_ATOMIC_NONE)
        return violation(IBV_WC_REM_INV_REQ_ERR, "the target's adapter has no atomics");
    if (is_atomic && range.addr % sizeof(uint64_t))
        return violation(IBV_WC_REM_INV_REQ_ERR, "an atomic's address %#lx is unaligned", range.addr);
    if (!length)
        return IBV_WC_SUCCESS;

    const char *fault;
    char *target = locate(range, delivery->pair->domain, access, &fault);
    /* A target that has given up on a transfer takes its key back. */
    if (fault)
        return fault == stale_key ? IBV_WC_REM_ACCESS_ERR
                                  : violation(IBV_WC_REM_ACCESS_ERR, "a remote key %s", fault);
    bool done;
    if (is_atomic) {
        uint64_t old;
        done = apply_atomic(delivery->owner, wr, target, &old) &&
               copy_pieces(endpoint_of(delivery->sender->qp.context), STORE,
                           &(struct iovec){&old, sizeof old}, 1, buffers->pieces, buffers->count);
    } else if (is_read) {
        done = copy_pieces(delivery->owner, FETCH, buffers->pieces, buffers->count,
                           &(struct iovec){target, length}, 1);
    } else {
        done = write_scrambled(delivery, target, 0, length, chance(fabric->noise.scramble) ? 2 : 0);
    }
    return done ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR;
}

/* The encoding of the RNR timer: 0.01 ms to 491.52 ms in steps that alternate, and 655.36 ms for 0. */
static int64_t rnr_delay_ns(unsigned code)
{
    code = code ? code : 32;
    return code == 1 ? 10000 : (code % 2 ? 15000L : 10000L) << code / 2;
}

static int carry_out(const Delivery *delivery)
{
    const Request *request = delivery->request;
    enum ibv_wr_opcode opcode = request->wr.opcode;
    bool is_send = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
    bool takes_receive = is_send || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    Receive receive;
    if (takes_receive && !next_receive(delivery->owner, delivery->pair, &receive)) {
        delivery->sender->rnr_delay = rnr_delay_ns(delivery->pair->min_rnr_timer);
        return delivery->owner->gone ? NO_ANSWER : RECEIVER_NOT_READY;
    }
    int status = is_send ? (int)scatter(delivery, &receive, delivery->buffers, request->length)
                         : access_memory(delivery);
    if (status && (!is_send || delivery->owner->gone))
        return refuse(delivery, status);
    if (takes_receive)
        report_receive(delivery, (struct ibv_wc){.wr_id = receive.wr_id, .status = status,
                                                 .byte_len = request->length});
    return !status ? IBV_WC_SUCCESS
                   : status == IBV_WC_LOC_LEN_ERR ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR;
}

int deliver_reliably(QueuePair *sender, const Request *request, const Buffers *buffers)
{
    Delivery delivery = {sender, request, buffers, NULL, NULL};
    const Pair *source = sender->pair;
    if (!find_target(&delivery, source->peer_number))
        return NO_ANSWER;
    HOLD(&delivery.owner->lock);
    Pair *pair = delivery.pair;
    /* The acknowledgement takes the target's own path. */
    if (!accepts(&delivery, source->peer_number) || pair->peer_number != source->number ||
        pair->path.to != source->port || !leads_there(&pair->path))
        return NO_ANSWER;
    if (pair->expected_psn != sender->next_psn)
        return violation(IBV_WC_RETRY_EXC_ERR, "the PSN is %u, but the target expects %u",
                         sender->next_psn, pair->expected_psn);
    if (pair->mtu != source->mtu)
        return refuse(&delivery,
                      violation(IBV_WC_REM_INV_REQ_ERR, "the path MTU is %d, but the target's is %d",
                                128 << source->mtu, 128 << pair->mtu));
    int outcome = carry_out(&delivery);
    if (outcome == IBV_WC_SUCCESS) {
        size_t packets = (MAX(request->length, 1) - 1) / (128 << source->mtu) + 1;
        pair->expected_psn = sender->next_psn = (sender->next_psn + packets) & PSN_MASK;
    }
    return outcome;
}
