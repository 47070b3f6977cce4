/* Checks one-sided accesses on every kind of window, under every kind of synchronisation. */
#include "check.h"
#include <string.h>

/* The first ints of a window are counters; data follows. */
enum { TICKETS, GUARDED, WINNER, DATA, MOST = 20000, INTS = DATA + 2 * MOST };
enum kind { CREATE, ALLOCATE, SHARED, DYNAMIC, KINDS };
enum sync { FENCE, POST, LOCK, LOCK_ALL, SYNCS };

static const MPI_Comm world = MPI_COMM_WORLD;
static int rank, size, next, previous;
static MPI_Win win;
static int *memory;
/* Where each rank's memory starts, as a displacement in bytes. */
static MPI_Aint *starts;

static MPI_Aint at(int owner, int index)
{
    return starts[owner] + index * sizeof(int);
}

static void open_window(enum kind kind)
{
    MPI_Aint bytes = INTS * sizeof(int), start = 0;
    if (kind == ALLOCATE) {
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, world, &memory, &win);
    } else if (kind == SHARED) {
        MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, world, &memory, &win);
    } else if (kind == CREATE) {
        MPI_Win_create(memory = malloc(bytes), bytes, 1, MPI_INFO_NULL, world, &win);
    } else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, world, &win);
        MPI_Win_attach(win, memory = malloc(bytes), bytes);
        MPI_Get_address(memory, &start);
    }
    memset(memory, 0, bytes);
    MPI_Allgather(&start, 1, MPI_AINT, starts, 1, MPI_AINT, world);
}

static MPI_Group only(int member)
{
    MPI_Group all, one;
    MPI_Win_get_group(win, &all);
    MPI_Group_incl(all, 1, &member, &one);
    MPI_Group_free(&all);
    return one;
}

/* Opens an epoch in which each rank may access the next. */
static void begin(enum sync sync)
{
    MPI_Barrier(world);
    if (sync == FENCE) {
        MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    } else if (sync == POST) {
        MPI_Group origins = only(previous), targets = only(next);
        MPI_Win_post(origins, 0, win);
        MPI_Win_start(targets, 0, win);
        MPI_Group_free(&origins);
        MPI_Group_free(&targets);
    } else if (sync == LOCK) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
    } else {
        MPI_Win_lock_all(0, win);
    }
}

static void end(enum sync sync)
{
    if (sync == FENCE) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    } else if (sync == POST) {
        MPI_Win_complete(win);
        MPI_Win_wait(win);
    } else {
        sync == LOCK ? MPI_Win_unlock(next, win) : MPI_Win_unlock_all(win);
        MPI_Barrier(world);
    }
}

static void move_data(enum sync sync, int count, int stride)
{
    MPI_Datatype type = strided_int(stride);
    int *sent = fresh(count), *got = fresh(count), *before = fresh(count);
    case_number++;
    fill(sent, count, 1, rank, next);
    for (int i = 0; i < count * stride; i++)
        memory[DATA + i] = UNTOUCHED;

    begin(sync);
    MPI_Put(sent, count, MPI_INT, next, at(next, DATA), count, type, win);
    end(sync);
    CHECK(holds(memory + DATA, count, stride, previous, rank));

    begin(sync);
    MPI_Get(got, count, MPI_INT, next, at(next, DATA), count, type, win);
    end(sync);
    CHECK(holds(got, count, 1, rank, next));

    begin(sync);
    MPI_Accumulate(sent, count, MPI_INT, next, at(next, DATA), count, type, MPI_SUM, win);
    MPI_Get_accumulate(sent, count, MPI_INT, before, count, MPI_INT, next, at(next, DATA), count,
                       type, MPI_SUM, win);
    end(sync);
    for (int i = 0; i < count; i++)
        CHECK(before[i] == 2 * sent[i] && memory[DATA + i * stride] == 3 * datum(previous, rank, i));
    release(sent, count);
    release(got, count);
    release(before, count);
    MPI_Type_free(&type);
}

/* All ranks fight over rank 0's counters. */
static void contend(void)
{
    enum { ROUNDS = 20 };
    int one = 1, zero = 0, mine = rank + 1, value, winners;
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request request;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Rget(&value, 1, MPI_INT, 0, at(0, GUARDED), 1, MPI_INT, win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        value++;
        MPI_Put(&value, 1, MPI_INT, 0, at(0, GUARDED), 1, MPI_INT, win);
        MPI_Win_unlock(0, win);

        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
        MPI_Fetch_and_op(&one, &value, MPI_INT, 0, at(0, TICKETS), MPI_SUM, win);
        MPI_Win_flush(0, win);
        CHECK(value >= round);
        MPI_Win_unlock(0, win);
    }
    begin(LOCK_ALL);
    MPI_Compare_and_swap(&mine, &zero, &value, MPI_INT, 0, at(0, WINNER), win);
    end(LOCK_ALL);
    value = value == 0;
    MPI_Allreduce(&value, &winners, 1, MPI_INT, MPI_SUM, world);
    CHECK(winners == 1);
    CHECK(rank > 0 || (memory[GUARDED] == ROUNDS * size && memory[TICKETS] == ROUNDS * size));
}

static void mistakes_are_errors(void)
{
    int value = 0, class;
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Error_class(MPI_Put(&value, 1, MPI_INT, next, at(next, 0), 1, MPI_INT, win), &class);
    CHECK(class == MPI_ERR_RMA_SYNC);

    /* Only its owner knows the bounds of a dynamic window, so that error comes late. */
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win);
    int early = MPI_Put(&value, 1, MPI_INT, next, at(next, INTS), 1, MPI_INT, win);
    int late = MPI_Win_unlock(next, win);
    MPI_Error_class(early ? early : late, &class);
    CHECK(class == MPI_ERR_RMA_RANGE);
}

int main(int argc, char **argv)
{
    const int counts[] = {1, 500, 501, 2047, 2048, MOST};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &size);
    next = (rank + 1) % size;
    previous = (rank + size - 1) % size;
    starts = malloc(size * sizeof *starts);
    for (enum kind kind = 0; kind < KINDS; kind++) {
        snprintf(situation, sizeof situation, "rank %d of %d, window kind %d", rank, size, kind);
        open_window(kind);
        for (enum sync sync = 0; sync < SYNCS; sync++)
            for (int c = 0; c < LENGTH(counts); c++)
                for (int stride = 1; stride <= 2; stride++)
                    move_data(sync, counts[c], stride);
        contend();
        mistakes_are_errors();
        MPI_Win_free(&win);
        if (kind == CREATE || kind == DYNAMIC)
            free(memory);
    }
    return finish();
}
