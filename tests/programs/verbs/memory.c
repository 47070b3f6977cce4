/* Two ranks exchange large messages over real verbs, and replace the pages behind their buffers in
 * between. An adapter that kept the old pages would send old words, or receive into the void.
 *
 * Rank 0 prints how often it asked the kernel to register memory, and then "ok".
 */
#define _GNU_SOURCE
#include "../p2p/check.h"
#include <malloc.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WORDS = 1 << 15, BYTES = 2 * WORDS * sizeof(long), REPEATS = 10 };

static int registrations;

/* libibverbs finds this instead of the C library's. */
int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    struct ib_uverbs_ioctl_hdr *call = va_arg(rest, void *);
    va_end(rest);
    if (request == RDMA_VERBS_IOCTL && call->object_id == UVERBS_OBJECT_DEVICE &&
        call->method_id == UVERBS_METHOD_INVOKE_WRITE)
        for (int index = 0; index < call->num_attrs; index++)
            registrations += call->attrs[index].attr_id == UVERBS_ATTR_WRITE_CMD &&
                             call->attrs[index].data == IB_USER_VERBS_CMD_REG_MR;
    return syscall(SYS_ioctl, fd, request, call);
}

/* Sends the first half of the buffer, and receives into the second. */
static void exchange(long *buffer)
{
    static long round;
    round++;
    for (long index = 0; index < WORDS; index++)
        buffer[index] = index << 16 | round << 1 | rank;
    MPI_Sendrecv(buffer, WORDS, MPI_LONG, 1 - rank, 0, buffer + WORDS, WORDS, MPI_LONG, 1 - rank, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (long index = 0; index < WORDS; index++)
        CHECK(buffer[WORDS + index] == (index << 16 | round << 1 | (1 - rank)));
}

static void *map(void *address, size_t bytes)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0);
    void *mapped = mmap(address, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(mapped != MAP_FAILED);
    return mapped;
}

static void unmap(long *buffer)
{
    CHECK(munmap(buffer, BYTES) == 0);
    map(buffer, BYTES);
}

static void unmap_without_libc(long *buffer)
{
    CHECK(syscall(SYS_munmap, buffer, BYTES) == 0);
    map(buffer, BYTES);
}

static void map_over_the_middle(long *buffer)
{
    map((char *)buffer + BYTES / 4, BYTES / 2);
}

static void remap_onto(long *buffer)
{
    CHECK(mremap(map(NULL, BYTES), BYTES, BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, buffer) == buffer);
}

static void remap_away(long *buffer)
{
    long *elsewhere = map(NULL, BYTES);
    CHECK(mremap(buffer, BYTES, BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere) == elsewhere);
    map(buffer, BYTES);
    exchange(elsewhere);
}

static void discard(long *buffer)
{
    CHECK(madvise(buffer, BYTES, MADV_DONTNEED) == 0);
}

static void free_lazily(long *buffer)
{
    CHECK(madvise(buffer, BYTES, MADV_FREE) == 0);
    CHECK(madvise(buffer, BYTES, MADV_PAGEOUT) == 0);
}

/* The parent writes to its pages while the child still has them. */
static void fork_and_write(long *buffer)
{
    int release[2], status = -1;
    long seen = buffer[1];
    CHECK(pipe(release) == 0);
    pid_t child = fork();
    if (child == 0)
        _exit(read(release[0], &status, 1) != 1 || buffer[1] != seen);
    exchange(buffer);
    CHECK(write(release[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
}

static void attach_a_segment(long *buffer)
{
    int segment = shmget(IPC_PRIVATE, BYTES, 0600);
    CHECK(shmat(segment, buffer, SHM_REMAP) == buffer && shmctl(segment, IPC_RMID, NULL) == 0);
}

static void trim_the_heap(void)
{
    CHECK(mallopt(M_MMAP_THRESHOLD, 16 * BYTES));
    for (int round = 0; round < 3; round++) {
        long *buffer = malloc(BYTES);
        exchange(buffer);
        free(buffer);
        CHECK(malloc_trim(0));
    }
    /* The break itself moves down and up again. */
    for (int round = 0; round < 2; round++) {
        CHECK(sbrk(-(long)sbrk(0) & 4095) != (void *)-1);
        long *buffer = sbrk(BYTES);
        exchange(buffer);
        if (sbrk(0) == (char *)buffer + BYTES)
            sbrk(-BYTES);
    }
}

#define WAY(function) {#function, function}

int main(void)
{
    static const struct {
        const char *name;
        void (*replace)(long *);
    } ways[] = {
        WAY(unmap),      WAY(unmap_without_libc), WAY(map_over_the_middle),
        WAY(remap_onto), WAY(remap_away),         WAY(discard),
        WAY(free_lazily), WAY(fork_and_write),    WAY(attach_a_segment),
    };
    begin(MPI_THREAD_SINGLE);
    int at_start = registrations;
    long *buffer = map(NULL, BYTES);
    /* The stripes settle once every rail has answered. */
    for (int round = 0; round < REPEATS; round++)
        exchange(buffer);
    int at_first = registrations;
    for (int round = 0; round < REPEATS; round++)
        exchange(buffer);
    if (rank == 0)
        printf("first %d\nrepeated %d\n", at_first - at_start, registrations - at_first);

    for (size_t way = 0; way < sizeof ways / sizeof *ways; way++) {
        snprintf(situation, sizeof situation, "(%s)", ways[way].name);
        buffer = map(NULL, BYTES);
        exchange(buffer);
        ways[way].replace(buffer);
        exchange(buffer);
    }
    snprintf(situation, sizeof situation, "(trim_the_heap)");
    trim_the_heap();
    if (rank == 0)
        puts("ok");
    return MPI_Finalize();
}
