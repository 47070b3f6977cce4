/* Rank 0 is stopped by a signal while the others lock, read, write and update its memory. All ranks
 * must see the same process ids. Arguments: the rounds, and then any of these words:
 *   hint  gives the windows acc_single_intrinsic
 *   warm  lets each origin take the lock once beforehand, as a large window needs */
#include "windows.h"
#include <signal.h>

enum { MOST_ORIGINS = 4, LONG = 80000, ROWS = 50 };
/* The counters of two cells are aligned words. */
enum { WIDE = 0, REAL = 2, SWAPPED = 4, NARROW = 6, GUARDED, PAIR, SUMS = PAIR + 2 };
enum { OWN = SUMS + LONG, CELLS = OWN + MOST_ORIGINS * LONG };

static int rounds, origins;
static int out[LONG], in[LONG];

static int is_stopped(int process)
{
    char path[64], state = 0;
    sprintf(path, "/proc/%d/stat", process);
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1);
    fclose(file);
    return state == 'T';
}

static void count_under_the_lock(void)
{
    int value, one = 1;
    for (int round = 0; round < rounds; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Get(&value, 1, MPI_INT, 0, GUARDED, 1, MPI_INT, win);
        MPI_Win_flush(0, win);
        /* The others go to sleep meanwhile. */
        usleep(round == 1 ? 50000 : 0);
        value++;
        MPI_Put(&value, 1, MPI_INT, 0, GUARDED, 1, MPI_INT, win);
        MPI_Accumulate(&one, 1, MPI_INT, 0, NARROW, 1, MPI_INT, MPI_SUM, win);
        MPI_Win_unlock(0, win);
    }
}

static void update(void)
{
    int64_t one = 1, before, latest = -1, seen = 0, expected, wanted;
    double half = 0.5;
    int pair[2] = {rank, -rank};
    for (int round = 0; round < rounds; round++) {
        MPI_Fetch_and_op(&one, &before, MPI_INT64_T, 0, WIDE, MPI_SUM, win);
        MPI_Accumulate(&half, 1, MPI_DOUBLE, 0, REAL, 1, MPI_DOUBLE, MPI_SUM, win);
        add(1, 0, NARROW);
        CHECK(before > latest);
        latest = before;
        do {
            expected = seen, wanted = seen + 1;
            MPI_Compare_and_swap(&wanted, &expected, &seen, MPI_INT64_T, 0, SWAPPED, win);
            MPI_Win_flush(0, win);
        } while (seen != expected);
    }
    MPI_Fetch_and_op(NULL, &before, MPI_INT64_T, 0, WIDE, MPI_NO_OP, win);
    MPI_Accumulate(pair, 1, MPI_2INT, 0, PAIR, 1, MPI_2INT, MPI_MAXLOC, win);
    for (int i = 0; i < LONG; i++)
        out[i] = i;
    MPI_Get_accumulate(out, LONG, MPI_INT, in, LONG, MPI_INT, 0, SUMS, LONG, MPI_INT, MPI_SUM, win);
    MPI_Win_flush_all(win);
    CHECK(before > latest);
    for (int i = 1; i < LONG; i++)
        CHECK(in[i] % i == 0 && in[i] / i < origins);
}

static void copy(void)
{
    static const int counts[] = {1, 300, 2047, 2048, LONG};
    int own = OWN + (rank - 1) * LONG;
    MPI_Request request;
    for (int size = 0; size < LENGTH(counts); size++) {
        int count = counts[size];
        for (int i = 0; i < count; i++)
            out[i] = i * rank + size;
        MPI_Put(out, count, MPI_INT, 0, own, count, MPI_INT, win);
        MPI_Win_flush(0, win);
        MPI_Rget(in, count, MPI_INT, 0, own, count, MPI_INT, win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(memcmp(in, out, count * sizeof *in) == 0);
    }

    /* Every third cell here goes to every second there, is doubled, and comes back. */
    MPI_Datatype second, third;
    MPI_Type_vector(ROWS, 1, 2, MPI_INT, &second);
    MPI_Type_vector(ROWS, 1, 3, MPI_INT, &third);
    second = committed(second), third = committed(third);
    MPI_Put(out, 1, third, 0, own, 1, second, win);
    MPI_Win_flush(0, win);
    MPI_Accumulate(out, 1, third, 0, own, 1, second, MPI_SUM, win);
    MPI_Win_flush(0, win);
    MPI_Get(in, 1, third, 0, own, 1, second, win);
    MPI_Get(in + LONG / 2, 2 * ROWS, MPI_INT, 0, own, 2 * ROWS, MPI_INT, win);
    MPI_Win_flush_local(0, win);
    for (int i = 0; i < 3 * ROWS; i++)
        CHECK(in[i] == (i % 3 ? 1 : 2) * out[i]);
    for (int i = 0; i < 2 * ROWS; i++)
        CHECK(in[LONG / 2 + i] == (i % 2 ? out[i] : 2 * out[i / 2 * 3]));
    MPI_Type_free(&second);
    MPI_Type_free(&third);
}

static void check_totals(void)
{
    int64_t wide, swapped, total = origins * rounds;
    double real;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    memcpy(&wide, &cells[WIDE], 8), memcpy(&swapped, &cells[SWAPPED], 8);
    memcpy(&real, &cells[REAL], 8);
    CHECK(wide == total && swapped == total && real == total / 2.0);
    CHECK(cells[GUARDED] == total && cells[NARROW] == 2 * total);
    CHECK(cells[PAIR] == origins && cells[PAIR + 1] == -origins);
    for (int i = 0; i < LONG; i++)
        CHECK(cells[SUMS + i] == i * origins);
    MPI_Win_unlock(0, win);
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SINGLE);
    int target = getpid(), warms = 0;
    rounds = atoi(argv[1]), origins = ranks - 1;
    CHECK(origins <= MOST_ORIGINS);
    for (int i = 2; i < argc; i++) {
        if (strcmp(argv[i], "hint") == 0)
            hint_single_intrinsic();
        warms |= strcmp(argv[i], "warm") == 0;
    }
    MPI_Comm side;
    MPI_Comm_split(WORLD, rank > 0, 0, &side);
    MPI_Bcast(&target, 1, MPI_INT, 0, WORLD);
    for (enum kind kind = 0; kind < KINDS; kind++) {
        open_window(kind, WORLD, CELLS);
        if (warms && rank > 0)
            MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win), MPI_Win_unlock(0, win);
        /* After this nobody waits for rank 0, which may have had to send something again. */
        MPI_Barrier(side);
        if (rank == 0) {
            MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
            raise(SIGSTOP);
            check_totals();
        } else {
            if (rank == 1)
                MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
            for (int flag; !is_stopped(target); usleep(1000))
                MPI_Iprobe(0, 0, WORLD, &flag, MPI_STATUS_IGNORE);
            count_under_the_lock();
            MPI_Win_lock_all(0, win);
            update();
            copy();
            MPI_Win_unlock_all(win);
            CHECK(is_stopped(target));
            MPI_Barrier(side);
            if (rank == 1)
                kill(target, SIGCONT);
        }
        close_window(kind);
    }
    return end();
}
