/* Origins that map a target's memory and origins that send it messages contend for it together.
 * Four ranks or more, on any hosts. */
#include "windows.h"

enum { ROUNDS = 24, RUN = 3000, LONG = 40000 };
enum { FIRST, SECOND, TICKETS, SWAPPED, SUMS, CELLS = SUMS + LONG };

static int get(int target, int cell)
{
    int value;
    MPI_Get(&value, 1, MPI_INT, target, cell, 1, MPI_INT, win);
    MPI_Win_flush(target, win);
    return value;
}

static void put(int value, int target, int cell)
{
    MPI_Put(&value, 1, MPI_INT, target, cell, 1, MPI_INT, win);
    MPI_Win_flush(target, win);
}

/* A writer keeps two cells equal, but not while it holds the lock. */
static void locks_exclude(int target)
{
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
        int value = get(target, FIRST) + 1;
        put(value, target, FIRST);
        usleep(round * 10);
        put(value, target, SECOND);
        MPI_Win_unlock(target, win);

        round % 2 ? MPI_Win_lock_all(0, win) : MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win);
        value = get(target, FIRST);
        usleep(round * 10);
        CHECK(get(target, SECOND) == value);
        round % 2 ? MPI_Win_unlock_all(win) : MPI_Win_unlock(target, win);
    }
    MPI_Barrier(WORLD);
    CHECK(rank != target || cells[SECOND] == ranks * ROUNDS);
}

/* The target calls no MPI meanwhile. Origins go on until all have done their rounds, so that the
 * fast ones meet the slow ones. */
static void updates_are_atomic(int target)
{
    static int ones[LONG];
    int rounds = 0, swaps = 0, latest = 0, total;
    for (int i = 0; i < LONG; i++)
        ones[i] = 1;
    while (rank == target && ((volatile int *)cells)[TICKETS] < ranks - 1)
        usleep(500);
    MPI_Win_lock_all(0, win);
    for (; rank != target && add(rounds == ROUNDS, target, TICKETS) < ranks - 1; rounds++) {
        int count = rounds % 4 ? RUN : LONG, expected = latest, wanted = latest + 1;
        MPI_Accumulate(ones, count, MPI_INT, target, SUMS, count, MPI_INT, MPI_SUM, win);
        MPI_Compare_and_swap(&wanted, &expected, &latest, MPI_INT, target, SWAPPED, win);
        MPI_Win_flush(target, win);
        swaps += latest == expected;
        if (rounds >= ROUNDS)
            usleep(50);
    }
    MPI_Win_unlock_all(win);
    MPI_Allreduce(&rounds, &total, 1, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; rank == target && i < RUN; i++)
        CHECK(cells[SUMS + i] == total);
    MPI_Allreduce(&swaps, &total, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(rank != target || (total > 0 && cells[SWAPPED] == total));
}

/* The readers hold the lock nearly all the time, and between them always. */
static void a_writer_gets_past_readers(int writer)
{
    int is_written = rank == writer;
    MPI_Barrier(WORLD);
    if (rank == writer) {
        usleep(5000);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        put(-1 - writer, 0, FIRST);
        MPI_Win_unlock(0, win);
    }
    while (!is_written) {
        MPI_Win_lock_all(0, win);
        is_written = get(0, FIRST) == -1 - writer;
        usleep(2000);
        MPI_Win_unlock_all(win);
    }
}

enum wait { IN_FLUSH, IN_REQUEST, IN_UNLOCK, WAITS };

/* A reader holds the lock until a second one has read too, and a writer asks between them. */
static void a_writer_does_not_part_readers(int first, int writer, int second, enum wait wait)
{
    int value;
    MPI_Request request;
    if (rank == first)
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
    MPI_Barrier(WORLD);
    if (rank == first) {
        MPI_Recv(NULL, 0, MPI_INT, second, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Win_unlock(0, win);
    } else if (rank == writer) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Win_unlock(0, win);
    } else if (rank == second) {
        usleep(10000);
        MPI_Win_lock_all(0, win);
        if (wait == IN_REQUEST) {
            MPI_Rget(&value, 1, MPI_INT, 0, FIRST, 1, MPI_INT, win, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else if (wait == IN_FLUSH) {
            get(0, FIRST);
        } else {
            MPI_Put(&rank, 1, MPI_INT, 0, FIRST, 1, MPI_INT, win);
        }
        MPI_Win_unlock_all(win);
        MPI_Send(NULL, 0, MPI_INT, first, 0, WORLD);
    }
    MPI_Barrier(WORLD);
}

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    int last = ranks - 1, roles[] = {1, 2, last};
    for (enum kind kind = 0; kind < KINDS; kind++) {
        open_window(kind, WORLD, CELLS);
        for (int target = 0; target <= 1; target++) {
            locks_exclude(target);
            updates_are_atomic(target);
        }
        for (int i = 0; i < LENGTH(roles); i++) {
            a_writer_gets_past_readers(roles[i]);
            for (enum wait wait = 0; wait < WAITS; wait++)
                a_writer_does_not_part_readers(roles[i], roles[(i + 1) % 3], roles[(i + 2) % 3],
                                               wait);
        }
        close_window(kind);
    }
    return end();
}
