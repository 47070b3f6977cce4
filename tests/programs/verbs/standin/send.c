/* Send queues: checks each request, tries it at once, and tries again if it has to wait. */
#include "objects.h"
#include <sys/timerfd.h>

enum { SHORTEST_RETRY_NS = 50000, LONGEST_RETRY_NS = 50000000, RETRY_FOR_EVER = 7 };

QueuePair *_Atomic waiting_pairs;

static const struct {
    Counter counter;
    enum ibv_wc_opcode completes_as;
    bool fetches;
} operations[] = {
    [IBV_WR_RDMA_WRITE] = {C_writes, IBV_WC_RDMA_WRITE, false},
    [IBV_WR_RDMA_WRITE_WITH_IMM] = {C_writes, IBV_WC_RDMA_WRITE, false},
    [IBV_WR_SEND] = {C_sends, IBV_WC_SEND, false},
    [IBV_WR_SEND_WITH_IMM] = {C_sends, IBV_WC_SEND, false},
    [IBV_WR_RDMA_READ] = {C_reads, IBV_WC_RDMA_READ, true},
    [IBV_WR_ATOMIC_CMP_AND_SWP] = {C_compare_swaps, IBV_WC_COMP_SWAP, true},
    [IBV_WR_ATOMIC_FETCH_AND_ADD] = {C_fetch_adds, IBV_WC_FETCH_ADD, true},
};

static Port *port_of_pair(const QueuePair *queue_pair)
{
    return &fabric->ports[queue_pair->pair->port];
}

static size_t total_length(const struct ibv_send_wr *wr)
{
    size_t length = 0;
    for (int index = 0; index < wr->num_sge; index++)
        length += wr->sg_list[index].length;
    return length;
}

/* What the post itself refuses. */
static int check_post(const QueuePair *queue_pair, const struct ibv_send_wr *wr)
{
    const struct ibv_qp_cap *cap = &queue_pair->cap;
    Adapter *adapter = adapter_of(endpoint_of(queue_pair->qp.context));
    bool is_datagram = queue_pair->qp.qp_type == IBV_QPT_UD;
    if (queue_pair->pair->state < IBV_QPS_RTS)
        return violation(EINVAL, "ibv_post_send: the queue pair is not ready to send");
    if (wr->opcode >= LENGTH(operations) || (is_datagram && operations[wr->opcode].counter != C_sends) ||
        (wr->opcode >= IBV_WR_ATOMIC_CMP_AND_SWP && adapter->atomic_cap == IBV_ATOMIC_NONE))
        return violation(EINVAL, "ibv_post_send: the queue pair lacks the opcode %d", wr->opcode);
    if (wr->num_sge < 0 || (uint32_t)wr->num_sge > cap->max_send_sge)
        return violation(EINVAL, "ibv_post_send: %d pieces, where %u fit", wr->num_sge, cap->max_send_sge);
    if (wr->send_flags & IBV_SEND_INLINE && operations[wr->opcode].fetches)
        return violation(EINVAL, "ibv_post_send: reads and atomics cannot be inline");
    if (wr->send_flags & IBV_SEND_INLINE && total_length(wr) > cap->max_inline_data)
        return violation(ENOMEM, "ibv_post_send: %zu bytes inline, where %u fit", total_length(wr),
                         cap->max_inline_data);
    if (is_datagram && (!wr->wr.ud.ah || wr->wr.ud.ah->pd != queue_pair->qp.pd ||
                        ((AddressHandle *)wr->wr.ud.ah)->path.from != queue_pair->pair->port))
        return violation(EINVAL, "ibv_post_send: the address handle is of another domain or port");
    if (queue_pair->posted - queue_pair->retired == cap->max_send_wr)
        return violation(ENOMEM, "ibv_post_send: the send queue of %u overflows", cap->max_send_wr);
    return planned_failure(adapter, "ibv_post_send");
}

/* A copy that holds its own data. */
static Request *with_data(const Request *original, const Buffers *buffers)
{
    Request *request = malloc(sizeof *request + sizeof *request->pieces + original->length);
    char *end = (char *)&request->pieces[1];
    *request = *original;
    request->wr.send_flags |= IBV_SEND_INLINE;
    request->wr.num_sge = 1;
    request->pieces[0] = (struct ibv_sge){(uintptr_t)end, original->length, 0};
    for (int index = 0; index < buffers->count; index++)
        end = mempcpy(end, buffers->pieces[index].iov_base, buffers->pieces[index].iov_len);
    return request;
}

