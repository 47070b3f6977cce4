/* Ranks that wait for the lock of a shared window sleep, and every release wakes them. */
#include "check.h"
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 100 };

static int rank, size, *counter;
static MPI_Win win;

static void waiting_is_idle(void)
{
    if (rank == 0)
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        sleep(3);
        *counter = 1;
    } else {
        clock_t before = clock();
        MPI_Win_lock(rank == 1 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0, 0, win);
        CHECK(clock() - before < CLOCKS_PER_SEC / 10);
        CHECK(*counter == 1);
    }
    MPI_Win_unlock(0, win);
    MPI_Barrier(MPI_COMM_WORLD);
}

/* The lock is held for varying times, so that releases meet waiters at every stage. */
static void no_release_is_missed(void)
{
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        int seen = *counter;
        usleep(round * 10);
        *counter = seen + 1;
        MPI_Win_unlock(0, win);
        usleep(round);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(*counter == 1 + size * ROUNDS);
}

int main(int argc, char **argv)
{
    MPI_Aint bytes;
    int unit;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Win_allocate_shared(sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &counter, &win);
    MPI_Win_shared_query(win, 0, &bytes, &unit, &counter);
    waiting_is_idle();
    no_release_is_missed();
    MPI_Win_free(&win);
    return finish();
}
