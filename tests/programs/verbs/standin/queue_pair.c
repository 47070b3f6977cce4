/* Makes queue pairs, and takes them through their states. */
#include "objects.h"

enum {
    NUMBERS = (1 << 24) - FIRST_QP_NUMBER,
    RC_INIT = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
    UD_INIT = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
    RC_RTR = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
    RC_RTS = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
             IBV_QP_MAX_QP_RD_ATOMIC,
    RC_RUNNING = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER,
    UD_RUNNING = IBV_QP_CUR_STATE | IBV_QP_QKEY,
};

/* Any state may also go to RESET, and any but RESET to ERR, with no attribute. */
static const struct {
    enum ibv_qp_type type;
    enum ibv_qp_state from, to;
    int required, optional;
} transitions[] = {
    {IBV_QPT_RC, IBV_QPS_RESET, IBV_QPS_INIT, RC_INIT, 0},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_INIT, 0, RC_INIT},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_RTR, RC_RTR, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPT_RC, IBV_QPS_RTR, IBV_QPS_RTS, RC_RTS, RC_RUNNING},
    {IBV_QPT_RC, IBV_QPS_RTS, IBV_QPS_RTS, 0, RC_RUNNING},
    {IBV_QPT_UD, IBV_QPS_RESET, IBV_QPS_INIT, UD_INIT, 0},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_INIT, 0, UD_INIT},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, UD_RUNNING},
    {IBV_QPT_UD, IBV_QPS_RTS, IBV_QPS_RTS, 0, UD_RUNNING},
    {IBV_QPT_UD, IBV_QPS_SQE, IBV_QPS_RTS, 0, UD_RUNNING},
};

static const char *state_name(enum ibv_qp_state state)
{
    static const char *const names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
    return state < LENGTH(names) ? names[state] : "an unknown state";
}

QueuePair *find_queue_pair(struct ibv_context *context, uint32_t number)
{
    Endpoint *endpoint = endpoint_of(context);
    Pair *pair = pair_slot(adapter_of(endpoint), number);
    return &fabric->endpoints[pair->owner] == endpoint && pair->number == number ? pair->object : NULL;
}

/* There are more slots than max_qp, so one is free. */
static Pair *claim_pair(Endpoint *endpoint)
{
    Adapter *adapter = adapter_of(endpoint);
    for (;;) {
        uint32_t number = FIRST_QP_NUMBER + adapter->next_qp_number++ % NUMBERS;
        Pair *pair = pair_slot(adapter, number);
        uint32_t owner = pair->owner;
        if ((!owner || fabric->endpoints[owner].gone) &&
            atomic_compare_exchange_strong(&pair->owner, &owner, endpoint - fabric->endpoints)) {
            pair->number = number;
            return pair;
        }
    }
}

static int check_creation(struct ibv_pd *pd, const struct ibv_qp_init_attr *wanted)
{
    const Adapter *adapter = adapter_of(endpoint_of(pd->context));
    const struct ibv_qp_cap *cap = &wanted->cap;
    uint32_t requests = MAX(cap->max_send_wr, wanted->srq ? 0 : cap->max_recv_wr);
    uint32_t pieces = MAX(cap->max_send_sge, wanted->srq ? 0 : cap->max_recv_sge);
    if (wanted->qp_type != IBV_QPT_RC && wanted->qp_type != IBV_QPT_UD)
        return violation(EOPNOTSUPP, "ibv_create_qp: the stand-in has only RC and UD");
    if (!wanted->send_cq || !wanted->recv_cq || wanted->send_cq->context != pd->context ||
        wanted->recv_cq->context != pd->context || (wanted->srq && wanted->srq->pd != pd))
        return violation(EINVAL, "ibv_create_qp: a queue is missing or foreign");
    if (requests > adapter->max_qp_wr || pieces > adapter->max_sge)
        return violation(
            EINVAL, "ibv_create_qp: %u requests of %u pieces, where max_qp_wr is %ld and max_sge %ld",
            requests, pieces, adapter->max_qp_wr, adapter->max_sge);
    /* No attribute gives this limit, so callers have to try. */
    return cap->max_inline_data > adapter->max_inline ? errno = EINVAL : 0;
}

static void count_users(const struct ibv_qp *qp, int change)
{
    ((Domain *)qp->pd)->children += change;
    ((CompletionQueue *)qp->send_cq)->users += change;
    ((CompletionQueue *)qp->recv_cq)->users += change;
    ((const QueuePair *)qp)->receives->users += change;
}