static bool find_buffers(const QueuePair *queue_pair, const struct ibv_send_wr *wr,
                         const struct ibv_sge *pieces, Buffers *buffers)
{
    unsigned access = operations[wr->opcode].fetches ? IBV_ACCESS_LOCAL_WRITE : 0;
    buffers->count = 0;
    for (const struct ibv_sge *piece = pieces; piece < pieces + wr->num_sge; piece++) {
        const char *fault = NULL;
        if (!piece->length)
            continue;
        void *start = wr->send_flags & IBV_SEND_INLINE
                          ? (void *)piece->addr
                          : locate(*piece, queue_pair->pair->domain, access, &fault);
        if (fault)
            return violation(0, "a send request's local key %s", fault), false;
        buffers->pieces[buffers->count++] = (struct iovec){start, piece->length};
    }
    return true;
}

static Request *new_request(QueuePair *queue_pair, const struct ibv_send_wr *wr)
{
    Request header = {.wr = *wr, .sequence = ++queue_pair->posted, .length = total_length(wr),
                      .path = queue_pair->pair->path};
    if (queue_pair->signals_all)
        header.wr.send_flags |= IBV_SEND_SIGNALED;
    if (queue_pair->qp.qp_type == IBV_QPT_UD) {
        AddressHandle *handle = (AddressHandle *)wr->wr.ud.ah;
        header.path = handle->path;
        handle->qp_number = queue_pair->qp.qp_num;
        handle->sequence = header.sequence;
    }
    if (wr->send_flags & IBV_SEND_INLINE) {
        Buffers buffers;
        find_buffers(queue_pair, wr, wr->sg_list, &buffers);
        return with_data(&header, &buffers);
    }
    Request *request = malloc(sizeof *request + wr->num_sge * sizeof *request->pieces);
    *request = header;
    for (int index = 0; index < wr->num_sge; index++)
        request->pieces[index] = wr->sg_list[index];
    return request;
}

static void count_request(const QueuePair *queue_pair, const Request *request)
{
    Port *port = port_of_pair(queue_pair);
    const struct ibv_send_wr *wr = &request->wr;
    count_at(port, queue_pair->qp.qp_type == IBV_QPT_UD ? C_ud_requests : C_rc_requests, 1);
    count_at(port, operations[wr->opcode].counter, 1);
    count_at(port, operations[wr->opcode].fetches ? C_bytes_read : C_bytes_sent, request->length);
    if (wr->send_flags & IBV_SEND_INLINE)
        count_at(port, C_inline_requests, 1);
    if (wr->send_flags & IBV_SEND_SIGNALED)
        count_at(port, C_signalled_requests, 1);
    if (is_lossy(&request->path))
        count_at(port, C_lossy_requests, 1);
}

static void send_datagram(QueuePair *queue_pair, const Request *request, const Buffers *buffers)
{
    Request *overtaken = queue_pair->overtaken;
    if (chance(fabric->noise.drop)) {
        count_at(port_of_pair(queue_pair), C_dropped_datagrams, 1);
        return;
    }
    if (!overtaken && chance(fabric->noise.reorder)) {
        queue_pair->overtaken = with_data(request, buffers);
        return;
    }
    deliver_datagram(queue_pair, request, buffers);
    if (chance(fabric->noise.duplicate))
        deliver_datagram(queue_pair, request, buffers);
    if (overtaken) {
        Buffers held;
        find_buffers(queue_pair, &overtaken->wr, overtaken->pieces, &held);
        deliver_datagram(queue_pair, overtaken, &held);
        free(overtaken);
        queue_pair->overtaken = NULL;
    }
}

