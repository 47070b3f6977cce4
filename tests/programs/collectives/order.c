/* Checks what collectives promise beyond their data: order, overlap, waking, and equal bits. */
#include "check.h"
#include <unistd.h>

/* Several are pending across the call that sets up shared memory, and end in reverse. */
static void overlapping_calls(void)
{
    enum { PENDING = 24, COUNT = 700 };
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Request requests[PENDING];
    int data[PENDING][COUNT];
    for (int i = 0; i < PENDING; i++) {
        fill(data[i], COUNT, 1, rank, i);
        if (i % 2)
            MPI_Ibcast(data[i], COUNT, MPI_INT, i % ranks, comm, &requests[i]);
        else
            MPI_Iallreduce(MPI_IN_PLACE, data[i], COUNT, MPI_INT, MPI_MAX, comm, &requests[i]);
        if (i == PENDING / 2)
            MPI_Barrier(comm);
    }
    MPI_Comm_free(&comm);
    for (int i = PENDING - 1; i >= 0; i--) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK(holds(data[i], COUNT, 1, i % 2 ? i % ranks : ranks - 1, i));
    }
}

static void persistent_calls_start_in_any_order(void)
{
    int mine, results[2];
    MPI_Request requests[2];
    MPI_Allreduce_init(&mine, &results[0], 1, MPI_INT, MPI_MIN, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Allreduce_init(&mine, &results[1], 1, MPI_INT, MPI_MAX, WORLD, MPI_INFO_NULL, &requests[1]);
    /* Enough for each to set up its own shared memory. */
    for (int round = 0; round < 140; round++) {
        mine = rank + round;
        MPI_Start(&requests[rank % 2]);
        MPI_Start(&requests[1 - rank % 2]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(results[0] == round && results[1] == ranks - 1 + round);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

/* The last rank enters only after all others have told it that they are still held. */
static void barrier_holds_ranks(void)
{
    MPI_Request request;
    int last = ranks - 1, done = 0;
    for (int r = 0; rank == last && r < last; r++)
        MPI_Recv(NULL, 0, MPI_INT, r, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Ibarrier(WORLD, &request);
    if (rank != last) {
        for (int i = 0; i < 200 && !done; i++)
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        CHECK(!done);
        MPI_Send(NULL, 0, MPI_INT, last, 0, WORLD);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Readers fall asleep waiting for a late root, and a root waiting for a late reader. */
static void sleepers_wake(void)
{
    enum { LATE_MICROSECONDS = 60000, COUNT = 300 };
    int data[COUNT];
    for (int late = 0; late < 2; late++) {
        if (rank == late)
            usleep(LATE_MICROSECONDS);
        for (int round = 0; round < 100; round++) {
            int count = round < 50 ? 1 : COUNT;
            fill(data, count, 1, rank, round);
            MPI_Bcast(data, count, MPI_INT, 0, WORLD);
            CHECK(holds(data, count, 1, 0, round));
        }
        MPI_Barrier(WORLD);
    }
}

/* Sums that depend on their order come out the same on all ranks, at all sizes, every time.
 * Prints one, for comparison between transports. */
static void sums_have_the_same_bits(void)
{
    enum { MOST = 70000, DISTINCT = 16 };
    static double input[MOST], sums[MOST];
    double first[DISTINCT], at_root[DISTINCT];
    for (int i = 0; i < MOST; i++)
        input[i] = (rank % 3 - 1.1) * (1 << rank * (i % DISTINCT) % 29) / (3 + rank);

    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Allreduce(input, first, DISTINCT, MPI_DOUBLE, MPI_SUM, comm);
    memcpy(at_root, first, sizeof first);
    MPI_Bcast(at_root, DISTINCT, MPI_DOUBLE, 0, WORLD);
    CHECK(memcmp(first, at_root, sizeof first) == 0);
    const int counts[] = {MOST, 3000, 1, 1, 1, 1, 100, 3000, MOST};
    for (int c = 0; c < LENGTH(counts); c++) {
        MPI_Allreduce(input, sums, counts[c], MPI_DOUBLE, MPI_SUM, comm);
        for (int i = 0; i < counts[c]; i++)
            CHECK(sums[i] == first[i % DISTINCT]);
    }
    MPI_Comm_free(&comm);
    for (int i = 0; rank == 0 && i < DISTINCT; i++)
        printf("%a\n", first[i]);
}

/* Prints the last rank's partial sums, for comparison between transports. */
static void partial_sums_have_the_same_bits(void)
{
    enum { MOST = 3000, SHOWN = 4 };
    double input[ranks * MOST], sums[3][MOST];
    for (int i = 0; i < ranks * MOST; i++)
        input[i] = (rank % 3 - 1.1) * (1 << rank * (i % SHOWN + 3) % 29) / (3 + rank);
    for (int count = SHOWN; count <= MOST; count *= 9) {
        MPI_Scan(input, sums[0], count, MPI_DOUBLE, MPI_SUM, WORLD);
        MPI_Exscan(input, sums[1], count, MPI_DOUBLE, MPI_SUM, WORLD);
        MPI_Reduce_scatter_block(input, sums[2], count, MPI_DOUBLE, MPI_SUM, WORLD);
        MPI_Bcast(sums, 3 * MOST, MPI_DOUBLE, ranks - 1, WORLD);
        for (int i = 0; rank == 0 && ranks > 1 && i < SHOWN; i++)
            printf("%a %a %a\n", sums[0][i], sums[1][i], sums[2][i]);
    }
}

/* The pairs have a gap, which the shared region carries along. Ties go to the lowest rank. */
static void extremes_are_located(void)
{
    enum { MOST = 2500 };
    struct {
        double value;
        int rank;
    } mine[MOST], found[MOST];
    for (int count = 1; count <= MOST; count *= 7) {
        for (int i = 0; i < count; i++) {
            mine[i].value = rank >= i % ranks ? count + i : -1;
            mine[i].rank = rank;
        }
        MPI_Allreduce(mine, found, count, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
        for (int i = 0; i < count; i++)
            CHECK(found[i].value == count + i && found[i].rank == i % ranks);
    }
}

/* The standard forbids this, but other libraries allow it. */
static void blocking_and_nonblocking_calls_may_cross(void)
{
    for (int round = 0; round < 12; round++) {
        int one = 1, sum = 0, early = rank == round % ranks;
        MPI_Request request;
        if (!early)
            MPI_Barrier(WORLD);
        MPI_Iallreduce(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request);
        if (early)
            MPI_Barrier(WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(sum == ranks);
    }
}

static void bad_roots_are_refused(void)
{
    int value = 0;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(class_of(MPI_Bcast(&value, 1, MPI_INT, ranks, WORLD)) == MPI_ERR_ROOT);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Barrier(WORLD);
}

/* A pair that shares memory notices unequal counts, and must stay in step afterwards. */
static void a_wrong_count_spoils_no_later_call(void)
{
    enum { COUNT = 1000 };
    int terms[COUNT], sums[COUNT];
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int root = 0; ranks == 2 && root < ranks; root++) {
        fill(terms, COUNT, 1, rank, root);
        int code = MPI_Reduce(terms, sums, rank == root ? 10 : COUNT, MPI_INT, MPI_SUM, root, WORLD);
        CHECK((code == MPI_SUCCESS) == (rank != root));
        for (int round = 0; round < 3; round++, case_number++) {
            fill(terms, COUNT, 1, rank, 0);
            CHECK(MPI_Allreduce(terms, sums, COUNT, MPI_INT, MPI_SUM, WORLD) == MPI_SUCCESS);
            for (int i = 0; i < COUNT; i++)
                CHECK(sums[i] == datum(0, 0, i) + datum(1, 0, i));
        }
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    overlapping_calls();
    persistent_calls_start_in_any_order();
    blocking_and_nonblocking_calls_may_cross();
    sums_have_the_same_bits();
    partial_sums_have_the_same_bits();
    extremes_are_located();
    barrier_holds_ranks();
    sleepers_wake();
    bad_roots_are_refused();
    a_wrong_count_spoils_no_later_call();
    return end();
}
