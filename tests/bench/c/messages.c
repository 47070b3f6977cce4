/* Point-to-point cases, between each even rank and the next. */
#include "bench.h"

#include <stdlib.h>

enum { SMALL_WINDOW = 64, LARGE_WINDOW = 16, FLOW = 8, PENDING = 256 };
enum { POSTED = 8192, GROUP_SIZE = 64, GROUPS = POSTED / GROUP_SIZE, ACK_TAG = POSTED };

/* The classic ping-pong: only the ends of each message are touched. */
static inline void round_trip(struct run *run,
                              int send(const void *, int, MPI_Datatype, int, int, MPI_Comm),
                              void receive(struct run *))
{
    for (int turn = 0; turn < 2; turn++) {
        if (run->rank % 2 == turn) {
            write_message(run, run->out, seed_of(run, run->rank, 0));
            send(run->out, run->bytes, MPI_BYTE, peer_of(run), 0, MPI_COMM_WORLD);
        } else {
            receive(run);
            check_message(run, run->in, seed_of(run, peer_of(run), 0));
        }
    }
}

static void receive(struct run *run)
{
    MPI_Recv(run->in, run->bytes, MPI_BYTE, peer_of(run), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void receive_any(struct run *run)
{
    MPI_Status status;
    MPI_Recv(run->in, run->bytes, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
}

static void receive_probed(struct run *run)
{
    MPI_Status status;
    int count;
    MPI_Probe(peer_of(run), MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    MPI_Recv(run->in, count, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, MPI_COMM_WORLD, &status);
}

/* As mpi4py receives an object. */
static void receive_matched(struct run *run)
{
    MPI_Message message;
    MPI_Status status;
    int count;
    MPI_Mprobe(peer_of(run), 0, MPI_COMM_WORLD, &message, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    MPI_Mrecv(run->in, count, MPI_BYTE, &message, &status);
}

static void receive_by_testing(struct run *run)
{
    MPI_Request request;
    MPI_Irecv(run->in, run->bytes, MPI_BYTE, peer_of(run), 0, MPI_COMM_WORLD, &request);
    for (int done = 0; !done;)
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

static void ping_pong(struct run *run) { round_trip(run, MPI_Send, receive); }
static void synchronous(struct run *run) { round_trip(run, MPI_Ssend, receive); }
static void buffered(struct run *run) { round_trip(run, MPI_Bsend, receive); }
static void any_source(struct run *run) { round_trip(run, MPI_Send, receive_any); }
static void probed(struct run *run) { round_trip(run, MPI_Send, receive_probed); }
static void matched(struct run *run) { round_trip(run, MPI_Send, receive_matched); }
static void tested(struct run *run) { round_trip(run, MPI_Send, receive_by_testing); }

static void attach_buffer(struct run *run)
{
    int size = 4 * (run->bytes + MPI_BSEND_OVERHEAD);
    MPI_Buffer_attach(malloc(size), size);
}

static void detach_buffer(struct run *run)
{
    void *buffer;
    int size;
    (void)run;
    MPI_Buffer_detach(&buffer, &size);
    free(buffer);
}

/* As in an application, the sender writes every word and the receiver reads every word. */
static void one_way(struct run *run)
{
    run->thorough = true;
    ping_pong(run);
}

static void acknowledge(const struct run *run)
{
    if (is_sender(run))
        MPI_Recv(NULL, 0, MPI_BYTE, peer_of(run), ACK_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else
        MPI_Send(NULL, 0, MPI_BYTE, peer_of(run), ACK_TAG, MPI_COMM_WORLD);
}

/* Traffic in one direction, with every word written and read. */
static void flow(struct run *run)
{
    run->thorough = true;
    for (int i = 0; i < FLOW; i++) {
        if (is_sender(run)) {
            write_message(run, run->out, seed_of(run, run->rank, i));
            MPI_Send(run->out, run->bytes, MPI_BYTE, peer_of(run), 0, MPI_COMM_WORLD);
        } else {
            receive(run);
            check_message(run, run->in, seed_of(run, peer_of(run), i));
        }
    }
    acknowledge(run);
}

static void exchange(struct run *run)
{
    MPI_Request requests[2];
    write_message(run, run->out, seed_of(run, run->rank, 0));
    MPI_Irecv(run->in, run->bytes, MPI_BYTE, peer_of(run), 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(run->out, run->bytes, MPI_BYTE, peer_of(run), 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    check_message(run, run->in, seed_of(run, peer_of(run), 0));
}

static void halo(struct run *run)
{
    run->thorough = true;
    exchange(run);
}

static inline void shift(struct run *run, int distance)
{
    int to = (run->rank + distance) % run->ranks;
    int from = (run->rank + run->ranks - distance) % run->ranks;
    write_message(run, run->out, seed_of(run, run->rank, 0));
    MPI_Sendrecv(run->out, run->bytes, MPI_BYTE, to, 0, run->in, run->bytes, MPI_BYTE, from, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check_message(run, run->in, seed_of(run, from, 0));
}

static void ring(struct run *run) { shift(run, 1); }
static void to_self(struct run *run) { shift(run, 0); }

static MPI_Request pending[PENDING];

static void make_persistent(struct run *run)
{
    MPI_Recv_init(run->in, run->bytes, MPI_BYTE, peer_of(run), 0, MPI_COMM_WORLD, &pending[0]);
    MPI_Send_init(run->out, run->bytes, MPI_BYTE, peer_of(run), 0, MPI_COMM_WORLD, &pending[1]);
}

static void persistent(struct run *run)
{
    write_message(run, run->out, seed_of(run, run->rank, 0));
    MPI_Startall(2, pending);
    MPI_Waitall(2, pending, MPI_STATUSES_IGNORE);
    check_message(run, run->in, seed_of(run, peer_of(run), 0));
}

static void free_persistent(struct run *run)
{
    (void)run;
    MPI_Request_free(&pending[0]);
    MPI_Request_free(&pending[1]);
}

static void empty_probe(struct run *run)
{
    int found;
    (void)run;
    MPI_Iprobe(MPI_ANY_SOURCE, ACK_TAG + 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    if (found)
        fail("a probe found a message that nobody sent");
}

static void post_unanswered(struct run *run)
{
    MPI_Irecv(NULL, 0, MPI_BYTE, peer_of(run), ACK_TAG + 1, MPI_COMM_WORLD, pending);
}

static void empty_test(struct run *run)
{
    int done;
    (void)run;
    MPI_Test(pending, &done, MPI_STATUS_IGNORE);
    if (done)
        fail("a receive ended without a message");
}

static void cancel_unanswered(struct run *run)
{
    (void)run;
    MPI_Cancel(pending);
    MPI_Wait(pending, MPI_STATUS_IGNORE);
}

/* The messages are sent in another order than their receives were posted in. */
static inline void complete_each(struct run *run, bool several_at_once)
{
    int peer = peer_of(run), ended[PENDING];
    for (int i = 0; i < PENDING; i++) {
        int tag = i * 37 % PENDING;
        if (is_sender(run)) {
            write_message(run, run->out, seed_of(run, run->rank, tag));
            MPI_Send(run->out, run->bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD);
        } else {
            MPI_Irecv(run->in + i * run->bytes, run->bytes, MPI_BYTE, peer, i, MPI_COMM_WORLD,
                      &pending[i]);
        }
    }
    for (int left = PENDING, count = 1; left > 0 && !is_sender(run); left -= count) {
        if (several_at_once)
            MPI_Waitsome(PENDING, pending, &count, ended, MPI_STATUSES_IGNORE);
        else
            MPI_Waitany(PENDING, pending, ended, MPI_STATUS_IGNORE);
        for (int i = 0; i < count; i++)
            check_message(run, run->in + ended[i] * run->bytes, seed_of(run, peer, ended[i]));
    }
    acknowledge(run);
}

static void wait_any(struct run *run) { complete_each(run, false); }
static void wait_some(struct run *run) { complete_each(run, true); }

/* A server: one of many receives ends, and is posted again before the next request comes. */
static void post_service(struct run *run, int tag)
{
    MPI_Irecv(run->in, run->bytes, MPI_BYTE, peer_of(run), tag, MPI_COMM_WORLD, &pending[tag]);
}

static void open_service(struct run *run)
{
    for (int tag = 0; tag < PENDING && !is_sender(run); tag++)
        post_service(run, tag);
}

static void serve(struct run *run)
{
    int tag = run->iteration * 37 % PENDING;
    if (is_sender(run)) {
        write_message(run, run->out, seed_of(run, run->rank, tag));
        MPI_Send(run->out, run->bytes, MPI_BYTE, peer_of(run), tag, MPI_COMM_WORLD);
    } else {
        MPI_Waitany(PENDING, pending, &tag, MPI_STATUS_IGNORE);
        check_message(run, run->in, seed_of(run, peer_of(run), tag));
        post_service(run, tag);
    }
    acknowledge(run);
}

static void close_service(struct run *run)
{
    for (int tag = 0; tag < PENDING && !is_sender(run); tag++) {
        MPI_Cancel(&pending[tag]);
        MPI_Wait(&pending[tag], MPI_STATUS_IGNORE);
    }
}

/* A window of messages in flight, each with buffers of its own. */
static void stream(struct run *run, int window)
{
    MPI_Request requests[SMALL_WINDOW];
    int peer = peer_of(run);
    for (int i = 0; i < window; i++) {
        char *out = run->out + i * run->bytes, *in = run->in + i * run->bytes;
        if (is_sender(run)) {
            write_message(run, out, seed_of(run, run->rank, i));
            MPI_Isend(out, run->bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[i]);
        } else {
            MPI_Irecv(in, run->bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[i]);
        }
    }
    MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
    if (!is_sender(run))
        for (int i = 0; i < window; i++)
            check_message(run, run->in + i * run->bytes, seed_of(run, peer, i));
    acknowledge(run);
}

static void small_stream(struct run *run) { stream(run, SMALL_WINDOW); }
static void large_stream(struct run *run) { stream(run, LARGE_WINDOW); }

/* Matching: POSTED receives with different tags are always waiting. Each iteration satisfies a
 * random group of them, which is then posted again. */
static MPI_Request posted[POSTED];
static uint64_t posted_at[GROUPS];

static void post_group(struct run *run, int group)
{
    posted_at[group] = run->iteration++;
    if (!is_sender(run))
        for (int tag = group * GROUP_SIZE; tag < (group + 1) * GROUP_SIZE; tag++)
            MPI_Irecv(run->in + tag * run->bytes, run->bytes, MPI_BYTE, peer_of(run), tag,
                      MPI_COMM_WORLD, &posted[tag]);
}

static void satisfy_group(struct run *run, int group)
{
    int first = group * GROUP_SIZE, peer = peer_of(run);
    if (!is_sender(run))
        MPI_Waitall(GROUP_SIZE, &posted[first], MPI_STATUSES_IGNORE);
    for (int tag = first; tag < first + GROUP_SIZE; tag++) {
        if (is_sender(run)) {
            write_message(run, run->out, seed_of(run, run->rank, tag));
            MPI_Send(run->out, run->bytes, MPI_BYTE, peer, tag, MPI_COMM_WORLD);
        } else {
            check_message(run, run->in + tag * run->bytes, seed_of(run, peer, tag));
        }
    }
}

static unsigned match_seed;

static void post_all(struct run *run)
{
    match_seed = 1;
    for (int group = 0; group < GROUPS; group++)
        post_group(run, group);
}

static void match(struct run *run)
{
    int group = rand_r(&match_seed) % GROUPS;
    satisfy_group(run, group);
    post_group(run, group);
    acknowledge(run);
}

/* Oldest first, which is quick for libraries that search a list. */
static void satisfy_all(struct run *run)
{
    for (int left = GROUPS; left > 0; left--) {
        int oldest = 0;
        for (int group = 1; group < GROUPS; group++)
            if (posted_at[group] < posted_at[oldest])
                oldest = group;
        satisfy_group(run, oldest);
        posted_at[oldest] = UINT64_MAX;
    }
}

const struct benchmark messages[] = {
    {"pingpong", ping_pong, .operations = 2, .buffers = 1},
    {"oneway", one_way, .operations = 2, .buffers = 1},
    {"ssend", synchronous, .operations = 2, .buffers = 1},
    {"bsend", buffered, .operations = 2, .buffers = 1, .prepare = attach_buffer,
     .finish = detach_buffer},
    {"anysource", any_source, .operations = 2, .buffers = 1},
    {"probe", probed, .operations = 2, .buffers = 1},
    {"mprobe", matched, .operations = 2, .buffers = 1},
    {"tested", tested, .operations = 2, .buffers = 1},
    {"flow", flow, .operations = FLOW, .buffers = 1},
    {"exchange", exchange, .operations = 1, .buffers = 1},
    {"halo", halo, .operations = 1, .buffers = 1},
    {"ring", ring, .operations = 1, .buffers = 1},
    {"self", to_self, .operations = 1, .buffers = 1},
    {"persistent", persistent, .operations = 1, .buffers = 1, .prepare = make_persistent,
     .finish = free_persistent},
    {"iprobe", empty_probe, .operations = 1},
    {"test", empty_test, .operations = 1, .prepare = post_unanswered, .finish = cancel_unanswered},
    {"waitany", wait_any, .operations = PENDING, .buffers = PENDING},
    {"waitsome", wait_some, .operations = PENDING, .buffers = PENDING},
    {"serve", serve, .operations = 1, .buffers = 1, .prepare = open_service,
     .finish = close_service},
    {"stream", small_stream, .operations = SMALL_WINDOW, .buffers = SMALL_WINDOW},
    {"bulk", large_stream, .operations = LARGE_WINDOW, .buffers = LARGE_WINDOW},
    {"match", match, .operations = GROUP_SIZE, .buffers = POSTED, .prepare = post_all,
     .finish = satisfy_all},
    {0},
};
