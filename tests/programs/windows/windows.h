/* What the tests of windows share. Their loops end only if the library is right, so a fault shows
 * as a missed deadline. */
#include "../joining/joined.h"
#include <unistd.h>

enum kind { CREATE, ALLOCATE, KINDS };

static MPI_Win win;
static int *cells;
static MPI_Info hints = MPI_INFO_NULL;

static inline void hint_single_intrinsic(void)
{
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "acc_single_intrinsic", "true");
}

/* Gives every rank of `comm` so many zeroed cells. */
static inline void open_window(enum kind kind, MPI_Comm comm, size_t count)
{
    size_t bytes = count * sizeof *cells;
    if (kind == CREATE)
        MPI_Win_create(cells = malloc(bytes), bytes, sizeof *cells, hints, comm, &win);
    else
        MPI_Win_allocate(bytes, sizeof *cells, hints, comm, &cells, &win);
    memset(cells, 0, bytes);
    MPI_Barrier(comm);
}

static inline void close_window(enum kind kind)
{
    MPI_Win_free(&win);
    if (kind == CREATE)
        free(cells);
}

static inline int add(int amount, int target, int cell)
{
    int before;
    CHECK(MPI_Fetch_and_op(&amount, &before, MPI_INT, target, cell, MPI_SUM, win) == MPI_SUCCESS);
    CHECK(MPI_Win_flush(target, win) == MPI_SUCCESS);
    return before;
}

/* A counter through which ranks wait for each other without calling MPI. */
static _Atomic int *stage;
static MPI_Win stage_window;

static inline void open_stage(void)
{
    MPI_Aint bytes = rank == 0 ? sizeof *stage : 0;
    int unit;
    MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, WORLD, &stage, &stage_window);
    MPI_Win_shared_query(stage_window, 0, &bytes, &unit, &stage);
}

static inline void compute_until(int wanted)
{
    while (*stage < wanted)
        usleep(200);
}