EXPORTED struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *wanted)
{
    HOLD(&process_lock);
    Endpoint *endpoint = endpoint_of(pd->context);
    if (check_creation(pd, wanted) || injected_error(pd->context, __func__) ||
        !take_within(endpoint, C_queue_pairs, adapter_of(endpoint)->max_qp, "max_qp"))
        return NULL;
    count(adapter_of(endpoint), C_created_queue_pairs, 1);

    HOLD(&endpoint->lock);
    Pair *pair = claim_pair(endpoint);
    QueuePair *queue_pair = malloc(sizeof *queue_pair);
    *queue_pair = (QueuePair){
        .qp = {.context = pd->context, .qp_context = wanted->qp_context, .pd = pd,
               .send_cq = wanted->send_cq, .recv_cq = wanted->recv_cq, .srq = wanted->srq,
               .qp_num = pair->number, .qp_type = wanted->qp_type},
        .pair = pair,
        .receives = wanted->srq ? (ReceiveQueue *)wanted->srq
                                : new_receive_queue(wanted->cap.max_recv_wr, wanted->cap.max_recv_sge),
        .cap = wanted->cap,
        .signals_all = wanted->sq_sig_all,
    };
    pair->object = queue_pair;
    pair->state = IBV_QPS_RESET;
    pair->type = wanted->qp_type;
    pair->domain = pd->handle;
    pair->shares_receives = wanted->srq;
    pair->receives = queue_pair->receives->ring - fabric->rings;
    pair->receive_completions = ((CompletionQueue *)wanted->recv_cq)->ring - fabric->rings;
    count_users(&queue_pair->qp, 1);
    return &queue_pair->qp;
}

static void reset(QueuePair *queue_pair)
{
    ReceiveQueue *receives = queue_pair->receives;
    drop_requests(queue_pair);
    discard_completions(queue_pair);
    queue_pair->retired = queue_pair->posted;
    if (!queue_pair->qp.srq)
        receives->retired = receives->ring->head = receives->ring->tail;
    queue_pair->pair->state = IBV_QPS_RESET;
}

EXPORTED int ibv_destroy_qp(struct ibv_qp *qp)
{
    HOLD(&process_lock);
    QueuePair *queue_pair = (QueuePair *)qp;
    Endpoint *endpoint = endpoint_of(qp->context);
    if (queue_pair->unacknowledged)
        return violation(EBUSY, "ibv_destroy_qp: it would wait for ever for unacknowledged events");
    HOLD(&endpoint->lock);
    reset(queue_pair);
    queue_pair->pair->owner = 0;
    count_users(qp, -1);
    move_gauge(endpoint, C_queue_pairs, -1);
    if (!qp->srq)
        free_receive_queue(queue_pair->receives);
    free(queue_pair);
    return 0;
}

static int check_transition(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to,
                            int mask)
{
    bool exists = to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET);
    int required = 0, optional = 0;
    for (size_t index = 0; index < LENGTH(transitions); index++)
        if (transitions[index].type == type && transitions[index].from == from &&
            transitions[index].to == to) {
            exists = true;
            required = transitions[index].required;
            optional = transitions[index].optional;
        }
    int missing = required & ~mask, excess = mask & ~(required | optional | IBV_QP_STATE);
    if (!exists)
        return violation(EINVAL, "ibv_modify_qp: there is no transition from %s to %s",
                         state_name(from), state_name(to));
    if (missing || excess)
        return violation(EINVAL, "ibv_modify_qp: the mask from %s to %s lacks %#x and has %#x too many",
                         state_name(from), state_name(to), missing, excess);
    return 0;
}

static int check_values(const Port *port, const struct ibv_qp_attr *attr, int mask)
{
    const Adapter *adapter = &fabric->adapters[port->adapter];
#define RANGE(bit, field, least, most) {bit, #field, attr->field, least, most}
    const struct {
        int bit;
        const char *name;
        long value, least, most;
    } ranges[] = {
        RANGE(IBV_QP_PKEY_INDEX, pkey_index, 0, port->link ? 0 : TABLE_SIZE - 1),
        RANGE(IBV_QP_ACCESS_FLAGS, qp_access_flags, 0, 15),
        RANGE(IBV_QP_QKEY, qkey, 0, INT32_MAX),
        RANGE(IBV_QP_AV, ah_attr.port_num, port->number, port->number),
        RANGE(IBV_QP_PATH_MTU, path_mtu, IBV_MTU_256, active_mtu(port)),
        RANGE(IBV_QP_DEST_QPN, dest_qp_num, 0, PSN_MASK),
        RANGE(IBV_QP_RQ_PSN, rq_psn, 0, PSN_MASK),
        RANGE(IBV_QP_SQ_PSN, sq_psn, 0, PSN_MASK),
        RANGE(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 0, adapter->rd_atom),
        RANGE(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic, 0, adapter->rd_atom),
        RANGE(IBV_QP_MIN_RNR_TIMER, min_rnr_timer, 0, 31),
        RANGE(IBV_QP_TIMEOUT, timeout, 0, 31),
        RANGE(IBV_QP_RETRY_CNT, retry_cnt, 0, 7),
        RANGE(IBV_QP_RNR_RETRY, rnr_retry, 0, 7),
    };
    for (size_t index = 0; index < LENGTH(ranges); index++) {
        typeof(*ranges) range = ranges[index];
        if (mask & range.bit && (range.value < range.least || range.value > range.most))
            return violation(EINVAL, "ibv_modify_qp: %s is %ld, outside %ld to %ld", range.name,
                             range.value, range.least, range.most);
    }
    if (mask & IBV_QP_PKEY_INDEX && !(port->pkeys[attr->pkey_index] & 0x7fff))
        return violation(EINVAL, "ibv_modify_qp: the P_Key entry %d is empty", attr->pkey_index);
    return 0;
}

