/* Each thread of each rank counts on its own target, and flushes all the others' accesses too. */
#include "windows.h"
#include <pthread.h>

enum { ROUNDS = 8, RUN = 30, MOST_RANKS = 8 };
enum { GUARDED, ATOMIC, CELLS };

static void *count_on(void *argument)
{
    int target = (intptr_t)argument, one = 1, value;
    MPI_Request request;
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
        MPI_Rget(&value, 1, MPI_INT, target, GUARDED, 1, MPI_INT, win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        value++;
        MPI_Put(&value, 1, MPI_INT, target, GUARDED, 1, MPI_INT, win);
        MPI_Win_flush_all(win);
        MPI_Win_unlock(target, win);

        MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win);
        for (int i = 0; i < RUN; i++)
            MPI_Accumulate(&one, 1, MPI_INT, target, ATOMIC, 1, MPI_INT, MPI_SUM, win);
        MPI_Win_unlock(target, win);
    }
    return NULL;
}

int main(void)
{
    pthread_t threads[MOST_RANKS];
    begin(MPI_THREAD_MULTIPLE);
    CHECK(ranks <= MOST_RANKS);
    for (enum kind kind = 0; kind < KINDS; kind++) {
        open_window(kind, WORLD, CELLS);
        for (intptr_t target = 0; target < ranks; target++)
            pthread_create(&threads[target], NULL, count_on, (void *)target);
        for (int target = 0; target < ranks; target++)
            pthread_join(threads[target], NULL);
        MPI_Barrier(WORLD);
        CHECK(cells[GUARDED] == ranks * ROUNDS && cells[ATOMIC] == ranks * ROUNDS * RUN);
        close_window(kind);
    }
    return end();
}