static int send_reliably(QueuePair *queue_pair, Request *request, const Buffers *buffers)
{
    const Path *path = &request->path;
    bool cut = is_cut(path);
    size_t packet = MIN(request->length, 128UL << queue_pair->pair->mtu);
    if (!leads_there(path) ||
        is_swallowed(operations[request->wr.opcode].fetches ? path->from : path->to, packet))
        return NO_ANSWER;
    if (request->arrived)
        return cut ? NO_ANSWER : IBV_WC_SUCCESS;
    if (cut) {
        if (!queue_pair->obstacle && chance(fabric->noise.lose_ack))
            request->arrived = deliver_reliably(queue_pair, request, buffers) == IBV_WC_SUCCESS;
        return NO_ANSWER;
    }
    int outcome = deliver_reliably(queue_pair, request, buffers);
    long from = fabric->ports[path->from].throttle, to = fabric->ports[path->to].throttle;
    long megabits = from && to ? MIN(from, to) : from + to;
    if (megabits && outcome == IBV_WC_SUCCESS && request->length >= 4096)
        pause_ns(request->length * 8000 / megabits);
    return outcome;
}

static int attempt(QueuePair *queue_pair, Request *request)
{
    const struct ibv_send_wr *wr = &request->wr;
    const Port *port = port_of_pair(queue_pair);
    bool is_datagram = queue_pair->qp.qp_type == IBV_QPT_UD;
    size_t longest = is_datagram ? port->mtu : port->max_msg_sz;
    Buffers buffers;
    if (queue_pair->pair->state != IBV_QPS_RTS)
        return IBV_WC_WR_FLUSH_ERR;
    if (request->length > longest)
        return violation(IBV_WC_LOC_LEN_ERR, "a request of %zu bytes exceeds the port's %s of %zu",
                         request->length, is_datagram ? "MTU" : "max_msg_sz", longest);
    if (wr->opcode >= IBV_WR_ATOMIC_CMP_AND_SWP && request->length != sizeof(uint64_t))
        return violation(IBV_WC_LOC_LEN_ERR, "an atomic request has %zu bytes", request->length);
    if (operations[wr->opcode].fetches && !queue_pair->max_rd_atomic)
        return violation(IBV_WC_LOC_QP_OP_ERR, "a read or an atomic, where max_rd_atomic is 0");
    if (!find_buffers(queue_pair, wr, request->pieces, &buffers))
        return IBV_WC_LOC_PROT_ERR;
    if (!is_datagram)
        return send_reliably(queue_pair, request, &buffers);
    send_datagram(queue_pair, request, &buffers);
    return IBV_WC_SUCCESS;
}

/* Plans the next attempt and returns the obstacle, or returns the error if the time is up. */
static int wait_for(QueuePair *queue_pair, int obstacle)
{
    int64_t now = now_ns(), patience = INT64_MAX;
    if (queue_pair->obstacle != obstacle) {
        queue_pair->obstacle = obstacle;
        queue_pair->waiting_since = now;
        count_at(port_of_pair(queue_pair), obstacle == NO_ANSWER ? C_silent_waits : C_rnr_waits, 1);
    }
    if (obstacle == NO_ANSWER && queue_pair->timeout)
        patience = (4096L << queue_pair->timeout) * (queue_pair->retry_cnt + 1);
    if (obstacle == RECEIVER_NOT_READY && queue_pair->rnr_retry != RETRY_FOR_EVER)
        patience = queue_pair->rnr_delay * queue_pair->rnr_retry;
    int64_t waited = now - queue_pair->waiting_since;
    if (waited >= patience)
        return obstacle == NO_ANSWER ? IBV_WC_RETRY_EXC_ERR : IBV_WC_RNR_RETRY_EXC_ERR;
    int64_t pause = MIN(MAX(waited / 2, SHORTEST_RETRY_NS), LONGEST_RETRY_NS);
    queue_pair->retry_at = now + MIN(pause, patience - waited);
    return obstacle;
}