static void set_values(QueuePair *queue_pair, Port *port, const struct ibv_qp_attr *attr, int mask)
{
    Pair *pair = queue_pair->pair;
#define SET(bit, target, value) (void)(mask & (bit) && (target = (value)))
    SET(IBV_QP_PORT, pair->port, port - fabric->ports);
    SET(IBV_QP_PKEY_INDEX, pair->pkey_index, attr->pkey_index);
    SET(IBV_QP_ACCESS_FLAGS, pair->access, attr->qp_access_flags);
    SET(IBV_QP_QKEY, pair->qkey, attr->qkey);
    SET(IBV_QP_PATH_MTU, pair->mtu, attr->path_mtu);
    SET(IBV_QP_DEST_QPN, pair->peer_number, attr->dest_qp_num);
    SET(IBV_QP_RQ_PSN, pair->expected_psn, attr->rq_psn);
    SET(IBV_QP_MAX_DEST_RD_ATOMIC, pair->max_dest_rd_atomic, attr->max_dest_rd_atomic);
    SET(IBV_QP_MIN_RNR_TIMER, pair->min_rnr_timer, attr->min_rnr_timer);
    SET(IBV_QP_SQ_PSN, queue_pair->next_psn, attr->sq_psn);
    SET(IBV_QP_MAX_QP_RD_ATOMIC, queue_pair->max_rd_atomic, attr->max_rd_atomic);
    SET(IBV_QP_TIMEOUT, queue_pair->timeout, attr->timeout);
    SET(IBV_QP_RETRY_CNT, queue_pair->retry_cnt, attr->retry_cnt);
    SET(IBV_QP_RNR_RETRY, queue_pair->rnr_retry, attr->rnr_retry);
    if (mask & IBV_QP_PKEY_INDEX)
        note_in_use(port, C_pkey, pkey_of(pair));
    if (mask & IBV_QP_TIMEOUT)
        note_in_use(port, C_timeout, attr->timeout);
    if (mask & IBV_QP_PATH_MTU)
        note_in_use(port, C_path_mtu, 128 << attr->path_mtu);
}

static int modify(QueuePair *queue_pair, const struct ibv_qp_attr *attr, int mask)
{
    struct ibv_qp *qp = &queue_pair->qp;
    Pair *pair = queue_pair->pair;
    Endpoint *endpoint = endpoint_of(qp->context);
    HOLD(&endpoint->lock);
    /* The caller cannot know of an error that has only just happened. */
    enum ibv_qp_state from = pair->state == IBV_QPS_ERR ? qp->state : pair->state;
    enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : from;
    Port *port = mask & IBV_QP_PORT ? port_of(qp->context, attr->port_num) : &fabric->ports[pair->port];
    if (!port || check_transition(qp->qp_type, from, to, mask))
        return errno;
    if (to == IBV_QPS_RESET) {
        reset(queue_pair);
    } else if (to == IBV_QPS_ERR) {
        enter_error_state(endpoint, pair);
        queue_pair->retry_at = 0;
    } else {
        if (check_values(port, attr, mask) || injected_error(qp->context, "ibv_modify_qp"))
            return errno;
        if (pair->state == IBV_QPS_ERR)
            return errno = EINVAL;
        if (mask & IBV_QP_AV && resolve_path(qp->context, &attr->ah_attr, &pair->path))
            return errno;
        set_values(queue_pair, port, attr, mask);
        pair->state = to;
    }
    qp->state = to;
    return 0;
}

EXPORTED int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
    HOLD(&process_lock);
    int error = modify((QueuePair *)qp, attr, mask);
    if (!error)
        retry_waiting();
    return error;
}

EXPORTED int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
                          struct ibv_qp_init_attr *init)
{
    const QueuePair *queue_pair = (QueuePair *)qp;
    if (mask & ~(IBV_QP_STATE | IBV_QP_CAP))
        return errno = EOPNOTSUPP;
    *attr = (struct ibv_qp_attr){.qp_state = queue_pair->pair->state, .cap = queue_pair->cap};
    *init = (struct ibv_qp_init_attr){qp->qp_context,  qp->send_cq, qp->recv_cq, qp->srq,
                                      queue_pair->cap, qp->qp_type, queue_pair->signals_all};
    return 0;
}
