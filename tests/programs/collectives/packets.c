/* Prints how many packets the first rank's host sends for each of some small calls. */
#include "check.h"
#include "../packets.h"

enum { CALLS = 200 };

/* The first calls make the connections. */
#define COUNT(name, calls)                                                                         \
    do {                                                                                           \
        long before = 0;                                                                           \
        for (int call = -10; call < CALLS; call++) {                                               \
            if (call == 0)                                                                         \
                before = packets_sent();                                                           \
            calls;                                                                                 \
        }                                                                                          \
        MPI_Barrier(WORLD);                                                                        \
        if (rank == 0)                                                                             \
            printf("%s %.2f\n", name, (double)(packets_sent() - before) / CALLS);                  \
    } while (0)

int main(void) {
    begin(MPI_THREAD_SINGLE);
    int sent[ranks], received[ranks], ones[ranks], places[ranks], *memory;
    for (int r = 0; r < ranks; r++) {
        sent[r] = rank + r;
        ones[r] = 1;
        places[r] = r;
    }
    MPI_Comm copy;
    MPI_Win window;
    MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, WORLD, &memory, &window);

    COUNT("allreduce", MPI_Allreduce(sent, received, 1, MPI_INT, MPI_SUM, WORLD));
    COUNT("allgather", MPI_Allgather(sent, 1, MPI_INT, received, 1, MPI_INT, WORLD));
    COUNT("allgatherv", MPI_Allgatherv(sent, 1, MPI_INT, received, ones, places, MPI_INT, WORLD));
    COUNT("alltoall", MPI_Alltoall(sent, 1, MPI_INT, received, 1, MPI_INT, WORLD));
    CHECK(memcmp(sent, received, sizeof sent) == 0);
    COUNT("alltoallv", MPI_Alltoallv(sent, ones, places, MPI_INT, received, ones, places, MPI_INT, WORLD));
    COUNT("reduce_scatter", MPI_Reduce_scatter(sent, received, ones, MPI_INT, MPI_SUM, WORLD));
    CHECK(received[0] == ranks * (ranks - 1) / 2 + ranks * rank);
    COUNT("dup", (MPI_Comm_dup(WORLD, &copy), MPI_Comm_free(&copy)));
    COUNT("lock_all", (MPI_Win_lock_all(0, window), MPI_Win_unlock_all(window)));

    MPI_Win_free(&window);
    return MPI_Finalize();
}
