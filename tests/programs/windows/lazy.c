/* MPI_Win_lock_all locks a rank of another host only at the first access. Neighbouring ranks must be
 * on different hosts. With an argument, mpi_lazy_locks is off. */
#include "windows.h"
#include "../packets.h"

enum { EPOCHS = 100, LONG = 50000 };

/* Those of the barriers, and of the launcher, are far fewer than the epochs. */
static long packets_per_epoch(int epochs, int is_accessing)
{
    MPI_Barrier(WORLD);
    long before = packets_sent();
    for (int epoch = 0; epoch < epochs; epoch++) {
        MPI_Win_lock_all(0, win);
        if (is_accessing && rank == 0)
            MPI_Put(&epoch, 1, MPI_INT, 1, 0, 1, MPI_INT, win);
        else
            MPI_Win_flush(next, win), MPI_Win_flush_all(win);
        MPI_Win_unlock_all(win);
    }
    MPI_Barrier(WORLD);
    return (packets_sent() - before) / epochs;
}

/* Rank 0 issues its accesses while rank 1 holds its own lock. They wait, and keep their order. */
static void accesses_wait_for_the_lock(void)
{
    static int twos[LONG];
    int three = 3, before = 0;
    for (int i = 0; i < LONG; i++)
        twos[i] = 2;
    if (rank == 1)
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        MPI_Win_lock_all(0, win);
        MPI_Accumulate(&three, 1, MPI_INT, 1, 0, 1, MPI_INT, MPI_PROD, win);
        MPI_Win_flush_local(1, win);
        MPI_Accumulate(twos, LONG, MPI_INT, 1, 0, LONG, MPI_INT, MPI_SUM, win);
        MPI_Put(twos, LONG, MPI_INT, 1, LONG, LONG, MPI_INT, win);
        MPI_Fetch_and_op(&three, &before, MPI_INT, 1, 0, MPI_PROD, win);
        MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
        MPI_Win_unlock_all(win);
        CHECK(before == 5 * 3 + 2);
    } else if (rank == 1) {
        cells[0] = 1;
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        for (int look = 0; look < 50; look++, usleep(1000))
            MPI_Win_sync(win);
        CHECK(cells[0] == 1 && cells[1] == 0 && cells[LONG] == 0);
        cells[0] = 5;
        MPI_Win_unlock(1, win);
    }
    MPI_Barrier(WORLD);
    CHECK(rank != 1 || (cells[0] == 17 * 3 && cells[LONG - 1] == 2 && cells[2 * LONG - 1] == 2));
}

/* The target keeps what comes before the grant, so the origin must not send without end. */
static void a_flood_waits_for_the_lock(void)
{
    enum { PUTS = 50000, PAGE_CELLS = 400 };
    static int page[PAGE_CELLS];
    long before = peak_kib();
    if (rank == 1)
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        MPI_Win_lock_all(0, win);
        for (int i = 0; i < PUTS; i++)
            MPI_Put(page, PAGE_CELLS, MPI_INT, 1, 0, PAGE_CELLS, MPI_INT, win);
        MPI_Win_unlock_all(win);
    } else if (rank == 1) {
        for (double start = MPI_Wtime(); MPI_Wtime() < start + 1;)
            MPI_Win_sync(win);
        CHECK(peak_kib() - before < 20 << 10);
        MPI_Win_unlock(1, win);
    }
}

/* Rank 0 makes no access, but may load from the segments that it can address. */
static void addressable_memory_is_locked_at_once(int owner)
{
    MPI_Aint bytes;
    int unit, one = 1;
    volatile int *base;
    MPI_Win_shared_query(win, owner, &bytes, &unit, &base);
    if (rank == 0)
        MPI_Win_lock_all(0, win);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        for (int look = 0; look < 50; look++, usleep(1000))
            MPI_Win_sync(win);
        CHECK(base[1] == 0);
        MPI_Win_unlock_all(win);
    } else if (rank == 1) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, owner, 0, win);
        MPI_Put(&one, 1, MPI_INT, owner, 1, 1, MPI_INT, win);
        MPI_Win_unlock(owner, win);
    }
    MPI_Barrier(WORLD);
    CHECK(rank != 0 || base[1] == 1);
}

int main(int argc, char **argv)
{
    (void)argv;
    begin(MPI_THREAD_SINGLE);
    for (enum kind kind = 0; kind < KINDS; kind++) {
        open_window(kind, WORLD, 2 * LONG);
        addressable_memory_is_locked_at_once(0);
        if (kind == ALLOCATE)
            addressable_memory_is_locked_at_once(2);
        if (argc > 1) {
            CHECK(packets_per_epoch(5, 0) >= ranks / 2);
        } else {
            CHECK(packets_per_epoch(EPOCHS, 0) == 0);
            /* One carries the request, the put and the release. Two bring the replies. */
            CHECK(packets_per_epoch(EPOCHS, 1) <= 3);
            run(accesses_wait_for_the_lock);
            if (kind == CREATE)
                run(a_flood_waits_for_the_lock);
        }
        close_window(kind);
    }
    return end();
}
