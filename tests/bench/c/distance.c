/* How far apart the cores of two ranks are now, measured without the library. A host may move
 * virtual cores between a shared cache and distant ones, and only like results can be compared. */
#include "bench.h"

#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BATCHES = 5, TRIPS = 100, SPINS = 10000 };

static _Atomic uint64_t *line;

void share_line(const struct run *run)
{
    char name[32];
    int owner = getpid();
    MPI_Bcast(&owner, 1, MPI_INT, 0, MPI_COMM_WORLD);
    snprintf(name, sizeof name, "/dev/shm/line-%d", owner);
    int file = open(name, O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, sizeof *line) != 0)
        fail("cannot make a file in /dev/shm");
    line = mmap(NULL, sizeof *line, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (line == MAP_FAILED)
        fail("cannot map a file in /dev/shm");
    close(file);
    MPI_Barrier(MPI_COMM_WORLD);
    if (run->rank == 0)
        unlink(name);
}

double line_time(const struct run *run)
{
    static uint64_t trips;
    double least = 1;
    /* The other rank may still need this one's progress, which the loop below does not make. */
    MPI_Barrier(MPI_COMM_WORLD);
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = now();
        for (int trip = 0; trip < TRIPS; trip++) {
            uint64_t turn = 2 * trips++ + run->rank;
            for (int spins = 1; atomic_load(line) != turn; spins++)
                if (spins % SPINS == 0)
                    sched_yield();
            atomic_store_explicit(line, turn + 1, memory_order_release);
        }
        double seconds = (now() - start) / TRIPS / 2;
        least = seconds < least ? seconds : least;
    }
    return least * 1e6;
}
