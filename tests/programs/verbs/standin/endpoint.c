/* Reaches into the process that opened a device: its memory, its pipes, and whether it lives. */
#include "state.h"
#include <fcntl.h>
#include <sys/prctl.h>

/* No process id comes round again this fast. */
enum { TRUSTED_NS = 10000000 };

static uint64_t cookie;
static pid_t own_pid;

/* One descriptor for both ends, so that a writer never meets a pipe without a reader. */
static int reopen_pipe(pid_t pid, int pipe, int flags)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, pipe);
    return open(path, O_RDWR | O_CLOEXEC | flags);
}

int open_pipe(void)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return -1;
    int both = reopen_pipe(getpid(), ends[0], 0);
    close(ends[0]);
    close(ends[1]);
    return both;
}

Endpoint *open_endpoint(Adapter *adapter)
{
    int event_pipe = open_pipe();
    if (event_pipe < 0)
        return NULL;
    if (own_pid != getpid()) {
        own_pid = getpid();
        cookie = now_ns();
        /* Under Yama, peers could not otherwise copy into this process. */
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    }
    Endpoint *endpoint = &fabric->endpoints[ALLOCATE(endpoint)];
    init_lock(&endpoint->lock);
    endpoint->pid = own_pid;
    endpoint->event_pipe = event_pipe;
    endpoint->cookie = cookie;
    endpoint->cookie_address = (uintptr_t)&cookie;
    endpoint->adapter = adapter - fabric->adapters;
    return endpoint;
}

void retire(Endpoint *endpoint)
{
    if (!atomic_exchange(&endpoint->gone, true))
        for (int gauge = 0; gauge < GAUGE_COUNT; gauge++)
            adapter_of(endpoint)->counters[gauge] -= endpoint->held[gauge];
}

bool copy_pieces(Endpoint *endpoint, Direction direction, const struct iovec *here, int here_count,
                 const struct iovec *there, int there_count)
{
    ssize_t length = 0;
    for (int piece = 0; piece < here_count; piece++)
        length += here[piece].iov_len;
    ssize_t copied = (direction == STORE ? process_vm_writev : process_vm_readv)(
        endpoint->pid, here, here_count, there, there_count, 0);
    if (copied < 0 && errno == ESRCH)
        retire(endpoint);
    return copied == length;
}

bool copy(Endpoint *endpoint, Direction direction, void *here, uint64_t there, size_t length)
{
    if (endpoint->pid == own_pid && endpoint->cookie == cookie) {
        memcpy(direction == STORE ? (void *)there : here, direction == STORE ? here : (void *)there,
               length);
        return true;
    }
    return copy_pieces(endpoint, direction, &(struct iovec){here, length}, 1,
                       &(struct iovec){(void *)there, length}, 1);
}

static bool holds_cookie(Endpoint *endpoint)
{
    uint64_t found = 0;
    if (!copy(endpoint, FETCH, &found, endpoint->cookie_address, sizeof found) && errno == EPERM)
        die("this process may not read process %d; it needs the right to trace it", endpoint->pid);
    if (found != endpoint->cookie)
        retire(endpoint);
    return !endpoint->gone;
}

bool is_alive(Endpoint *endpoint)
{
    if (endpoint->gone)
        return false;
    int64_t now = now_ns();
    if (now - endpoint->seen_alive < TRUSTED_NS)
        return true;
    endpoint->seen_alive = now;
    return holds_cookie(endpoint);
}

void retire_the_dead(const Adapter *adapter)
{
    for (uint32_t index = 1; index <= fabric->endpoint_count; index++) {
        Endpoint *endpoint = &fabric->endpoints[index];
        if (adapter_of(endpoint) == adapter && !endpoint->gone)
            holds_cookie(endpoint);
    }
}

void write_pipe(Endpoint *endpoint, int pipe, Event event)
{
    if (!is_alive(endpoint))
        return;
    int fd = reopen_pipe(endpoint->pid, pipe, O_NONBLOCK);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE))
        die("no descriptor is free to wake process %d", endpoint->pid);
    if (fd < 0)
        return;
    while (write(fd, &event, sizeof event) < 0)
        if (fcntl(fd, F_SETPIPE_SZ, 2 * fcntl(fd, F_GETPIPE_SZ)) < 0) {
            violation(0, "process %d leaves its events unread", endpoint->pid);
            break;
        }
    close(fd);
}

void raise_event(Endpoint *endpoint, enum ibv_event_type type, uint32_t element)
{
    write_pipe(endpoint, endpoint->event_pipe, (Event){type, element});
}
