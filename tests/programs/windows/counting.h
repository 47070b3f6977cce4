/* Counters in rank 0's memory that show any update that is lost, doubled or not exclusive. */
#include "windows.h"

enum { RUN = 3000 };
/* The counters of two cells are aligned words. */
enum { WIDE = 0, REAL = 2, NARROW = 4, FIRST, SECOND, SUMS, CELLS = SUMS + RUN };

static void count(int rounds)
{
    static int ones[RUN];
    int64_t one = 1, before, latest = -1;
    double half = 0.5;
    int values[2];
    for (int i = 0; i < RUN; i++)
        ones[i] = 1;
    for (int round = 0; round < rounds; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Get(values, 1, MPI_INT, 0, FIRST, 1, MPI_INT, win);
        MPI_Win_flush(0, win);
        values[0]++;
        for (int cell = FIRST; cell <= SECOND; cell++) {
            MPI_Put(values, 1, MPI_INT, 0, cell, 1, MPI_INT, win);
            MPI_Win_flush(0, win);
        }
        add(1, 0, NARROW);
        MPI_Win_unlock(0, win);

        round % 2 ? MPI_Win_lock_all(0, win) : MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
        for (int i = 0; i < 4; i++) {
            MPI_Fetch_and_op(&one, &before, MPI_INT64_T, 0, WIDE, MPI_SUM, win);
            MPI_Accumulate(&half, 1, MPI_DOUBLE, 0, REAL, 1, MPI_DOUBLE, MPI_SUM, win);
            add(1, 0, NARROW);
            CHECK(before > latest);
            latest = before;
        }
        MPI_Accumulate(ones, RUN, MPI_INT, 0, SUMS, RUN, MPI_INT, MPI_SUM, win);
        MPI_Get(values, 2, MPI_INT, 0, FIRST, 2, MPI_INT, win);
        round % 2 ? MPI_Win_unlock_all(win) : MPI_Win_unlock(0, win);
        CHECK(values[0] == values[1]);
    }
}

/* Collective. `rounds` are those of all ranks together. */
static void check_counts(int rounds)
{
    int64_t wide;
    double real;
    MPI_Barrier(WORLD);
    if (rank > 0)
        return;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    memcpy(&wide, &cells[WIDE], sizeof wide), memcpy(&real, &cells[REAL], sizeof real);
    CHECK(wide == 4 * rounds && real == 2 * rounds && cells[NARROW] == 5 * rounds);
    CHECK(cells[FIRST] == rounds && cells[SECOND] == rounds);
    for (int i = 0; i < RUN; i++)
        CHECK(cells[SUMS + i] == rounds);
    MPI_Win_unlock(0, win);
}
