/* One-sided access. The variant is the kind of window: create, dynamic, shared, or by default allocate. */
#include "bench.h"

#include <stdlib.h>
#include <string.h>

enum { BATCH = 32 };

static MPI_Win window;
static MPI_Group peer_group;
static char *exposed, *allocated;
/* Where the peer's memory starts. */
static MPI_Aint base;

static void make_window(const struct run *run, size_t bytes)
{
    base = 0;
    allocated = NULL;
    if (strcmp(run->variant, "") == 0) {
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &window);
    } else if (strcmp(run->variant, "shared") == 0) {
        MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &window);
    } else if (strcmp(run->variant, "create") == 0) {
        exposed = allocated = malloc(bytes);
        MPI_Win_create(exposed, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    } else if (strcmp(run->variant, "dynamic") == 0) {
        MPI_Aint own;
        exposed = allocated = malloc(bytes);
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
        MPI_Win_attach(window, exposed, bytes);
        MPI_Get_address(exposed, &own);
        MPI_Sendrecv(&own, 1, MPI_AINT, peer_of(run), 0, &base, 1, MPI_AINT, peer_of(run), 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        fail("no such kind of window");
    }
}

static void close_window(struct run *run)
{
    if (strcmp(run->variant, "dynamic") == 0) {
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Win_detach(window, exposed);
    }
    MPI_Win_free(&window);
    free(allocated);
}

static void open_and_close(struct run *run)
{
    make_window(run, run->bytes);
    close_window(run);
}

static void put_at(const struct run *run, const void *data, size_t offset)
{
    MPI_Put(data, run->bytes, MPI_BYTE, peer_of(run), base + offset, run->bytes, MPI_BYTE, window);
}

static void get_at(const struct run *run, size_t offset)
{
    MPI_Get(run->in, run->bytes, MPI_BYTE, peer_of(run), base + offset, run->bytes, MPI_BYTE,
            window);
}

/* Active targets. The window has two halves, used in turn, so that one fence an iteration is enough. */
static void open_fenced(struct run *run)
{
    make_window(run, 2 * run->bytes);
    run->thorough = true;
    write_message(run, exposed, seed_of(run, run->rank, 0));
    MPI_Win_fence(0, window);
}

static size_t half(const struct run *run) { return run->iteration % 2 * run->bytes; }

static void put(struct run *run)
{
    write_message(run, run->out, seed_of(run, run->rank, 0));
    put_at(run, run->out, half(run));
    MPI_Win_fence(0, window);
    check_message(run, exposed + half(run), seed_of(run, peer_of(run), 0));
}

static void get(struct run *run)
{
    struct run next = *run;
    next.iteration++;
    write_message(&next, exposed + half(&next), seed_of(&next, run->rank, 0));
    get_at(run, half(run));
    MPI_Win_fence(0, window);
    /* What was read was written an iteration ago: whole, only before the first. */
    struct run written = *run;
    written.thorough = run->iteration == 0;
    check_message(&written, run->in, seed_of(run, peer_of(run), 0));
}

static void open_paired(struct run *run)
{
    MPI_Group world;
    make_window(run, run->bytes);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, (int[]){peer_of(run)}, &peer_group);
    MPI_Group_free(&world);
}

static void post_and_start(struct run *run)
{
    write_message(run, run->out, seed_of(run, run->rank, 0));
    MPI_Win_post(peer_group, 0, window);
    MPI_Win_start(peer_group, 0, window);
    put_at(run, run->out, 0);
    MPI_Win_complete(window);
    MPI_Win_wait(window);
    check_message(run, exposed, seed_of(run, peer_of(run), 0));
}

static void close_paired(struct run *run)
{
    MPI_Group_free(&peer_group);
    close_window(run);
}

