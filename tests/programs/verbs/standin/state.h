/* What all processes of a fabric share. The file is sparse, and what is in use is kept dense,
 * because every process pays for the page tables of what it touches. Records name each other by
 * index, and index 0 means none. */
#pragma once
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* X(key, default, the words that stand for 0, 1 and so on). The defaults are a ConnectX-6's. */
#define ADAPTER_KEYS(X)                                                                            \
    X(max_qp, 131072, "")         /* for all processes together, as are the next four */           \
    X(max_cq, 1 << 24, "")                                                                         \
    X(max_srq, 1 << 23, "")                                                                        \
    X(max_mr, 1 << 24, "")                                                                         \
    X(max_ah, INT32_MAX, "")                                                                       \
    X(max_qp_wr, 32768, "")                                                                        \
    X(max_cqe, 4194303, "")                                                                        \
    X(max_srq_wr, 32767, "")                                                                       \
    X(max_mr_size, -1, "")                                                                         \
    X(max_sge, 30, "")                                                                             \
    X(max_inline, 828, "")                                                                         \
    X(rd_atom, 16, "")                                                                             \
    X(atomic_cap, IBV_ATOMIC_HCA, "none hca glob")                                                 \
    X(resize_cq, 1, "")                                                                            \
    X(odp, 0, "")                 /* on-demand paging, also implicit */                            \
    X(memlock, 0, "")             /* enforces RLIMIT_MEMLOCK, even for root */                     \
    X(numa_node, -1, "")          /* local_cpulist=LIST goes with it */                            \
    X(transport, IBV_TRANSPORT_IB, "ib iwarp")

/* A port also has the lists pkeys=0xffff and gids=v1:link,v2:link,v1:ipv4,v2:ipv4. */
#define PORT_KEYS(X)                                                                               \
    X(link, 0, "ib roce")                                                                          \
    X(state, IBV_PORT_ACTIVE, "nop down init armed active")                                        \
    X(fabric, 0, "")              /* only ports with the same number are cabled together */        \
    X(subnet, 0, "")              /* prefix fe80:0:0:N or 10.N/16; only RoCE v2 is routed */       \
    X(mtu, 4096, "")                                                                               \
    X(width, 4, "")                                                                                \
    X(speed, 6, "SDR DDR QDR FDR10 FDR EDR HDR NDR XDR")                                           \
    X(max_msg_sz, 1 << 30, "")                                                                     \
    X(grh_required, 0, "")                                                                         \
    X(lossless, -1, "")           /* the one lossless traffic class, if any */                     \
    X(lossy, 0, "count drop")     /* what happens to the other classes */                          \
    X(global_tclass, -1, "")      /* the class that the administrator forces */                    \
    X(throttle, 0, "")            /* Mbit/s that the port carries at most, if not 0 */             \
    X(black_hole, 0, "")          /* packets with this many bytes never reach it, if not 0 */      \
    X(cut, 0, "")

/* All but the seed are percentages. */
#define NOISE_KEYS(X)                                                                              \
    X(seed, 1, "")                                                                                 \
    X(drop, 0, "")                /* of datagrams */                                               \
    X(duplicate, 0, "")                                                                            \
    X(reorder, 0, "")                                                                              \
    X(scramble, 0, "")            /* of RDMA writes: pieces land out of order, with pauses */      \
    X(lose_ack, 0, "")            /* of requests that meet a cut: they arrive, unacknowledged */

/* What exists at a time, on an adapter. Each also has a peak_NAME. */
#define GAUGES(X)                                                                                  \
    X(queue_pairs) X(completion_queues) X(shared_queues) X(regions) X(address_handles)             \
    X(pinned_bytes) X(srq_buffers)
#define ADAPTER_TOTALS(X)                                                                          \
    X(registrations) X(relaxed_registrations) X(odp_registrations) X(registered_bytes)             \
    X(created_queue_pairs) X(created_address_handles) X(srq_limit_events) X(discarded_completions)
/* These count at the sender's port. */
#define PORT_TOTALS(X)                                                                             \
    X(doorbells) X(rc_requests) X(ud_requests) X(sends) X(writes) X(reads) X(compare_swaps)        \
    X(fetch_adds) X(inline_requests) X(signalled_requests) X(bytes_sent) X(bytes_read)             \
    X(dropped_datagrams) X(rnr_waits) X(silent_waits) X(failed_requests) X(lossy_requests)
