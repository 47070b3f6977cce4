/* Nobody waits for ever behind others. Three ranks. */
#include "windows.h"

enum { LARGE = 1 << 20 };

/* The others hold the lock nearly all the time, and between them always. */
static void a_writer_gets_past_pollers(int lock, int hold_time)
{
    int flag = rank == 0;
    MPI_Barrier(WORLD);
    usleep(rank == 0 ? 2 * hold_time : rank * hold_time / 2);
    do {
        MPI_Win_lock(rank == 0 ? MPI_LOCK_EXCLUSIVE : lock, 0, 0, win);
        if (rank == 0) {
            cells[0]++;
        } else {
            MPI_Get(&flag, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
            MPI_Win_flush(0, win);
            usleep(hold_time);
        }
        MPI_Win_unlock(0, win);
    } while (!flag);
    MPI_Barrier(WORLD);
    cells[0] = 0;
}

/* A reader holds the lock until a second one has it too, and a writer asks between them. */
static void a_writer_does_not_part_readers(void)
{
    if (rank == 0)
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_INT, 2, 0, WORLD, MPI_STATUS_IGNORE);
    } else if (rank == 1) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    } else {
        usleep(30000);
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
        MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
    }
    MPI_Win_unlock(0, win);
}

static void an_atomic_gets_past_long_updates(void)
{
    int *zeros = calloc(LARGE, sizeof *zeros);
    MPI_Win_lock_all(0, win);
    MPI_Barrier(WORLD);
    if (rank == 2) {
        usleep(10000);
        add(1, 0, LARGE);
    }
    while (rank == 0 && !((volatile int *)cells)[LARGE])
        MPI_Accumulate(zeros, LARGE / 64, MPI_INT, 0, 0, LARGE / 64, MPI_INT, MPI_SUM, win);
    MPI_Win_unlock_all(win);
    free(zeros);
}

/* Rank 1 computes in the middle of sending an update, and its own later orders keep their place. */
static void an_origin_gets_past_one_that_computes(void)
{
    enum { BLOCK = 64, SENT = LARGE / 2 };
    int *data = calloc(LARGE, sizeof *data), five = 5, start = *stage;
    MPI_Datatype blocks;
    MPI_Type_vector(SENT / BLOCK, BLOCK, 2 * BLOCK, MPI_INT, &blocks);
    MPI_Type_commit(&blocks);
    data[0] = 2;
    MPI_Win_lock_all(0, win);
    MPI_Barrier(WORLD);
    if (rank == 1) {
        MPI_Accumulate(data, 1, blocks, 0, 0, SENT, MPI_INT, MPI_REPLACE, win);
        MPI_Accumulate(&five, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_PROD, win);
        ++*stage;
        compute_until(start + 2);
        CHECK(add(0, 0, 0) == 10);
    } else if (rank == 2) {
        compute_until(start + 1);
        for (int round = 0; round < 20; round++)
            CHECK(add(1, 0, LARGE - 1) == round);
        ++*stage;
    }
    MPI_Barrier(WORLD);
    MPI_Win_unlock_all(win);
    MPI_Type_free(&blocks);
    free(data);
}

/* The target answers one get, and then computes while a later one is pending. */
static void a_request_ends_before_later_accesses(void)
{
    int first = -1, later = -1, start = *stage;
    MPI_Request request;
    cells[1] = 7;
    MPI_Win_lock_all(0, win);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
        ++*stage;
        compute_until(start + 2);
    } else if (rank == 1) {
        MPI_Rget(&first, 1, MPI_INT, 0, 1, 1, MPI_INT, win, &request);
        MPI_Win_flush(0, win);
        MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
        compute_until(start + 1);
        MPI_Get(&later, 1, MPI_INT, 0, 1, 1, MPI_INT, win);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(first == 7);
        ++*stage;
    }
    MPI_Win_unlock_all(win);
    CHECK(rank != 1 || later == 7);
}

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    open_stage();
    for (enum kind kind = 0; kind < KINDS; kind++) {
        open_window(kind, WORLD, LARGE + 1);
        a_writer_gets_past_pollers(MPI_LOCK_SHARED, 1000);
        a_writer_gets_past_pollers(MPI_LOCK_EXCLUSIVE, 1000);
        a_writer_gets_past_pollers(MPI_LOCK_SHARED, 50000);
        run(a_writer_does_not_part_readers);
        run(an_atomic_gets_past_long_updates);
        run(an_origin_gets_past_one_that_computes);
        run(a_request_ends_before_later_accesses);
        close_window(kind);
    }
    return end();
}
