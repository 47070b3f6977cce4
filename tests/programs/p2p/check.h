/* What the tests of messages share: recognisable data, and measures of what a rank uses. */
#include "../check.h"

#include <dirent.h>
#include <sys/resource.h>

enum { UNTOUCHED = 0xEE };

/* Keeps the messages of one case out of the next. */
static inline void run(void (*test)(void))
{
    test();
    MPI_Barrier(WORLD);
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

/* The result lasts until the next call. */
static inline const char *transport_to(MPI_Comm comm, int peer)
{
    static char name[MPI_MAX_OBJECT_NAME];
    int length;
    MPIX_Comm_get_transport(comm, peer, name, &length);
    return name;
}

static inline long peak_kib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* Counts the entries of a folder such as /proc/self/fd. */
static inline int entries_in(const char *path)
{
    int count = 0;
    DIR *folder = opendir(path);
    for (struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}
