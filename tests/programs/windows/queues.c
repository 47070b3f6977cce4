/* Accesses that a target does not take at once need bounded memory, and all arrive. Two ranks. */
#include "windows.h"

enum { CELLS = 1000, PAGE_CELLS = 400 };

/* Without a bound, each of these floods takes over 70 MiB. */
static void floods_are_held_back(void)
{
    enum { PUTS = 50000, GETS = 100000 };
    static int page[PAGE_CELLS], got[GETS];
    long before = peak_kib() / 1024;
    MPI_Win_fence(0, win);
    if (rank == 1)
        usleep(300000);
    for (int i = 0; rank == 0 && i < PUTS; i++)
        MPI_Put(page, PAGE_CELLS, MPI_INT, 1, 1, PAGE_CELLS, MPI_INT, win);
    cells[0] = 3;
    MPI_Win_fence(0, win);
    if (rank == 1)
        usleep(300000);
    for (int i = 0; rank == 0 && i < GETS; i++)
        MPI_Get(&got[i], 1, MPI_INT, 1, 0, 1, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    for (int i = 0; rank == 0 && i < GETS; i++)
        CHECK(got[i] == 3);
    CHECK(peak_kib() / 1024 - before < 45);
}

/* More than the bound, and the target takes none of it until the origin is through. */
static void a_target_may_wait_for_its_origin(void)
{
    enum { GETS = 24000 };
    static int got[GETS];
    MPI_Win_fence(0, win);
    if (rank == 0) {
        compute_until(1);
        for (int i = 0; i < GETS; i++)
            MPI_Get(&got[i], 1, MPI_INT, 1, 0, 1, MPI_INT, win);
    }
    ++*stage;
    compute_until(2);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK(rank == 1 || got[GETS - 1] == 3);
}

/* Small updates share messages. They keep their order, and leave even without a flush. */
static void runs_of_updates_arrive_in_order(void)
{
    static int values[CELLS];
    MPI_Win_lock_all(0, win);
    for (int i = 0; i < CELLS; i++) {
        values[i] = i + 10;
        MPI_Accumulate(&values[i], 1, MPI_INT, next, i / 3, 1, MPI_INT, MPI_REPLACE, win);
    }
    while (((volatile int *)cells)[(CELLS - 1) / 3] != values[CELLS - 1])
        MPI_Win_sync(win);
    for (int i = 2; i < CELLS; i += 3)
        CHECK(cells[i / 3] == values[i]);
    MPI_Win_unlock_all(win);
}

/* Long enough to be split, with a last piece that is short. */
static void long_updates_fetch_and_combine(void)
{
    enum { LONG = (1 << 20) + 3 };
    int *sent = malloc(LONG * sizeof *sent), *before = calloc(LONG + 1, sizeof *before);
    open_window(CREATE, WORLD, LONG + 2);
    for (int i = 0; i < LONG; i++)
        sent[i] = i + 1;
    MPI_Win_fence(0, win);
    MPI_Accumulate(sent, LONG, MPI_INT, next, 1, LONG, MPI_INT, MPI_SUM, win);
    MPI_Get_accumulate(sent, LONG, MPI_INT, before, LONG, MPI_INT, next, 1, LONG, MPI_INT, MPI_SUM,
                       win);
    MPI_Win_fence(0, win);
    for (int i = 0; i < LONG; i++)
        CHECK(before[i] == sent[i] && cells[i + 1] == 2 * sent[i]);
    CHECK(cells[0] == 0 && cells[LONG + 1] == 0 && before[LONG] == 0);
    close_window(CREATE);
}

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    open_stage();
    open_window(CREATE, WORLD, CELLS);
    run(floods_are_held_back);
    run(a_target_may_wait_for_its_origin);
    run(runs_of_updates_arrive_in_order);
    close_window(CREATE);
    run(long_updates_fetch_and_combine);
    return end();
}
