/* Preloaded, this answers as a kernel with 2,048 processors does, and prints each new mask. */
#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <stdio.h>

enum { CPUS = 2048 };

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *mask) {
    if (size < CPU_ALLOC_SIZE(CPUS)) {
        errno = EINVAL;
        return -1;
    }
    CPU_ZERO_S(size, mask);
    for (int cpu = 0; cpu < CPUS; cpu++)
        CPU_SET_S(cpu, size, mask);
    return 0;
}

int sched_setaffinity(pid_t pid, size_t size, const cpu_set_t *mask) {
    int last = CPUS - 1;
    while (last > 0 && !CPU_ISSET_S(last, size, mask))
        last--;
    dprintf(1, "%d up to %d\n", CPU_COUNT_S(size, mask), last);
    return 0;
}
