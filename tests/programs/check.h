/* What all test programs share. It must compile as C and C++, against every ABI's mpi.h.
 * A program calls `begin`, makes its checks and returns `end()`, which prints "ok" on rank 0. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

/* The ranks form a ring, in which a lone rank is its own neighbour. */
static int rank, ranks, next, previous;

/* A program that loops over cases describes the current one here, for `fail` to print. */
static char situation[200];

static inline void fail(const char *condition, const char *file, int line)
{
    fprintf(stderr, "rank %d of %d: %s:%d: not true: %s %s\n", rank, ranks, file, line, condition,
            situation);
    MPI_Abort(WORLD, 1);
    exit(1);
}

static inline void form_ring(MPI_Comm comm)
{
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
}

static inline void begin(int threads)
{
    int provided;
    MPI_Init_thread(NULL, NULL, threads, &provided);
    CHECK(provided >= threads && provided <= MPI_THREAD_MULTIPLE);
    form_ring(WORLD);
}

static inline int end(void)
{
    MPI_Finalize();
    if (rank == 0)
        puts("ok");
    return 0;
}

static inline int class_of(int code)
{
    MPI_Error_class(code, &code);
    return code;
}

/* The result lasts until the next call. */
static inline const char *message_of(int code)
{
    static char message[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, message, &length);
    return message;
}

static inline MPI_Datatype committed(MPI_Datatype type)
{
    MPI_Type_commit(&type);
    return type;
}

/* One `element` that takes the room of `extent` bytes. */
static inline MPI_Datatype resized(MPI_Datatype element, MPI_Aint extent)
{
    MPI_Datatype type;
    MPI_Type_create_resized(element, 0, extent, &type);
    return committed(type);
}
