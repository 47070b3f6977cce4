/* greedy window|memory|heap BYTES: asks MPI, or the C library, for so much memory. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
    volatile char *heap;
    void *memory;
    MPI_Win window;
    MPI_Init(&argc, &argv);
    MPI_Aint size = atoll(argv[2]);
    if (strcmp(argv[1], "window") == 0) {
        MPI_Win_allocate(size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
    } else if (strcmp(argv[1], "memory") == 0) {
        MPI_Alloc_mem(size, MPI_INFO_NULL, &memory);
    } else {
        heap = malloc(size);
        *heap = 1;
    }
    MPI_Finalize();
    return 0;
}
