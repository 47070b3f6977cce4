/* multitude COUNT: so many operations are pending at once. The test counts instructions. */
#include "check.h"

static int count, *values;
static MPI_Request *requests;

static void reductions(void)
{
    for (int at = 0; at < count; at++)
        MPI_Iallreduce(MPI_IN_PLACE, &values[at], 1, MPI_INT, MPI_MAX, WORLD, &requests[at]);
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
}

static void exchanges(void)
{
    for (int at = 0; at < count; at++)
        MPI_Isendrecv_replace(&values[at], 1, MPI_INT, next, at, previous, at, WORLD, &requests[at]);
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
}

/* The newest first, which a search from the oldest finds last. */
static void cancellations(void)
{
    for (int at = 0; at < count; at++)
        MPI_Issend(&values[at], 1, MPI_INT, rank, at, WORLD, &requests[at]);
    for (int at = count - 1, was_cancelled; at >= 0; at--) {
        MPI_Status status;
        MPI_Cancel(&requests[at]);
        MPI_Wait(&requests[at], &status);
        MPI_Test_cancelled(&status, &was_cancelled);
        CHECK(was_cancelled);
    }
}

static void some_at_a_time(void)
{
    int *indices = malloc(count * sizeof *indices);
    for (int at = 0; at < count; at++)
        MPI_Irecv(NULL, 0, MPI_BYTE, rank, 0, WORLD, &requests[at]), MPI_Request_free(&requests[at]);
    for (int at = 0; at < count; at++)
        MPI_Issend(NULL, 0, MPI_BYTE, rank, 0, WORLD, &requests[at]);
    for (int left = count, completed; left > 0; left -= completed)
        MPI_Waitsome(count, requests, &completed, indices, MPI_STATUSES_IGNORE);
    free(indices);
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SINGLE);
    CHECK(argc == 2);
    count = atoi(argv[1]);
    values = malloc(count * sizeof *values);
    requests = malloc(count * sizeof *requests);
    for (int at = 0; at < count; at++)
        values[at] = at + rank;
    run(reductions);
    run(exchanges);
    run(cancellations);
    run(some_at_a_time);
    for (int at = 0; at < count; at++)
        CHECK(values[at] == at + ranks - 1);
    return end();
}
