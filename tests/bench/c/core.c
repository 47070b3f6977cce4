/* Point-to-point cases, between each even rank and the next, and blocking collectives. */
#include "bench.h"

#include <stdlib.h>

enum { SMALL_WINDOW = 64, LARGE_WINDOW = 16, STRIDE = 2 };
enum { POSTED = 8192, GROUP_SIZE = 64, GROUPS = POSTED / GROUP_SIZE, ACK_TAG = POSTED };

static int peer_of(const struct run *run) { return run->rank ^ 1; }
static bool is_sender(const struct run *run) { return run->rank % 2 == 0; }

static inline void round_trip(struct run *run, int count, MPI_Datatype type, size_t stride)
{
    int peer = peer_of(run);
    for (int turn = 0; turn < 2; turn++) {
        if (run->rank % 2 == turn) {
            write_strided(run, run->out, stride, seed_of(run, run->rank, 0));
            MPI_Send(run->out, count, type, peer, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(run->in, count, type, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            check_strided(run, run->in, stride, seed_of(run, peer, 0));
        }
    }
}

/* The classic ping-pong: only the ends of each message are touched. */
static void ping_pong(struct run *run) { round_trip(run, run->bytes, MPI_BYTE, 1); }

/* As in an application, the sender writes every word and the receiver reads every word. */
static void one_way(struct run *run)
{
    run->thorough = true;
    ping_pong(run);
}

static MPI_Datatype column;

static void make_column(struct run *run)
{
    MPI_Type_vector(run->bytes / 8, 1, STRIDE, MPI_UINT64_T, &column);
    MPI_Type_commit(&column);
}

static void strided(struct run *run) { round_trip(run, 1, column, STRIDE); }

static void free_column(struct run *run)
{
    (void)run;
    MPI_Type_free(&column);
}

static void acknowledge(const struct run *run)
{
    if (is_sender(run))
        MPI_Recv(NULL, 0, MPI_BYTE, peer_of(run), ACK_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else
        MPI_Send(NULL, 0, MPI_BYTE, peer_of(run), ACK_TAG, MPI_COMM_WORLD);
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

static void barrier(struct run *run)
{
    (void)run;
    MPI_Barrier(MPI_COMM_WORLD);
}

static void allreduce(struct run *run)
{
    write_terms(run);
    MPI_Allreduce(run->out, run->in, run->bytes / 8, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    check_sums(run);
}

/* The root rotates, so that it cannot run ahead of the others. */
static void broadcast(struct run *run)
{
    int root = run->iteration % run->ranks;
    char *buffer = run->rank == root ? run->out : run->in;
    if (run->rank == root)
        write_message(run, buffer, seed_of(run, root, 0));
    MPI_Bcast(buffer, run->bytes, MPI_BYTE, root, MPI_COMM_WORLD);
    check_message(run, buffer, seed_of(run, root, 0));
}

static void all_to_all(struct run *run)
{
    for (int peer = 0; peer < run->ranks; peer++)
        write_message(run, run->out + peer * run->bytes, seed_of(run, run->rank, peer));
    MPI_Alltoall(run->out, run->bytes, MPI_BYTE, run->in, run->bytes, MPI_BYTE, MPI_COMM_WORLD);
    for (int peer = 0; peer < run->ranks; peer++)
        check_message(run, run->in + peer * run->bytes, seed_of(run, peer, run->rank));
}

const struct benchmark benchmarks[] = {
    {"pingpong", ping_pong, .operations = 2, .buffers = 1},
    {"oneway", one_way, .operations = 2, .buffers = 1},
    {"strided", strided, .operations = 2, .buffers = STRIDE, .prepare = make_column,
     .finish = free_column},
    {"stream", small_stream, .operations = SMALL_WINDOW, .buffers = SMALL_WINDOW},
    {"bulk", large_stream, .operations = LARGE_WINDOW, .buffers = LARGE_WINDOW},
    {"match", match, .operations = GROUP_SIZE, .buffers = POSTED, .prepare = post_all,
     .finish = satisfy_all},
    {"barrier", barrier, .operations = 1},
    {"allreduce", allreduce, .operations = 1, .buffers = 1},
    {"bcast", broadcast, .operations = 1, .buffers = 1},
    {"alltoall", all_to_all, .operations = 1, .buffers = 1, .buffers_per_rank = true},
    {0},
};
