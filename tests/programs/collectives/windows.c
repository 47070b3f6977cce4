/* Checks one-sided accesses on every kind of window, under every kind of synchronisation. */
#include "check.h"

/* The first ints of a window are counters; data follows. */
enum { TICKETS, GUARDED, WINNER, DATA, MOST = 20000, INTS = DATA + 2 * MOST };
enum kind { CREATE, ALLOCATE, SHARED, DYNAMIC, KINDS };
enum sync { FENCE, POST, LOCK, LOCK_ALL, SYNCS };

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
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, WORLD, &memory, &win);
    } else if (kind == SHARED) {
        MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, WORLD, &memory, &win);
    } else if (kind == CREATE) {
        MPI_Win_create(memory = malloc(bytes), bytes, 1, MPI_INFO_NULL, WORLD, &win);
    } else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
        MPI_Win_attach(win, memory = malloc(bytes), bytes);
        MPI_Get_address(memory, &start);
    }
    memset(memory, 0, bytes);
    MPI_Allgather(&start, 1, MPI_AINT, starts, 1, MPI_AINT, WORLD);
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
static void open_epoch(enum sync sync)
{
    MPI_Barrier(WORLD);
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

static void close_epoch(enum sync sync)
{
    if (sync == FENCE) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    } else if (sync == POST) {
        MPI_Win_complete(win);
        MPI_Win_wait(win);
    } else {
        sync == LOCK ? MPI_Win_unlock(next, win) : MPI_Win_unlock_all(win);
        MPI_Barrier(WORLD);
    }
}

static void move_data(enum sync sync, int count, int stride)
{
    MPI_Datatype type = resized(MPI_INT, stride * sizeof(int));
    int *sent = fresh(count), *got = fresh(count), *before = fresh(count);
    case_number++;
    fill(sent, count, 1, rank, next);
    for (int i = 0; i < count * stride; i++)
        memory[DATA + i] = UNTOUCHED;

    open_epoch(sync);
    MPI_Put(sent, count, MPI_INT, next, at(next, DATA), count, type, win);
    close_epoch(sync);
    CHECK(holds(memory + DATA, count, stride, previous, rank));

    open_epoch(sync);
    MPI_Get(got, count, MPI_INT, next, at(next, DATA), count, type, win);
    close_epoch(sync);
    CHECK(holds(got, count, 1, rank, next));

    open_epoch(sync);
    MPI_Accumulate(sent, count, MPI_INT, next, at(next, DATA), count, type, MPI_SUM, win);
    MPI_Get_accumulate(sent, count, MPI_INT, before, count, MPI_INT, next, at(next, DATA), count,
                       type, MPI_SUM, win);
    close_epoch(sync);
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
    open_epoch(LOCK_ALL);
    MPI_Compare_and_swap(&mine, &zero, &value, MPI_INT, 0, at(0, WINNER), win);
    close_epoch(LOCK_ALL);
    value = value == 0;
    MPI_Allreduce(&value, &winners, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(winners == 1);
    CHECK(rank > 0 || (memory[GUARDED] == ROUNDS * ranks && memory[TICKETS] == ROUNDS * ranks));
}

static void mistakes_are_errors(void)
{
    int value = 0;
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    int code = MPI_Put(&value, 1, MPI_INT, next, at(next, 0), 1, MPI_INT, win);
    CHECK(class_of(code) == MPI_ERR_RMA_SYNC);

    /* Only its owner knows the bounds of a dynamic window, so that error comes late. */
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win);
    int early = MPI_Put(&value, 1, MPI_INT, next, at(next, INTS), 1, MPI_INT, win);
    int late = MPI_Win_unlock(next, win);
    CHECK(class_of(early ? early : late) == MPI_ERR_RMA_RANGE);
}

/* With an argument, the ranks are on several hosts and can have no shared window. */
int main(int argc, char **argv)
{
    const int counts[] = {1, 500, 501, 2047, 2048, MOST};
    (void)argv;
    begin(MPI_THREAD_SINGLE);
    starts = malloc(ranks * sizeof *starts);
    for (enum kind kind = 0; kind < KINDS; kind++) {
        if (kind == SHARED && argc > 1)
            continue;
        snprintf(situation, sizeof situation, "(window kind %d)", kind);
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
    return end();
}
