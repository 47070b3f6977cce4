/* What the point-to-point tests share. Each prints "ok" on rank 0 if all ranks get through. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))

enum { UNTOUCHED = 0xEE };

/* The ranks form a ring, in which a lone rank is its own neighbour. */
static int rank, ranks, next, previous;

static inline void fail(const char *condition, const char *file, int line)
{
    fprintf(stderr, "rank %d: %s:%d: %s\n", rank, file, line, condition);
    MPI_Abort(WORLD, 1);
}

static inline void begin(int threads)
{
    int provided;
    MPI_Init_thread(NULL, NULL, threads, &provided);
    CHECK(provided >= threads);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
}

/* Keeps the messages of one case out of the next. */
static inline void run(void (*test)(void))
{
    test();
    MPI_Barrier(WORLD);
}

static inline int end(void)
{
    MPI_Finalize();
    if (rank == 0)
        puts("ok");
    return 0;
}

/* A byte that depends on its place, so that a misplaced piece shows. */
static inline unsigned char pattern(size_t at, unsigned seed)
{
    return (uint32_t)((at + seed * 7919u) * 2654435761u) >> 24;
}

static inline unsigned char *patterned(size_t size, unsigned seed)
{
    unsigned char *data = malloc(size + 1);
    for (size_t at = 0; at < size; at++)
        data[at] = pattern(at, seed);
    return data;
}

/* Room for `size` bytes, and one more that must stay untouched. */
static inline unsigned char *blank(size_t size)
{
    return memset(malloc(size + 1), UNTOUCHED, size + 1);
}

/* Checks and frees what `blank` returned. */
static inline void expect(unsigned char *data, size_t size, unsigned seed)
{
    size_t at = 0;
    while (at < size && data[at] == pattern(at, seed))
        at++;
    if (at < size)
        fprintf(stderr, "byte %zu of %zu is wrong\n", at, size);
    CHECK(at == size && data[size] == UNTOUCHED);
    free(data);
}

static inline void expect_status(const MPI_Status *status, int source, int tag, int bytes)
{
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    CHECK(status->MPI_SOURCE == source && status->MPI_TAG == tag && count == bytes);
}

static inline int class_of(int code)
{
    int class;
    MPI_Error_class(code, &class);
    return class;
}
