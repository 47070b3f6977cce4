/* Maps the shared state, and holds the helpers that every other file uses. */
#include "standin.h"
#include "state.h"
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <time.h>

Fabric *fabric;
const char *fabric_folder;

static _Atomic long violation_count;
static char last_violation[512];

static int open_in_folder(const char *name, int flags)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", fabric_folder, name);
    int fd = open(path, flags | O_CLOEXEC, 0666);
    if (fd < 0)
        die("cannot open %s: %m", path);
    return fd;
}

static void map_state(void)
{
    const char *folder = getenv("STANDIN_FABRIC");
    if (!folder)
        die("STANDIN_FABRIC is not set; see standin.h");
    fabric_folder = strdup(folder);
    int fd = open_in_folder("state", O_RDWR);
    fabric = mmap(NULL, sizeof *fabric, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (fabric == MAP_FAILED)
        die("cannot map the fabric's state: %m");
    madvise(fabric, sizeof *fabric, MADV_DONTDUMP);
    close(fd);
}

void attach(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, map_state);
}

uint32_t allocate(_Atomic uint32_t *used, uint32_t count, size_t capacity, const char *kind)
{
    size_t first = atomic_fetch_add(used, count) + 1;
    if (first + count > capacity)
        die("the fabric has used up its %zu records of the kind `%s`", capacity, kind);
    return first;
}

void init_lock(pthread_mutex_t *mutex)
{
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(mutex, &kind);
}

pthread_mutex_t *lock(pthread_mutex_t *mutex)
{
    if (pthread_mutex_lock(mutex) == EOWNERDEAD)
        pthread_mutex_consistent(mutex);
    return mutex;
}

void unlock(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

void die(const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "stand-in libibverbs: %s\n", text);
    _exit(70);
}

int violation(int error, const char *format, ...)
{
    char text[sizeof last_violation];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    strcpy(last_violation, text);
    violation_count++;
    int fd = open_in_folder("violations", O_WRONLY | O_APPEND | O_CREAT);
    dprintf(fd, "process %d: %s\n", getpid(), text);
    close(fd);
    dprintf(STDERR_FILENO, "stand-in libibverbs: violation: %s\n", text);
    return errno = error;
}

EXPORTED long standin_violations(const char **last)
{
    if (last)
        *last = last_violation;
    return violation_count;
}

int64_t now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

void pause_ns(int64_t time)
{
    nanosleep(&(struct timespec){time / 1000000000, time % 1000000000}, NULL);
}

/* SplitMix64, with a stream for each seed and rank. */
uint64_t random_below(uint64_t limit)
{
    static _Atomic uint64_t draws;
    if (!draws) {
        const char *rank = getenv("PMI_RANK");
        draws = (rank ? strtoull(rank, NULL, 10) : fabric->endpoint_count) << 40;
    }
    uint64_t bits = ++draws * 0x9e3779b97f4a7c15 + fabric->noise.seed * 0xd1342543de82ef95;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (bits ^ bits >> 31) % limit;
}
