/* Completion queues and their channels. */
#include "objects.h"
#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

Ring *new_ring(void *object, uint32_t capacity, uint32_t stride)
{
    Ring *ring = &fabric->rings[ALLOCATE(ring)];
    *ring = (Ring){.object = object, .entries = malloc((size_t)capacity * stride),
                   .capacity = capacity, .stride = stride, .channel_pipe = -1};
    return ring;
}

static Completion *entry(const Ring *ring, uint64_t position)
{
    return (Completion *)ring->entries + position % ring->capacity;
}

EXPORTED struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    HOLD(&process_lock);
    if (injected_error(context, __func__))
        return NULL;
    Channel *channel = malloc(sizeof *channel);
    *channel = (Channel){.channel = {.context = context, .fd = epoll_create1(EPOLL_CLOEXEC)},
                         .pipe = open_pipe(),
                         .timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)};
    struct epoll_event readable = {.events = EPOLLIN};
    if (fcntl(channel->pipe, F_SETFL, O_NONBLOCK) ||
        epoll_ctl(channel->channel.fd, EPOLL_CTL_ADD, channel->pipe, &readable) ||
        epoll_ctl(channel->channel.fd, EPOLL_CTL_ADD, channel->timer, &readable))
        die("cannot make the descriptors of a completion channel: %m");
    context_of(context)->children++;
    return &channel->channel;
}

EXPORTED int ibv_destroy_comp_channel(struct ibv_comp_channel *public)
{
    HOLD(&process_lock);
    Channel *channel = (Channel *)public;
    if (public->refcnt)
        return violation(EBUSY, "ibv_destroy_comp_channel: a completion queue uses it");
    close(public->fd);
    close(channel->pipe);
    close(channel->timer);
    context_of(public->context)->children--;
    free(channel);
    return 0;
}

static int check_size(const char *verb, const Adapter *adapter, int entries)
{
    if (entries >= 1 && entries <= adapter->max_cqe)
        return 0;
    return violation(EINVAL, "%s: %d entries, where max_cqe is %ld", verb, entries, adapter->max_cqe);
}

EXPORTED struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *cq_context,
                                      struct ibv_comp_channel *channel, int vector)
{
    HOLD(&process_lock);
    Endpoint *endpoint = endpoint_of(context);
    if (vector < 0 || vector >= context->num_comp_vectors || (channel && channel->context != context))
        return null_with(violation(EINVAL, "ibv_create_cq: a foreign vector or channel"));
    if (injected_error(context, __func__) || check_size(__func__, adapter_of(endpoint), entries) ||
        !take_within(endpoint, C_completion_queues, adapter_of(endpoint)->max_cq, "max_cq"))
        return NULL;
    CompletionQueue *queue = calloc(1, sizeof *queue);
    queue->cq = (struct ibv_cq){.context = context, .channel = channel, .cq_context = cq_context,
                                .cqe = entries};
    queue->ring = new_ring(queue, entries, sizeof(Completion));
    if (channel) {
        channel->refcnt++;
        queue->ring->channel_pipe = ((Channel *)channel)->pipe;
    }
    context_of(context)->children++;
    return &queue->cq;
}

EXPORTED int ibv_resize_cq(struct ibv_cq *cq, int entries)
{
    HOLD(&process_lock);
    Endpoint *endpoint = endpoint_of(cq->context);
    Ring *ring = ((CompletionQueue *)cq)->ring;
    if (!adapter_of(endpoint)->resize_cq)
        return errno = EOPNOTSUPP;
    if (injected_error(cq->context, __func__) || check_size(__func__, adapter_of(endpoint), entries))
        return errno;
    HOLD(&endpoint->lock);
    if (ring->tail - ring->head > (uint64_t)entries)
        return violation(EINVAL, "ibv_resize_cq: %d entries are fewer than it holds", entries);
    Completion *resized = malloc(entries * sizeof *resized);
    for (uint64_t position = ring->head; position < ring->tail; position++)
        resized[position % entries] = *entry(ring, position);
    free(ring->entries);
    ring->entries = (char *)resized;
    ring->capacity = cq->cqe = entries;
    return 0;
}

EXPORTED int ibv_destroy_cq(struct ibv_cq *cq)
{
    HOLD(&process_lock);
    CompletionQueue *queue = (CompletionQueue *)cq;
    if (queue->users)
        return violation(EBUSY, "ibv_destroy_cq: a queue pair uses it");
    if (queue->unacknowledged)
        return violation(EBUSY, "ibv_destroy_cq: it would wait for ever for unacknowledged events");
    if (cq->channel)
        cq->channel->refcnt--;
    move_gauge(endpoint_of(cq->context), C_completion_queues, -1);
    context_of(cq->context)->children--;
    queue->ring->object = NULL;
    free(queue->ring->entries);
    free(queue);
    return 0;
}

