/* Ranks that wait for the lock of a shared window sleep, and every release wakes them. */
#include "check.h"
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 100 };

static int *counter;
static MPI_Win win;

static void waiting_is_idle(void)
{
    if (rank == 0)
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    MPI_Barrier(WORLD);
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
    MPI_Barrier(WORLD);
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
    MPI_Barrier(WORLD);
    CHECK(*counter == 1 + ranks * ROUNDS);
}

int main(void)
{
    MPI_Aint bytes;
    int unit;
    begin(MPI_THREAD_SINGLE);
    MPI_Win_allocate_shared(sizeof(int), 1, MPI_INFO_NULL, WORLD, &counter, &win);
    MPI_Win_shared_query(win, 0, &bytes, &unit, &counter);
    waiting_is_idle();
    no_release_is_missed();
    MPI_Win_free(&win);
    return end();
}
