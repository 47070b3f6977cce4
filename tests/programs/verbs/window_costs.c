/* Prints the work requests that rank 1 posts for each kind of access to rank 0, which waits in a
 * receive. The polled rings must be off, so that messages count as sends. Two ranks. */
#include "../windows/windows.h"
#include "standin/standin.h"

enum { BURST = 1000 };

static void report(const char *name)
{
    static const char *const counters[] = {"writes", "reads", "fetch_adds", "compare_swaps", "sends"};
    static long before[LENGTH(counters)];
    printf("%s", name ? name : "");
    for (int i = 0; i < LENGTH(counters); i++) {
        long now = standin_counter(counters[i]);
        if (name && now > before[i])
            printf(" %s=%ld", counters[i], now - before[i]);
        before[i] = now;
    }
    printf("%s", name ? "\n" : "");
}

/* Datagrams that acknowledge others would count as sends. */
static void settle(void)
{
    for (double start = MPI_Wtime(); MPI_Wtime() < start + 0.1;)
        MPI_Win_sync(win);
}

#define COST(name, calls) report(NULL), calls, MPI_Win_flush(0, win), report(name)

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    open_window(ALLOCATE, WORLD, BURST);
    if (rank == 1) {
        int64_t one = 1, two = 2, before;
        settle();
        COST("lock", MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win));
        COST("put", MPI_Put(&one, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, win));
        COST("get", MPI_Get(&before, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, win));
        COST("add", MPI_Fetch_and_op(&one, &before, MPI_INT64_T, 0, 0, MPI_SUM, win));
        COST("swap", MPI_Compare_and_swap(&one, &two, &before, MPI_INT64_T, 0, 0, win));
        CHECK(before == 2);
        MPI_Win_unlock(0, win);
        report("unlock");

        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        COST("exclusive add", MPI_Fetch_and_op(&one, &before, MPI_INT64_T, 0, 0, MPI_SUM, win));
        for (int cell = 0; cell < BURST; cell++)
            MPI_Put(&rank, 1, MPI_INT, 0, cell, 1, MPI_INT, win);
        MPI_Win_flush(0, win);
        report("burst");
        MPI_Win_unlock(0, win);
        MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
    } else {
        MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(cells[0] == 1 && cells[BURST - 1] == 1);
    }
    close_window(ALLOCATE);
    MPI_Finalize();
}
