/* One of each kind of communication, for jobs of many ranks or many hosts. */
#include "../check.h"

static void neighbours(void)
{
    for (int distance = 1; distance < ranks; distance *= 4) {
        int from = (rank + ranks - distance) % ranks, got = -1;
        MPI_Sendrecv(&rank, 1, MPI_INT, (rank + distance) % ranks, 0, &got, 1, MPI_INT, from, 0,
                     WORLD, MPI_STATUS_IGNORE);
        CHECK(got == from);
    }
}

static void collectives(void)
{
    int sum, *out = malloc(ranks * sizeof *out), *in = malloc(ranks * sizeof *in);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(sum == ranks * (ranks - 1) / 2);

    MPI_Allgather(&next, 1, MPI_INT, in, 1, MPI_INT, WORLD);
    for (int peer = 0; peer < ranks; peer++) {
        CHECK(in[peer] == (peer + 1) % ranks);
        out[peer] = rank * ranks + peer;
    }
    MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, WORLD);
    for (int peer = 0; peer < ranks; peer++)
        CHECK(in[peer] == peer * ranks + rank);
    free(out);
    free(in);
}

/* Every third rank, in descending order. */
static void split(void)
{
    MPI_Comm third;
    int place, size, sum, expected = 0;
    MPI_Comm_split(WORLD, rank % 3, -rank, &third);
    MPI_Comm_rank(third, &place);
    MPI_Comm_size(third, &size);
    CHECK(size == (ranks - rank % 3 + 2) / 3 && place == size - 1 - rank / 3);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, third);
    for (int member = rank % 3; member < ranks; member += 3)
        expected += member;
    CHECK(sum == expected);
    MPI_Comm_free(&third);
}

static void window(void)
{
    MPI_Win win;
    int *cells, one = 1, got = -1, opposite = (rank + ranks / 2) % ranks;
    MPI_Win_allocate(2 * sizeof *cells, sizeof *cells, MPI_INFO_NULL, WORLD, &cells, &win);
    cells[0] = cells[1] = 0;
    MPI_Win_fence(0, win);
    MPI_Put(&rank, 1, MPI_INT, next, 0, 1, MPI_INT, win);
    MPI_Accumulate(&one, 1, MPI_INT, 0, 1, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK(cells[0] == previous && cells[1] == (rank == 0 ? ranks : 0));

    MPI_Win_lock(MPI_LOCK_SHARED, opposite, 0, win);
    MPI_Get(&got, 1, MPI_INT, opposite, 0, 1, MPI_INT, win);
    MPI_Win_unlock(opposite, win);
    CHECK(got == (opposite + ranks - 1) % ranks);
    MPI_Win_free(&win);
}

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    neighbours();
    collectives();
    split();
    window();
    return end();
}