/* Passive targets. Both ranks of a pair are origins, and read back what they did when thorough. */
static void open_zeroed(struct run *run)
{
    make_window(run, BATCH * run->bytes);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, run->rank, 0, window);
    memset(exposed, 0, BATCH * run->bytes);
    MPI_Win_unlock(run->rank, window);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void open_locked(struct run *run)
{
    open_zeroed(run);
    MPI_Win_lock_all(0, window);
}

static void close_locked(struct run *run)
{
    MPI_Win_unlock_all(window);
    close_window(run);
}

static void flush(const struct run *run) { MPI_Win_flush(peer_of(run), window); }

static void read_back(const struct run *run, size_t offset, uint64_t seed)
{
    get_at(run, offset);
    flush(run);
    check_message(run, run->in, seed);
}

static inline void put_several(struct run *run, int count)
{
    for (int i = 0; i < count; i++) {
        write_message(run, run->out + i * run->bytes, seed_of(run, run->rank, i));
        put_at(run, run->out + i * run->bytes, i * run->bytes);
    }
    flush(run);
    for (int i = 0; i < count && run->thorough; i++)
        read_back(run, i * run->bytes, seed_of(run, run->rank, i));
}

static void put_and_flush(struct run *run) { put_several(run, 1); }
static void put_batch(struct run *run) { put_several(run, BATCH); }

static uint64_t stored;

static void get_and_flush(struct run *run)
{
    if (run->thorough) {
        stored = seed_of(run, run->rank, 0);
        put_and_flush(run);
    }
    ((uint64_t *)run->in)[0] = 0;
    read_back(run, 0, stored);
}

static void put_under_lock(struct run *run)
{
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer_of(run), 0, window);
    if (run->thorough) {
        put_and_flush(run);
    } else {
        write_message(run, run->out, seed_of(run, run->rank, 0));
        put_at(run, run->out, 0);
    }
    MPI_Win_unlock(peer_of(run), window);
}

static void accumulate(struct run *run)
{
    int words = run->bytes / 8;
    for (int i = 0; i < words && run->iteration == 0; i++)
        ((double *)run->out)[i] = i;
    MPI_Accumulate(run->out, words, MPI_DOUBLE, peer_of(run), base, words, MPI_DOUBLE, MPI_SUM,
                   window);
    flush(run);
    if (!run->thorough)
        return;
    get_at(run, 0);
    flush(run);
    for (int i = 0; i < words; i++)
        if (((double *)run->in)[i] != (double)i * (run->iteration + 1))
            fail("wrong sum in a window");
}

static void fetch_and_add(struct run *run)
{
    uint64_t one = 1, old;
    MPI_Fetch_and_op(&one, &old, MPI_UINT64_T, peer_of(run), base, MPI_SUM, window);
    flush(run);
    if (old != run->iteration)
        fail("wrong count in a window");
}

static void compare_and_swap(struct run *run)
{
    uint64_t next = run->iteration + 1, old;
    MPI_Compare_and_swap(&next, &run->iteration, &old, MPI_UINT64_T, peer_of(run), base, window);
    flush(run);
    if (old != run->iteration)
        fail("wrong count in a window");
}

#define ONE .operations = 1, .buffers = 1
#define LOCKED .prepare = open_locked, .finish = close_locked

const struct benchmark windows[] = {
    {"put", put, ONE, .prepare = open_fenced, .finish = close_window},
    {"get", get, ONE, .prepare = open_fenced, .finish = close_window},
    {"pscw", post_and_start, ONE, .prepare = open_paired, .finish = close_paired},
    {"lock", put_under_lock, ONE, .prepare = open_zeroed, .finish = close_window},
    {"putflush", put_and_flush, ONE, LOCKED},
    {"puts", put_batch, .operations = BATCH, .buffers = BATCH, LOCKED},
    {"getflush", get_and_flush, ONE, LOCKED},
    {"accumulate", accumulate, ONE, LOCKED},
    {"fetch", fetch_and_add, ONE, LOCKED},
    {"swap", compare_and_swap, ONE, LOCKED},
    {"window", open_and_close, ONE},
    {0},
};
