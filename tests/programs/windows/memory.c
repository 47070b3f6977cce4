/* Where a window's memory lies, and what it keeps open. Three ranks. */
#include "windows.h"

static MPI_Info memory_hints(size_t alignment, const char *noncontiguous)
{
    char number[32];
    MPI_Info info;
    snprintf(number, sizeof number, "%zu", alignment);
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_minimum_memory_alignment", number);
    MPI_Info_set(info, "alloc_shared_noncontig", noncontiguous);
    return info;
}

static char *part_of(int owner)
{
    MPI_Aint bytes;
    int unit;
    char *base;
    MPI_Win_shared_query(win, owner, &bytes, &unit, &base);
    return base;
}

/* Ranks 1 and 2 have three bytes each, and all agree on where. */
static void exchange_and_free(const char *own)
{
    MPI_Win_fence(0, win);
    if (rank == 0) {
        MPI_Put("ab", 3, MPI_CHAR, 1, 0, 3, MPI_CHAR, win);
        MPI_Put("cd", 3, MPI_CHAR, 2, 0, 3, MPI_CHAR, win);
    }
    MPI_Win_fence(0, win);
    CHECK(rank == 0 || strcmp(own, rank == 1 ? "ab" : "cd") == 0);
    MPI_Win_free(&win);
}

static void parts_are_aligned(size_t alignment)
{
    MPI_Info apart = memory_hints(alignment, "true"), together = memory_hints(alignment, "false");
    MPI_Aint bytes = rank == 0 ? 0 : 3;
    char *own;
    MPI_Alloc_mem(3, apart, &own);
    CHECK((uintptr_t)own % alignment == 0);
    MPI_Free_mem(own);

    MPI_Win_allocate(bytes, 1, together, WORLD, &own, &win);
    CHECK((uintptr_t)own % alignment == 0);
    exchange_and_free(own);

    MPI_Win_allocate_shared(bytes, 1, apart, WORLD, &own, &win);
    CHECK((uintptr_t)own % alignment == 0 && own == part_of(rank) && part_of(0) == NULL);
    exchange_and_free(own);

    MPI_Win_allocate_shared(bytes, 1, together, WORLD, &own, &win);
    CHECK((rank != 1 || (uintptr_t)own % alignment == 0) && part_of(2) == part_of(1) + 3);
    exchange_and_free(own);
    MPI_Info_free(&apart);
    MPI_Info_free(&together);
}

/* The fences make each window's collectives map shared memory too. */
static void windows_keep_no_descriptor(void)
{
    enum { WINDOWS = 40 };
    MPI_Win windows[WINDOWS];
    int before = entries_in("/proc/self/fd");
    for (int i = 0; i < WINDOWS; i++) {
        (i % 2 ? MPI_Win_allocate : MPI_Win_allocate_shared)(8, 1, MPI_INFO_NULL, WORLD, &cells,
                                                             &windows[i]);
        for (int fence = 0; fence < 5; fence++)
            MPI_Win_fence(0, windows[i]);
    }
    CHECK(entries_in("/proc/self/fd") - before < WINDOWS / 8);
    for (int i = 0; i < WINDOWS; i++)
        MPI_Win_free(&windows[i]);
}

/* Every cell but one is attached on its own. */
static void accesses_span_attachments(void)
{
    enum { CELLS = 20000, GAP = CELLS - 2 };
    static int attached[CELLS], sent[CELLS];
    MPI_Aint own, theirs;
    MPI_Datatype around;
    MPI_Request requests[2];
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    for (int i = 0; i < CELLS; i++) {
        sent[i] = i + 1;
        CHECK(i == GAP || MPI_Win_attach(win, &attached[i], sizeof(int)) == MPI_SUCCESS);
    }
    MPI_Get_address(attached, &own);
    MPI_Sendrecv(&own, 1, MPI_AINT, previous, 0, &theirs, 1, MPI_AINT, next, 0, WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Type_indexed(2, (int[]){GAP, 1}, (int[]){0, GAP + 1}, MPI_INT, &around);
    MPI_Type_commit(&around);

    MPI_Win_lock_all(0, win);
    MPI_Put(sent, CELLS - 1, MPI_INT, next, theirs, 1, around, win);
    CHECK(MPI_Win_flush(next, win) == MPI_SUCCESS);
    MPI_Rget(sent, GAP + 1, MPI_INT, next, theirs, GAP + 1, MPI_INT, win, &requests[0]);
    MPI_Rget(&sent[GAP + 1], 1, MPI_INT, next, theirs, 1, MPI_INT, win, &requests[1]);
    CHECK(MPI_Wait(&requests[1], MPI_STATUS_IGNORE) == MPI_SUCCESS && sent[GAP + 1] == 1);
    CHECK(class_of(MPI_Wait(&requests[0], MPI_STATUS_IGNORE)) == MPI_ERR_RMA_RANGE);
    CHECK(MPI_Win_unlock_all(win) == MPI_SUCCESS);
    MPI_Barrier(WORLD);
    for (int i = 0; i < CELLS; i++) {
        CHECK(attached[i] == (i < GAP ? i + 1 : i == GAP ? 0 : i));
        CHECK((MPI_Win_detach(win, &attached[i]) == MPI_SUCCESS) == (i != GAP));
    }
    MPI_Type_free(&around);
    MPI_Win_free(&win);
}

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    parts_are_aligned(256);
    parts_are_aligned((size_t)1 << (20 + rank));
    run(windows_keep_no_descriptor);
    run(accesses_span_attachments);
    return end();
}