/* What a port's queue pairs and address handles were last given. Of several ports, the highest. */
#define IN_USE(X) X(pkey) X(traffic_class) X(gid_index) X(service_level) X(timeout) X(path_mtu)

#define AS_COUNTER(name) C_##name,
#define AS_PEAK(name) C_peak_##name,
typedef enum {
    GAUGES(AS_COUNTER) GAUGES(AS_PEAK) ADAPTER_TOTALS(AS_COUNTER) PORT_TOTALS(AS_COUNTER)
    IN_USE(AS_COUNTER) COUNTERS
} Counter;
enum { GAUGE_COUNT = C_peak_queue_pairs, FIRST_OF_PORT = C_doorbells, FIRST_IN_USE = C_pkey };

enum { NAME_SIZE = 64, TABLE_SIZE = 16, MOST_SGES = 32, GRH_SIZE = 40, PSN_MASK = 0xffffff };
/* Lower numbers are the management's. */
enum { FIRST_QP_NUMBER = 0x40 };

#define AS_FIELD(key, initial, words) _Atomic long key;

typedef struct {
    union ibv_gid value;
    /* Of RoCE. It is 0 on InfiniBand and in an empty entry. */
    int version;
} Gid;

typedef struct {
    PORT_KEYS(AS_FIELD)
    uint32_t adapter, number;
    _Atomic uint16_t lid;
    uint16_t pkeys[TABLE_SIZE];
    Gid gids[TABLE_SIZE];
    _Atomic uint8_t gid_changes;
    _Atomic long counters[COUNTERS];
} Port;

typedef struct {
    char verb[NAME_SIZE];
    /* Calls fail while this falls from `repeats` to 1. */
    _Atomic long countdown;
    long repeats;
} PlannedFailure;

typedef struct {
    ADAPTER_KEYS(AS_FIELD)
    char host[NAME_SIZE], name[NAME_SIZE], local_cpulist[NAME_SIZE];
    uint32_t first_port, port_count, first_pair, pair_count;
    _Atomic uint32_t next_qp_number, failure_count;
    _Atomic bool failed;
    PlannedFailure failures[TABLE_SIZE];
    pthread_mutex_t atomics;
    _Atomic long counters[COUNTERS];
} Adapter;

/* An atomic operation that the target's processor is asked to do. */
typedef struct {
    _Atomic uint32_t stage;
    bool swaps;
    uint64_t address, operand, swap, result;
} Atomic;

/* An open device. Its lock guards its pairs, its regions, the tails of its completion queues and
 * the heads of its receive queues. No thread holds the locks of two. */
typedef struct {
    pthread_mutex_t lock;
    pid_t pid;
    int event_pipe;
    _Atomic uint32_t adapter;
    _Atomic bool gone;
    /* The process holds `cookie` at `cookie_address`, which one that inherits its id does not. */
    uint64_t cookie, cookie_address;
    _Atomic int64_t seen_alive;
    _Atomic long held[GAUGE_COUNT];
    Atomic atomic;
} Endpoint;

/* A completion queue or a receive queue. Its entries are in the owner's private memory. */
typedef struct {
    /* `object` is the owner's, or null once that is destroyed. */
    void *object;
    char *entries;
    uint32_t capacity, stride;
    _Atomic uint64_t head, tail;
    /* For completions, a Notify. For a shared receive queue, its limit. */
    _Atomic uint32_t armed;
    int channel_pipe;
    bool overrun;
} Ring;

typedef enum { NOTIFY_NEVER, NOTIFY_SOLICITED, NOTIFY_ALWAYS } Notify;

typedef struct {
    uint16_t from, to, dlid;
    uint8_t traffic_class, service_level, sgid_index, dgid_index;
    /* Those of `from` when the path was found. */
    uint8_t gid_changes;
    bool global;
} Path;

/* What the peers of a queue pair see of it. */
typedef struct {
    void *object;
    _Atomic uint32_t owner;
    uint32_t number, domain, receives, receive_completions;
    uint32_t qkey, peer_number, expected_psn;
    Path path;
    uint16_t port, pkey_index;
    _Atomic uint8_t state;
    uint8_t type, access, mtu, max_dest_rd_atomic, min_rnr_timer;
    bool shares_receives;
} Pair;

typedef struct {
    uint64_t address, iova, length;
    /* The local key. It stays when `domain` becomes 0, so that the next key differs. */
    uint32_t key, domain, access, next_free;
} Region;

typedef struct {
    NOISE_KEYS(AS_FIELD)
} Noise;

