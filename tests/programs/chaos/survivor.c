/* Random traffic among whichever ranks still live. Usage: survivor SEED ROUNDS.
 *
 * Any call may fail, but one that succeeds must have the right data. After each attempt at a round the
 * ranks agree on whether it worked, and shrink if not. Each rank prints its first number at
 * the end. */
#include "model.h"

#include <unistd.h>

#define TRY(call) do if (!has_worked(call)) return 0; while (0)

enum { POWER = 18, SIZE = 2 << POWER };

static MPI_Comm comm;
static unsigned char got[MAX_RANKS * SIZE];

static int has_worked(int code)
{
    int class = class_of(code);
    snprintf(situation, sizeof situation, "%.199s", code ? message_of(code) : "");
    CHECK(!class || class == MPIX_ERR_PROC_FAILED || class == MPIX_ERR_REVOKED);
    return !class;
}

static int exchange(void)
{
    const unsigned char *content = plan_content();
    int size = plan_size(POWER), source = plan(2) ? MPI_ANY_SOURCE : previous, tag = plan(30000);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    TRY(MPI_Irecv(got, size, MPI_BYTE, source, tag, comm, &requests[0]));
    TRY((plan(2) ? MPI_Isend : MPI_Issend)(content + rank, size, MPI_BYTE, next, tag, comm, &requests[1]));
    dawdle();
    if (MPI_Waitall(2, requests, statuses) != MPI_SUCCESS) {
        MPIX_Comm_revoke(comm);
        for (int i = 0; i < 2; i++)
            has_worked(MPI_Wait(&requests[i], MPI_STATUS_IGNORE));
        return 0;
    }
    SAME(got, content + previous, size);
    return 1;
}

static int broadcast(void)
{
    const void *content = plan_content();
    int size = plan_size(POWER), root = plan(ranks);
    MPI_Request request;
    rank == root ? memcpy(got, content, size) : memset(got, 0, size);
    TRY(plan(2) ? MPI_Bcast(got, size, MPI_BYTE, root, comm)
                : MPI_Ibcast(got, size, MPI_BYTE, root, comm, &request) ?: MPI_Wait(&request, MPI_STATUS_IGNORE));
    SAME(got, content, size);
    return 1;
}

static int reduce(void)
{
    const uint64_t *content = plan_content();
    uint64_t *sums = (uint64_t *)got;
    int count = plan_size(POWER - 2) / 8, is_scan = plan(3) == 0;
    TRY((is_scan ? MPI_Scan : MPI_Allreduce)(content + rank, sums, count, MPI_UINT64_T, MPI_SUM, comm));
    for (int i = 0; i < count; i++) {
        for (int term = 0; term < (is_scan ? rank + 1 : ranks); term++)
            sums[i] -= content[i + term];
        CHECK(sums[i] == 0);
    }
    return 1;
}

static int all_to_all(void)
{
    const unsigned char *content = plan_content();
    int size = plan_size(POWER - 3), is_gather = plan(2);
    TRY((is_gather ? MPI_Allgather : MPI_Alltoall)(content + rank, size, MPI_BYTE, got, size, MPI_BYTE, comm));
    for (int from = 0; from < ranks; from++)
        SAME(got + from * size, content + from + !is_gather * rank * size, size);
    return 1;
}

static int put_and_get(MPI_Win window)
{
    const unsigned char *content = plan_content();
    int size = plan_size(POWER), is_fenced = plan(2);
    TRY(is_fenced ? MPI_Win_fence(0, window) : MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, window));
    int worked = has_worked(MPI_Put(content + rank, size, MPI_BYTE, next, 0, size, MPI_BYTE, window)) &&
                 has_worked(is_fenced ? MPI_Win_fence(0, window) : MPI_Win_flush(next, window)) &&
                 has_worked(MPI_Get(got, size, MPI_BYTE, next, 0, size, MPI_BYTE, window));
    dawdle();
    TRY(is_fenced ? MPI_Win_fence(MPI_MODE_NOSUCCEED, window) : MPI_Win_unlock(next, window));
    if (worked)
        SAME(got, content + rank, size);
    return worked;
}

static int use_window(void)
{
    static unsigned char exposed[SIZE];
    void *base;
    MPI_Win window;
    TRY(plan(2) ? MPI_Win_create(exposed, SIZE, 1, MPI_INFO_NULL, comm, &window)
                : MPI_Win_allocate(SIZE, 1, MPI_INFO_NULL, comm, &base, &window));
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    int worked = put_and_get(window);
    return has_worked(MPI_Win_free(&window)) && worked;
}

static int use_file(void)
{
    const unsigned char *content = plan_content();
    int size = plan_size(POWER - 4);
    char name[32];
    MPI_File file;
    /* A rank that has given up must not write into a later attempt's file. */
    snprintf(name, sizeof name, "data-%d", plan(1 << 30));
    TRY(MPI_File_open(comm, name, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    int worked = has_worked(MPI_File_write_at_all(file, rank * size, content + rank, size, MPI_BYTE, MPI_STATUS_IGNORE)) &&
                 has_worked(MPI_File_sync(file)) &&
                 has_worked(MPI_File_read_at_all(file, next * size, got, size, MPI_BYTE, MPI_STATUS_IGNORE));
    if (worked)
        SAME(got, content + next, size);
    return has_worked(MPI_File_close(&file)) && worked;
}

static int attempt(MPI_Comm *successor)
{
    static int (*const STEPS[])(void) = {exchange, exchange, broadcast, reduce, all_to_all, use_window, use_file};
    for (int step = 0; step < 4; step++) {
        dawdle();
        if (!STEPS[plan(LENGTH(STEPS))]())
            return 0;
    }
    if (plan(4) == 0)
        TRY(plan(2) ? MPI_Comm_dup(comm, successor) : MPI_Comm_split(comm, 0, -rank, successor));
    return 1;
}

int main(int argc, char **argv)
{
    uint64_t seed = strtoull(argv[1], NULL, 10);
    begin(seed % 3 ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE);
    int first_rank = rank, rounds = atoi(argv[2]);
    model_begin(seed);
    setvbuf(stdout, NULL, _IOLBF, 0);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(MPIX_Comm_shrink(WORLD, &comm) == MPI_SUCCESS);
    for (int round = 0, attempts = 0; round < rounds; attempts++) {
        MPI_Comm successor = MPI_COMM_NULL;
        form_ring(comm);
        shared_stream = seed << 20 | attempts;
        printf("round %d\n", round);
        int worked = attempt(&successor);
        if (!worked)
            MPIX_Comm_revoke(comm);
        if (has_worked(MPIX_Comm_agree(comm, &worked)) && worked) {
            round++;
        } else {
            if (successor != MPI_COMM_NULL)
                MPI_Comm_free(&successor);
            CHECK(MPIX_Comm_shrink(comm, &successor) == MPI_SUCCESS);
        }
        if (successor != MPI_COMM_NULL) {
            CHECK(MPI_Comm_free(&comm) == MPI_SUCCESS);
            comm = successor;
        }
    }
    model_end();
    CHECK(MPI_Finalize() == MPI_SUCCESS);
    printf("rank %d has survived\n", first_rank);
    return 0;
}
