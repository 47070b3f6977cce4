/* The threads of rank 1 share one exclusive lock, and update the same cell with short and with long
 * accumulates, which may take different ways. No update may be lost. */
#include "windows.h"
#include <pthread.h>
#include <stdatomic.h>

enum { ROUNDS = 150, CELLS = 5000 };

static _Atomic int is_done;
static int ones[CELLS];

static void *add_to_all(void *unused)
{
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Accumulate(ones, CELLS, MPI_INT, 0, 0, CELLS, MPI_INT, MPI_SUM, win);
        MPI_Win_flush(0, win);
        usleep(100);
    }
    is_done = 1;
    return NULL;
}

int main(void)
{
    int singles = 0;
    pthread_t thread;
    begin(MPI_THREAD_MULTIPLE);
    for (int cell = 0; cell < CELLS; cell++)
        ones[cell] = 1;
    open_window(CREATE, WORLD, CELLS);
    if (rank == 1) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        pthread_create(&thread, NULL, add_to_all, NULL);
        for (; !is_done; singles++)
            add(1, 0, 0);
        pthread_join(thread, NULL);
        MPI_Win_unlock(0, win);
    }
    MPI_Bcast(&singles, 1, MPI_INT, 1, WORLD);
    CHECK(rank != 0 || (cells[0] == ROUNDS + singles && cells[CELLS - 1] == ROUNDS));
    close_window(CREATE);
    return end();
}