typedef struct {
    /* Held while a host is added, and during an operation under IBV_ATOMIC_GLOB. */
    pthread_mutex_t lock;
    Noise noise;
    _Atomic uint32_t adapter_count, port_count, endpoint_count, ring_count, region_count;
    _Atomic uint32_t pair_count, domain_count;
    Adapter adapters[1 << 10];
    Port ports[1 << 12];
    Endpoint endpoints[1 << 18];
    Ring rings[1 << 22];
    Region regions[1 << 22];
    Pair pairs[1 << 26];
} Fabric;

extern Fabric *fabric;
extern const char *fabric_folder;

/* Maps the fabric that STANDIN_FABRIC names, once. */
void attach(void);
/* Takes the next unused index of one of the fabric's arrays. */
#define ALLOCATE(kind) allocate(&fabric->kind##_count, 1, LENGTH(fabric->kind##s), #kind)
uint32_t allocate(_Atomic uint32_t *used, uint32_t count, size_t capacity, const char *kind);

/* These locks sleep, and pass on when their holder dies. */
void init_lock(pthread_mutex_t *mutex);
pthread_mutex_t *lock(pthread_mutex_t *mutex);
void unlock(pthread_mutex_t **mutex);
#define HOLD_AS(mutex, line)                                                                       \
    __attribute__((cleanup(unlock))) pthread_mutex_t *held_##line = lock(mutex)
#define HOLD_AT(mutex, line) HOLD_AS(mutex, line)
/* Holds a lock to the end of the block. */
#define HOLD(mutex) HOLD_AT(mutex, __LINE__)

__attribute__((noreturn, format(printf, 1, 2))) void die(const char *format, ...);
/* Records a violation, and returns `error`, which it also puts in errno. */
__attribute__((format(printf, 2, 3))) int violation(int error, const char *format, ...);

int64_t now_ns(void);
void pause_ns(int64_t time);
uint64_t random_below(uint64_t limit);
static inline bool chance(long percent)
{
    return percent && (long)random_below(100) < percent;
}

/* description.c: adds the adapters of a host, unless they exist. */
void add_host(const char *host);
void add_named_hosts(void);
void set_noise(char *setting);
void set_gids(Port *port, char *list);
void set_pkeys(Port *port, char *list);
uint16_t unused_lid(const Port *port);

/* sysfs.c */
void sysfs_folder(const Adapter *adapter, char *path, size_t size);
void write_sysfs(const Adapter *adapter);
__attribute__((format(printf, 3, 4))) void write_file(const char *folder, const char *name,
                                                      const char *format, ...);

/* counters.c */
extern const char *const counter_names[COUNTERS];
void count(Adapter *adapter, Counter counter, long amount);
void count_at(Port *port, Counter counter, long amount);
void note_in_use(Port *port, Counter counter, long value);
void move_gauge(Endpoint *endpoint, Counter gauge, long amount);
/* Raises a gauge by one, unless that takes the adapter past `limit`, which is a violation. */
bool take_within(Endpoint *endpoint, Counter gauge, long limit, const char *limit_name);
long own_counter(Counter counter);

/* endpoint.c: reaching into the process of an endpoint. */
typedef struct {
    uint32_t type, element;
} Event;
Endpoint *open_endpoint(Adapter *adapter);
/* Marks it as gone, and gives back what it held. */
void retire(Endpoint *endpoint);
bool is_alive(Endpoint *endpoint);
void retire_the_dead(const Adapter *adapter);
typedef enum { FETCH, STORE } Direction;
bool copy_pieces(Endpoint *endpoint, Direction direction, const struct iovec *here, int here_count,
                 const struct iovec *there, int there_count);
bool copy(Endpoint *endpoint, Direction direction, void *here, uint64_t there, size_t length);
int open_pipe(void);
/* The caller of these two holds the endpoint's lock. */
void write_pipe(Endpoint *endpoint, int pipe, Event event);
void raise_event(Endpoint *endpoint, enum ibv_event_type type, uint32_t element);

static inline Adapter *adapter_of(const Endpoint *endpoint)
{
    return &fabric->adapters[endpoint->adapter];
}

/* As on an adapter, a queue pair has whatever its entry of the table holds now. */
static inline uint16_t pkey_of(const Pair *pair)
{
    return fabric->ports[pair->port].pkeys[pair->pkey_index];
}

static inline Pair *pair_slot(const Adapter *adapter, uint32_t number)
{
    return &fabric->pairs[adapter->first_pair + number % adapter->pair_count];
}
