/* Traffic whose amounts the tests of --report know. With "crash", rank 1 then dies of SIGKILL. */
#include <signal.h>
#include <unistd.h>

#include "../p2p/check.h"

enum { LARGE = 1 << 20 };

static char data[LARGE], room[LARGE];

static void messages(void)
{
    for (int round = 0; round <= rank; round++)
        MPI_Send(data, 100, MPI_CHAR, next, 0, WORLD);
    for (int round = 0; round <= previous; round++)
        MPI_Recv(room, 100, MPI_CHAR, previous, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) {
        sleep(1);
        MPI_Ssend(data, LARGE, MPI_CHAR, 1, 0, WORLD);
    } else if (rank == 1) {
        MPI_Recv(room, LARGE, MPI_CHAR, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
}

/* What may bypass messages: rank 0 broadcasts 100 MiB, and reads 50 MiB from rank 1. */
static void memory(void)
{
    MPI_Win win;
    void *base;
    for (int round = 0; round < 100; round++)
        MPI_Bcast(data, LARGE, MPI_CHAR, 0, WORLD);
    MPI_Win_allocate(LARGE, 1, MPI_INFO_NULL, WORLD, &base, &win);
    MPI_Win_fence(0, win);
    for (int round = 0; round < 50; round++) {
        if (rank == 0)
            MPI_Get(room, LARGE, MPI_CHAR, 1, 0, LARGE, MPI_CHAR, win);
        MPI_Win_fence(0, win);
    }
    MPI_Win_free(&win);
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SINGLE);
    if (strcmp(argv[1], "memory") == 0)
        memory();
    else
        messages();
    if (strcmp(argv[1], "crash") == 0) {
        if (rank == 0)
            MPI_Send(data, 0, MPI_CHAR, 1, 1, WORLD);
        MPI_Recv(room, 0, MPI_CHAR, 0, 1, WORLD, MPI_STATUS_IGNORE);
        raise(SIGKILL);
    }
    MPI_Finalize();
    return 0;
}
