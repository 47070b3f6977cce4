/* What the programs in this folder share. They are compiled for each ABI. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                       \
    do {                                                                       \
        if (!(condition)) {                                                    \
            fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition); \
            exit(1);                                                           \
        }                                                                      \
    } while (0)

/* A call with large counts, where the ABI has those. */
#ifdef OPEN_MPI
#define LARGE(call) call
typedef int large_count, large_displacement;
#else
#define LARGE(call) call##_c
typedef MPI_Count large_count;
typedef MPI_Aint large_displacement;
#endif

static int rank, size, left, right;

static inline void start(void)
{
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    CHECK(provided == MPI_THREAD_MULTIPLE);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    left = (rank + size - 1) % size;
    right = (rank + 1) % size;
}

static inline int finish(void)
{
    MPI_Finalize();
    printf("passed\n");
    return 0;
}
