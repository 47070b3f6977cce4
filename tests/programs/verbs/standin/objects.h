/* A process's own objects. Each starts with the structure that the caller sees. */
#pragma once
#include "state.h"

/* Guards all of them. It is taken before any endpoint's lock. */
extern pthread_mutex_t process_lock;

typedef struct {
    struct verbs_context verbs;
    struct ibv_device device;
    Endpoint *endpoint;
    int children;
} Context;

typedef struct {
    struct ibv_pd pd;
    int children;
} Domain;

typedef struct {
    /* Its descriptor is an epoll set of the other two. */
    struct ibv_comp_channel channel;
    int pipe, timer;
    /* When the timer expires, or 0. */
    int64_t alarm;
} Channel;

typedef struct {
    struct ibv_cq cq;
    Ring *ring;
    int users, unacknowledged;
} CompletionQueue;

/* A shared receive queue, or the receive queue of one queue pair. */
typedef struct {
    struct ibv_srq srq;
    Ring *ring;
    uint32_t max_sge;
    /* A request keeps its place until its completion is polled. */
    uint64_t retired;
    int users, unacknowledged;
} ReceiveQueue;

typedef struct {
    struct ibv_ah ah;
    Path path;
    /* The last request that used it. */
    uint32_t qp_number;
    uint64_t sequence;
} AddressHandle;

typedef struct Request {
    struct Request *next;
    struct ibv_send_wr wr;
    /* Counts a queue pair's requests from 1. */
    uint64_t sequence;
    size_t length;
    Path path;
    /* It was carried out, and only the acknowledgement is missing. */
    bool arrived;
    /* For an inline request, one entry and then the data. */
    struct ibv_sge pieces[];
} Request;

/* How an attempt at a request ends, besides with an `enum ibv_wc_status`. */
enum { NO_ANSWER = -1, RECEIVER_NOT_READY = -2 };

typedef struct QueuePair {
    struct ibv_qp qp;
    Pair *pair;
    ReceiveQueue *receives;
    struct ibv_qp_cap cap;
    bool signals_all;
    uint8_t timeout, retry_cnt, rnr_retry, max_rd_atomic;
    uint32_t next_psn;
    uint64_t posted, retired;
    int unacknowledged;
    /* The requests that wait, what the first waits for, and the next queue pair with any. */
    Request *first, *last;
    int obstacle;
    int64_t waiting_since, retry_at, rnr_delay;
    struct QueuePair *next_waiting;
    /* A datagram that the next one will overtake. */
    Request *overtaken;
} QueuePair;

typedef struct {
    struct ibv_wc wc;
    /* In the owner's memory. */
    QueuePair *queue_pair;
    /* The send request's, or 0 for a receive. */
    uint64_t sequence;
} Completion;

typedef struct {
    uint64_t wr_id, count;
    struct ibv_sge pieces[MOST_SGES];
} Receive;

/* A request's local memory. */
typedef struct {
    struct iovec pieces[MOST_SGES + 1];
    int count;
} Buffers;

static inline Context *context_of(struct ibv_context *context)
{
    return (Context *)((char *)context - offsetof(Context, verbs.context));
}

static inline Endpoint *endpoint_of(struct ibv_context *context)
{
    return context_of(context)->endpoint;
}

/* Sets errno, for a verb that returns a pointer. */
static inline void *null_with(int error)
{
    errno = error;
    return NULL;
}

/* device.c: the error of a planned failure, or of a failed adapter, or else 0. */
int planned_failure(Adapter *adapter, const char *verb);
int injected_error(struct ibv_context *context, const char *verb);
/* Null for a number that the adapter lacks. */
Port *port_of(struct ibv_context *context, unsigned number);
enum ibv_mtu active_mtu(const Port *port);

/* memory.c: where a range lies in its owner's memory. `fault` gets null, or what is wrong. */
enum { REMOTE_KEY = 1 << 9 };
extern const char stale_key[];
void *locate(struct ibv_sge range, uint32_t domain, unsigned access, const char **fault);

/* path.c */
int resolve_path(struct ibv_context *context, const struct ibv_ah_attr *wanted, Path *path);
bool is_cut(const Path *path);
/* Whether packets get through, but for a cut. */
bool leads_there(const Path *path);
bool is_lossy(const Path *path);
/* Whether a packet with so many bytes vanishes on its way to a port. */
bool is_swallowed(uint16_t port, size_t length);
bool pkeys_match(uint16_t one, uint16_t other);

/* completion.c */
Ring *new_ring(void *object, uint32_t capacity, uint32_t stride);
int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *found);
int req_notify_cq(struct ibv_cq *cq, int solicited_only);
/* The caller of these two holds the endpoint's lock. */
void complete(Endpoint *owner, Ring *ring, Completion completion, bool solicited);
void discard_completions(QueuePair *queue_pair);

/* receive.c */
ReceiveQueue *new_receive_queue(uint32_t max_wr, uint32_t max_sge);
void free_receive_queue(ReceiveQueue *queue);
int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
/* The caller of these three holds the endpoint's lock. */
bool next_receive(Endpoint *owner, const Pair *pair, Receive *receive);
void complete_receive(Endpoint *owner, const Pair *pair, struct ibv_wc wc, bool solicited);
void enter_error_state(Endpoint *owner, Pair *pair);

/* queue_pair.c: the context's queue pair of that number, if it exists. */
QueuePair *find_queue_pair(struct ibv_context *context, uint32_t number);

/* send.c */
int standin_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
extern QueuePair *_Atomic waiting_pairs;
void retry_waiting(void);
void drop_requests(QueuePair *queue_pair);

/* responder.c: carries a request out at its target. */
int deliver_reliably(QueuePair *sender, const Request *request, const Buffers *buffers);
void deliver_datagram(QueuePair *sender, const Request *request, const Buffers *buffers);

/* atomics.c */
void serve_atomics(void);
/* The caller holds the endpoint's lock. */
bool apply_atomic(Endpoint *target, const struct ibv_send_wr *wr, void *address, uint64_t *old);
