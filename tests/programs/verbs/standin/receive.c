/* Receive queues, shared or not. The owner adds requests, and senders take them. */
#include "objects.h"

static uintptr_t entry(const Ring *ring, uint64_t position)
{
    return (uintptr_t)ring->entries + position % ring->capacity * ring->stride;
}

ReceiveQueue *new_receive_queue(uint32_t max_wr, uint32_t max_sge)
{
    ReceiveQueue *queue = calloc(1, sizeof *queue);
    queue->max_sge = max_sge;
    queue->ring = new_ring(queue, max_wr, offsetof(Receive, pieces[max_sge]));
    return queue;
}

void free_receive_queue(ReceiveQueue *queue)
{
    queue->ring->object = NULL;
    free(queue->ring->entries);
    free(queue);
}

EXPORTED struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *wanted)
{
    HOLD(&process_lock);
    Endpoint *endpoint = endpoint_of(pd->context);
    const Adapter *adapter = adapter_of(endpoint);
    struct ibv_srq_attr size = wanted->attr;
    if (!size.max_wr || size.max_wr > adapter->max_srq_wr || size.max_sge > adapter->max_sge)
        return null_with(violation(
            EINVAL, "ibv_create_srq: %u requests of %u pieces, where max_srq_wr is %ld and max_sge %ld",
            size.max_wr, size.max_sge, adapter->max_srq_wr, adapter->max_sge));
    if (injected_error(pd->context, __func__) ||
        !take_within(endpoint, C_shared_queues, adapter->max_srq, "max_srq"))
        return NULL;
    ReceiveQueue *queue = new_receive_queue(size.max_wr, size.max_sge);
    queue->srq = (struct ibv_srq){.context = pd->context, .srq_context = wanted->srq_context, .pd = pd};
    ((Domain *)pd)->children++;
    return &queue->srq;
}

EXPORTED int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
    Ring *ring = ((ReceiveQueue *)srq)->ring;
    if (mask & ~IBV_SRQ_LIMIT)
        return violation(EINVAL, "ibv_modify_srq: the adapter lacks IBV_DEVICE_SRQ_RESIZE");
    if (mask && attr->srq_limit > ring->capacity)
        return violation(EINVAL, "ibv_modify_srq: the limit %u exceeds the size %u", attr->srq_limit,
                         ring->capacity);
    if (injected_error(srq->context, __func__))
        return errno;
    if (mask)
        ring->armed = attr->srq_limit;
    return 0;
}

EXPORTED int ibv_destroy_srq(struct ibv_srq *srq)
{
    HOLD(&process_lock);
    ReceiveQueue *queue = (ReceiveQueue *)srq;
    if (queue->users)
        return violation(EBUSY, "ibv_destroy_srq: a queue pair uses it");
    if (queue->unacknowledged)
        return violation(EBUSY, "ibv_destroy_srq: it would wait for ever for unacknowledged events");
    move_gauge(endpoint_of(srq->context), C_srq_buffers, queue->retired - queue->ring->tail);
    move_gauge(endpoint_of(srq->context), C_shared_queues, -1);
    ((Domain *)srq->pd)->children--;
    free_receive_queue(queue);
    return 0;
}

static int post(const char *verb, ReceiveQueue *queue, struct ibv_pd *pd, const struct ibv_recv_wr *wr)
{
    Ring *ring = queue->ring;
    if (planned_failure(adapter_of(endpoint_of(pd->context)), verb))
        return errno;
    if (wr->num_sge < 0 || (uint32_t)wr->num_sge > queue->max_sge)
        return violation(EINVAL, "%s: %d pieces, where %u fit", verb, wr->num_sge, queue->max_sge);
    if (ring->tail - queue->retired == ring->capacity)
        return violation(ENOMEM, "%s: the receive queue of %u overflows", verb, ring->capacity);
    Receive receive = {wr->wr_id, wr->num_sge};
    for (int index = 0; index < wr->num_sge; index++) {
        const char *fault;
        receive.pieces[index] = wr->sg_list[index];
        locate(wr->sg_list[index], pd->handle, IBV_ACCESS_LOCAL_WRITE, &fault);
        /* An adapter notices only when a message comes. */
        if (fault)
            violation(0, "%s: the key %s", verb, fault);
    }
    memcpy((void *)entry(ring, ring->tail), &receive, ring->stride);
    ring->tail++;
    return 0;
}

int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    HOLD(&process_lock);
    for (; wr; wr = wr->next) {
        if (post("ibv_post_srq_recv", (ReceiveQueue *)srq, srq->pd, wr))
            return *bad = wr, errno;
        move_gauge(endpoint_of(srq->context), C_srq_buffers, 1);
    }
    return 0;
}

static void flush_receives(Endpoint *owner, const Pair *pair)
{
    for (Receive receive; next_receive(owner, pair, &receive);)
        complete_receive(owner, pair,
                         (struct ibv_wc){.wr_id = receive.wr_id, .status = IBV_WC_WR_FLUSH_ERR}, true);
}

int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    HOLD(&process_lock);
    QueuePair *queue_pair = (QueuePair *)qp;
    if (qp->srq || queue_pair->pair->state == IBV_QPS_RESET)
        return *bad = wr, violation(EINVAL, "ibv_post_recv: the queue pair %s",
                                    qp->srq ? "uses a shared queue" : "is in the state RESET");
    for (; wr; wr = wr->next)
        if (post("ibv_post_recv", queue_pair->receives, qp->pd, wr))
            return *bad = wr, errno;
    if (queue_pair->pair->state == IBV_QPS_ERR) {
        HOLD(&endpoint_of(qp->context)->lock);
        flush_receives(endpoint_of(qp->context), queue_pair->pair);
    }
    return 0;
}

bool next_receive(Endpoint *owner, const Pair *pair, Receive *receive)
{
    const Ring *ring = &fabric->rings[pair->receives];
    return ring->head < ring->tail &&
           copy(owner, FETCH, receive, entry(ring, ring->head), ring->stride);
}

void complete_receive(Endpoint *owner, const Pair *pair, struct ibv_wc wc, bool solicited)
{
    Ring *ring = &fabric->rings[pair->receives];
    ring->head++;
    if (ring->tail - ring->head < ring->armed) {
        ring->armed = 0;
        count(adapter_of(owner), C_srq_limit_events, 1);
        raise_event(owner, IBV_EVENT_SRQ_LIMIT_REACHED, pair->receives);
    }
    wc.qp_num = pair->number;
    complete(owner, &fabric->rings[pair->receive_completions], (Completion){wc, pair->object, 0},
             solicited);
}

/* Waiting sends are flushed by their owner, at its next retry. */
void enter_error_state(Endpoint *owner, Pair *pair)
{
    if (atomic_exchange(&pair->state, IBV_QPS_ERR) == IBV_QPS_ERR)
        return;
    if (pair->shares_receives)
        raise_event(owner, IBV_EVENT_QP_LAST_WQE_REACHED, pair->number);
    else
        flush_receives(owner, pair);
}
