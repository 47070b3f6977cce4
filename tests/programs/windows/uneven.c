/* Segments of different lengths and units. Four ranks or more, on any hosts. */
#include "windows.h"

enum { STEP = 20000 };
enum sync { FENCE, POST, LOCK_ALL, SYNCS };

static int has_one_unit;

/* In cells. Rank 0 has none. */
static int length_of(int owner)
{
    return owner * STEP;
}

static int unit_of(int owner)
{
    return has_one_unit || owner % 2 ? sizeof(int) : 1;
}

static MPI_Aint at(int owner, int cell)
{
    return cell * sizeof(int) / unit_of(owner);
}

static void open_uneven(enum kind kind)
{
    size_t bytes = length_of(rank) * sizeof(int);
    if (kind == CREATE)
        MPI_Win_create(cells = calloc(bytes + 1, 1), bytes, unit_of(rank), MPI_INFO_NULL, WORLD, &win);
    else
        MPI_Win_allocate(bytes, unit_of(rank), MPI_INFO_NULL, WORLD, &cells, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
}

/* Puts cells into the next rank's segment, in an epoch of their own. Returns the class of the first
 * error, whichever call reports it. */
static int put(enum sync sync, const int *data, int count, int cell)
{
    MPI_Group all;
    MPI_Win_get_group(win, &all);
    if (sync == FENCE)
        MPI_Win_fence(0, win);
    if (sync == POST)
        MPI_Win_post(all, 0, win), MPI_Win_start(all, 0, win);
    if (sync == LOCK_ALL)
        MPI_Barrier(WORLD), MPI_Win_lock_all(0, win);
    int early = MPI_Put(data, count, MPI_INT, next, at(next, cell), count, MPI_INT, win);
    int late = sync == FENCE  ? MPI_Win_fence(MPI_MODE_NOSUCCEED, win)
               : sync == POST ? MPI_Win_complete(win)
                              : MPI_Win_unlock_all(win);
    CHECK(sync != POST || MPI_Win_wait(win) == MPI_SUCCESS);
    CHECK(!early || !late);
    MPI_Barrier(WORLD);
    MPI_Group_free(&all);
    return class_of(early ? early : late);
}

/* The first access to a rank goes out before its length is known, and later ones may be direct. */
static void accesses_stay_inside(enum sync sync)
{
    static int data[STEP];
    for (int round = 1; round <= 2; round++) {
        int last = length_of(next) - STEP;
        for (int i = 0; i < STEP; i++)
            data[i] = round * (i + 1);
        CHECK(put(sync, data, STEP, next ? last + 1 : 0) == MPI_ERR_RMA_RANGE);
        CHECK(rank == 0 || cells[length_of(rank) - 1] == (round - 1) * STEP);
        CHECK(put(sync, data, next ? STEP : 0, next ? last : 0) == MPI_SUCCESS);
        for (int i = 0; rank > 0 && i < STEP; i++)
            CHECK(cells[length_of(rank) - STEP + i] == data[i]);
    }
}

/* An allocated window maps the segments of the ranks that the sm transport reaches. */
static void segments_of_the_host_are_mapped(enum kind kind)
{
    MPI_Aint bytes;
    int unit, *base;
    for (int owner = 1; owner < ranks; owner++) {
        int is_shared = kind == ALLOCATE && strcmp(transport_to(WORLD, owner), "sm") == 0;
        MPI_Win_shared_query(win, owner, &bytes, &unit, &base);
        CHECK(bytes == (owner == rank || is_shared ? length_of(owner) * (MPI_Aint)sizeof(int) : 0));
        CHECK(bytes == 0 || (unit == unit_of(owner) && base[length_of(owner) - 1] == 2 * STEP));
    }
}

static long resident_kib(void)
{
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(fscanf(file, "%*d %ld", &pages) == 1);
    fclose(file);
    return pages * (sysconf(_SC_PAGESIZE) / 1024);
}

static void unused_memory_is_not_committed(void)
{
    long before = resident_kib();
    MPI_Win_allocate(64 << 20, 1, MPI_INFO_NULL, WORLD, &cells, &win);
    CHECK(resident_kib() - before < 16 << 10);
    MPI_Win_free(&win);
}

static void all_fail_if_one_cannot_allocate(void)
{
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int code = MPI_Win_allocate(rank == 1 ? INTPTR_MAX : 8, 1, MPI_INFO_NULL, WORLD, &cells, &win);
    CHECK(class_of(code) == MPI_ERR_NO_MEM);
}

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    for (has_one_unit = 0; has_one_unit <= 1; has_one_unit++)
        for (enum kind kind = 0; kind < KINDS; kind++)
            for (enum sync sync = 0; sync < SYNCS; sync++) {
                snprintf(situation, sizeof situation, "(%d, %d, %d)", has_one_unit, kind, sync);
                open_uneven(kind);
                accesses_stay_inside(sync);
                segments_of_the_host_are_mapped(kind);
                close_window(kind);
            }
    run(unused_memory_is_not_committed);
    run(all_fail_if_one_cannot_allocate);
    return end();
}
