/* A rank that loops on one call of one window serves the origins of another. Two ranks. */
#include "windows.h"

enum call { GET, ATOMIC_READ, SWAP, FLUSH, FLUSH_LOCAL, SYNC, REQUEST, LOCK, UNCHECKED_LOCK, CALLS };

static void make(enum call call, MPI_Win polled)
{
    static const int zero = 0;
    static int seen;
    MPI_Request request;
    if (call == GET) {
        MPI_Get(&seen, 1, MPI_INT, 0, 0, 1, MPI_INT, polled);
    } else if (call == ATOMIC_READ) {
        MPI_Fetch_and_op(NULL, &seen, MPI_INT, 0, 0, MPI_NO_OP, polled);
    } else if (call == SWAP) {
        MPI_Compare_and_swap(&zero, &zero, &seen, MPI_INT, 0, 0, polled);
    } else if (call == FLUSH) {
        MPI_Win_flush(0, polled);
    } else if (call == FLUSH_LOCAL) {
        MPI_Win_flush_local_all(polled);
    } else if (call == SYNC) {
        MPI_Win_sync(polled);
    } else if (call == REQUEST) {
        MPI_Rget(&seen, 1, MPI_INT, 0, 0, 1, MPI_INT, polled, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, call == LOCK ? 0 : MPI_MODE_NOCHECK, polled);
        MPI_Win_unlock(0, polled);
    }
}

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    open_stage();
    int step = 0;
    for (enum kind kind = 0; kind < KINDS; kind++) {
        open_window(kind, WORLD, 1);
        MPI_Win polled = win;
        open_window(CREATE, WORLD, 1);
        MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
        for (enum call call = 0; call < CALLS; call++, step += 2) {
            if (rank == 1) {
                compute_until(step + 1);
                CHECK(add(1, 0, 0) == (int)call);
                ++*stage;
                continue;
            }
            if (call < LOCK)
                MPI_Win_lock_all(MPI_MODE_NOCHECK, polled);
            for (++*stage; *stage < step + 2;)
                make(call, polled);
            if (call < LOCK)
                MPI_Win_unlock_all(polled);
        }
        MPI_Win_unlock_all(win);
        close_window(CREATE);
        MPI_Win_free(&polled);
    }
    return end();
}