void complete(Endpoint *owner, Ring *ring, Completion completion, bool solicited)
{
    uint32_t index = ring - fabric->rings;
    if (ring->overrun)
        return;
    if (ring->tail - ring->head == ring->capacity) {
        ring->overrun = true;
        violation(0, "a completion queue of process %d overran its %u entries", owner->pid,
                  ring->capacity);
        raise_event(owner, IBV_EVENT_CQ_ERR, index);
        return;
    }
    if (!copy(owner, STORE, &completion, (uintptr_t)entry(ring, ring->tail), sizeof completion))
        return;
    /* The owner arms and then polls, so one of the two sees the other's store. */
    ring->tail++;
    uint32_t least = solicited || completion.wc.status ? NOTIFY_SOLICITED : NOTIFY_ALWAYS;
    if (ring->armed >= least && atomic_exchange(&ring->armed, NOTIFY_NEVER))
        write_pipe(owner, ring->channel_pipe, (Event){.element = index});
}

static void give_place_back(const Completion *completion)
{
    QueuePair *queue_pair = completion->queue_pair;
    if (completion->sequence) {
        queue_pair->retired = completion->sequence;
        return;
    }
    queue_pair->receives->retired++;
    if (queue_pair->qp.srq)
        move_gauge(endpoint_of(queue_pair->qp.context), C_srq_buffers, -1);
}

/* As mlx5 does when a queue pair is reset or destroyed. */
void discard_completions(QueuePair *queue_pair)
{
    struct ibv_cq *queues[] = {queue_pair->qp.send_cq, queue_pair->qp.recv_cq};
    for (size_t index = 0; index < LENGTH(queues); index++) {
        Ring *ring = ((CompletionQueue *)queues[index])->ring;
        uint64_t kept = ring->tail;
        for (uint64_t position = ring->tail; position > ring->head; position--) {
            Completion *completion = entry(ring, position - 1);
            if (completion->queue_pair == queue_pair)
                give_place_back(completion);
            else
                *entry(ring, --kept) = *completion;
        }
        count(adapter_of(endpoint_of(queue_pair->qp.context)), C_discarded_completions,
              kept - ring->head);
        ring->head = kept;
    }
}

int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *found)
{
    Ring *ring = ((CompletionQueue *)cq)->ring;
    if (ring->head == ring->tail && !waiting_pairs)
        return 0;
    HOLD(&process_lock);
    retry_waiting();
    if (planned_failure(adapter_of(endpoint_of(cq->context)), "ibv_poll_cq"))
        return -1;
    int taken = 0;
    for (; taken < most && ring->head < ring->tail; ring->head++) {
        const Completion *completion = entry(ring, ring->head);
        give_place_back(completion);
        found[taken++] = completion->wc;
    }
    return taken;
}

int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    Ring *ring = ((CompletionQueue *)cq)->ring;
    if (planned_failure(adapter_of(endpoint_of(cq->context)), "ibv_req_notify_cq"))
        return errno;
    if (cq->channel && ring->armed != NOTIFY_ALWAYS)
        ring->armed = solicited_only ? NOTIFY_SOLICITED : NOTIFY_ALWAYS;
    return 0;
}

static CompletionQueue *next_notified(Channel *channel)
{
    HOLD(&process_lock);
    retry_waiting();
    for (Event event; read(channel->pipe, &event, sizeof event) == sizeof event;) {
        CompletionQueue *queue = fabric->rings[event.element].object;
        if (queue) {
            queue->unacknowledged++;
            return queue;
        }
    }
    return NULL;
}

EXPORTED int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    CompletionQueue *queue;
    while (!(queue = next_notified((Channel *)channel))) {
        if (fcntl(channel->fd, F_GETFL) & O_NONBLOCK)
            return errno = EAGAIN, -1;
        /* A signal restarts the real `read`, as it does this loop. */
        poll(&(struct pollfd){.fd = channel->fd, .events = POLLIN}, 1, -1);
    }
    *cq = &queue->cq;
    *cq_context = queue->cq.cq_context;
    return 0;
}

EXPORTED void ibv_ack_cq_events(struct ibv_cq *cq, unsigned events)
{
    HOLD(&process_lock);
    CompletionQueue *queue = (CompletionQueue *)cq;
    if (events > (unsigned)queue->unacknowledged)
        violation(0, "ibv_ack_cq_events: %u events, but only %d came", events, queue->unacknowledged);
    else
        queue->unacknowledged -= events;
}

EXPORTED const char *ibv_wc_status_str(enum ibv_wc_status status)
{
    static const char *const texts[] = {
        [IBV_WC_SUCCESS] = "success",
        [IBV_WC_LOC_LEN_ERR] = "local length error",
        [IBV_WC_LOC_QP_OP_ERR] = "local QP operation error",
        [IBV_WC_LOC_PROT_ERR] = "local protection error",
        [IBV_WC_WR_FLUSH_ERR] = "Work Request Flushed Error",
        [IBV_WC_REM_INV_REQ_ERR] = "remote invalid request error",
        [IBV_WC_REM_ACCESS_ERR] = "remote access error",
        [IBV_WC_REM_OP_ERR] = "remote operation error",
        [IBV_WC_RETRY_EXC_ERR] = "transport retry counter exceeded",
        [IBV_WC_RNR_RETRY_EXC_ERR] = "RNR retry counter exceeded",
    };
    return status < LENGTH(texts) && texts[status] ? texts[status] : "unknown";
}