static void finish(QueuePair *queue_pair, const Request *request, enum ibv_wc_status status)
{
    const struct ibv_send_wr *wr = &request->wr;
    if (!status && !(wr->send_flags & IBV_SEND_SIGNALED))
        return;
    /* The other fields of a failed completion mean nothing, so they are made useless. */
    struct ibv_wc wc = {.wr_id = wr->wr_id, .status = status, .qp_num = queue_pair->qp.qp_num,
                        .opcode = status ? 0xff : operations[wr->opcode].completes_as,
                        .byte_len = !status && operations[wr->opcode].fetches ? request->length : 0};
    Endpoint *endpoint = endpoint_of(queue_pair->qp.context);
    HOLD(&endpoint->lock);
    complete(endpoint, ((CompletionQueue *)queue_pair->qp.send_cq)->ring,
             (Completion){wc, queue_pair, request->sequence}, false);
    if (!status || status == IBV_WC_WR_FLUSH_ERR)
        return;
    count_at(port_of_pair(queue_pair), C_failed_requests, 1);
    if (queue_pair->qp.qp_type == IBV_QPT_RC)
        enter_error_state(endpoint, queue_pair->pair);
    else if (queue_pair->pair->state == IBV_QPS_RTS)
        queue_pair->pair->state = IBV_QPS_SQE;
}

static void work_off(QueuePair *queue_pair)
{
    for (Request *request; (request = queue_pair->first); free(request)) {
        int outcome = attempt(queue_pair, request);
        if (outcome < 0 && (outcome = wait_for(queue_pair, outcome)) < 0)
            return;
        queue_pair->obstacle = 0;
        queue_pair->first = request->next;
        finish(queue_pair, request, outcome);
    }
}

static void set_alarm(Channel *channel, int64_t time)
{
    struct itimerspec expiry = {.it_value = {time / 1000000000, time % 1000000000}};
    channel->alarm = time;
    timerfd_settime(channel->timer, TFD_TIMER_ABSTIME, &expiry, NULL);
}

static Channel *channel_of(const QueuePair *queue_pair)
{
    return (Channel *)queue_pair->qp.send_cq->channel;
}

/* Makes each channel readable when the first of its queue pairs is due. */
static void set_alarms(void)
{
    for (QueuePair *waiting = waiting_pairs; waiting; waiting = waiting->next_waiting) {
        Channel *channel = channel_of(waiting);
        if (channel && (!channel->alarm || waiting->retry_at < channel->alarm))
            set_alarm(channel, waiting->retry_at);
    }
}

static void clear_alarm(const QueuePair *queue_pair)
{
    if (channel_of(queue_pair) && channel_of(queue_pair)->alarm)
        set_alarm(channel_of(queue_pair), 0);
}

/* Takes the queue pairs with no request left off the list. */
static void prune_waiting(void)
{
    QueuePair *first = waiting_pairs;
    for (QueuePair **link = &first; *link;)
        if ((*link)->first)
            link = &(*link)->next_waiting;
        else
            *link = (*link)->next_waiting;
    waiting_pairs = first;
    set_alarms();
}

void retry_waiting(void)
{
    if (!waiting_pairs)
        return;
    int64_t now = now_ns();
    for (QueuePair *waiting = waiting_pairs; waiting; waiting = waiting->next_waiting)
        if (waiting->retry_at <= now) {
            clear_alarm(waiting);
            work_off(waiting);
        }
    prune_waiting();
}

void drop_requests(QueuePair *queue_pair)
{
    free(queue_pair->overtaken);
    queue_pair->overtaken = NULL;
    if (!queue_pair->first)
        return;
    for (Request *request; (request = queue_pair->first); free(request))
        queue_pair->first = request->next;
    queue_pair->obstacle = 0;
    clear_alarm(queue_pair);
    prune_waiting();
}

/* The doorbell: instruction counts end at this function's entry. */
EXPORTED __attribute__((noinline)) int standin_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr,
                                                         struct ibv_send_wr **bad)
{
    HOLD(&process_lock);
    QueuePair *queue_pair = (QueuePair *)qp;
    bool was_waiting = queue_pair->first;
    int error = 0;
    for (; wr && !(error = check_post(queue_pair, wr)); wr = wr->next) {
        Request *request = new_request(queue_pair, wr);
        count_request(queue_pair, request);
        *(queue_pair->first ? &queue_pair->last->next : &queue_pair->first) = request;
        queue_pair->last = request;
    }
    if (error)
        *bad = wr;
    count_at(port_of_pair(queue_pair), C_doorbells, 1);
    if (!was_waiting) {
        work_off(queue_pair);
        if (queue_pair->first) {
            queue_pair->next_waiting = waiting_pairs;
            waiting_pairs = queue_pair;
        }
    }
    retry_waiting();
    return error;
}
