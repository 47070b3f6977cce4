/* A complete transport in C. Each process reads one pipe, which its peers open through /proc.
 * The kernel never splits a write of up to PIPE_BUF bytes, so frames of different senders do not
 * mix, and it lets only the same user in.
 *
 *   cc -shared -fPIC -O2 -I PREFIX/include pipe.c -o mca_btl_pipe.so
 *   trunkline-info --check-plugin mca_btl_pipe.so
 *   mpirun -n 2 --mca mca_base_component_path "$PWD" --mca btl self,pipe ./app
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include <trunkline/plugin.h>

/* Goes before each payload. */
typedef struct {
    TlPeerId sender;
    TlHeader header;
    size_t len;
} Prefix;

enum { MAX_PAYLOAD = PIPE_BUF - sizeof(Prefix) };

/* There is one module, so the component and the module share this state. */
typedef struct {
    const TlHostTable *host;
    int64_t capacity;
    TlProcess process;
    int ends[2];
    char path[64];
    bool was_refused; /* whether a send has returned TL_AGAIN since the last sleep */
} Pipe;

/* Records why a call fails. `error` is an errno value, or 0. */
static TlStatus fail(const TlHostTable *host, uint32_t scope, const char *action, int error)
{
    char text[200];
    snprintf(text, sizeof text, "%s%s%s", action, error ? ": " : "", error ? strerror(error) : "");
    TlErrorInfo info = {scope, error, {(const uint8_t *)text, strlen(text)}};
    host->set_error(host->context, &info);
    return TL_FAILED;
}

static TlBytes address(void *state)
{
    Pipe *self = state;
    return (TlBytes){(const uint8_t *)self->path, strlen(self->path) + 1};
}

/* An endpoint is a descriptor of the peer's pipe. */
static TlStatus add_peer(void *state, TlPeerTable *peer)
{
    Pipe *self = state;
    TlBytes path = peer->addresses[0];
    if (peer->process.host != self->process.host)
        return fail(self->host, TL_SCOPE_OPERATION, "the peer is on another host", 0);
    if (path.len == 0 || path.data[path.len - 1] != '\0')
        return fail(self->host, TL_SCOPE_OPERATION, "the peer's address is malformed", 0);

    /* With a reading end of our own, the peer's exit cannot raise SIGPIPE here. */
    int fd = open((const char *)path.data, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return fail(self->host, TL_SCOPE_OPERATION, "cannot open the peer's pipe", errno);
    peer->endpoint = (TlEndpoint)fd;
    return TL_OK;
}

static void remove_peer(void *state, TlEndpoint endpoint)
{
    (void)state;
    close((int)endpoint);
}

static TlStatus send_inline(void *state, TlEndpoint endpoint, TlHeader header, TlBytes payload,
                            uint32_t flags)
{
    (void)flags;
    Pipe *self = state;
    Prefix prefix = {self->process.id, header, payload.len};
    struct iovec parts[] = {{&prefix, sizeof prefix}, {(void *)payload.data, payload.len}};
    if (writev((int)endpoint, parts, 2) >= 0)
        return TL_OK;
    if (errno != EAGAIN)
        return fail(self->host, TL_SCOPE_PEER, "cannot write to the peer's pipe", errno);
    self->was_refused = true;
    return TL_AGAIN;
}

static int32_t progress(void *state, const TlSinkTable *sink, uint32_t flags)
{
    (void)flags;
    Pipe *self = state;
    Prefix prefix;
    uint8_t payload[MAX_PAYLOAD];
    int32_t count = 0;

    /* The limit stops a fast sender from keeping the host in here. */
    while (count < 32 && read(self->ends[0], &prefix, sizeof prefix) > 0) {
        if (prefix.len > MAX_PAYLOAD
            || read(self->ends[0], payload, prefix.len) != (ssize_t)prefix.len)
            return fail(self->host, TL_SCOPE_RAIL, "the pipe holds a broken frame", 0);
        count++;
        TlBytes bytes = {payload, prefix.len};
        if (sink->deliver(sink->context, prefix.sender, prefix.header, bytes) == TL_FLOW_ENOUGH)
            break;
    }
    return count;
}

static TlStatus arm(void *state, TlWaitInfo *wait)
{
    /* Our pipe tells of frames, but not of room at a peer, so a refused sender only naps. */
    Pipe *self = state;
    wait->fd = self->ends[0];
    wait->timeout_ms = self->was_refused ? 1 : -1;
    self->was_refused = false;
    return TL_OK;
}

static void close_module(void *state)
{
    Pipe *self = state;
    close(self->ends[0]);
    close(self->ends[1]);
}

static TlStatus open_component(const TlHostTable *host, void **state)
{
    /* Users know this as btl_pipe_capacity. */
    TlParam capacity = {
        .name = TL_TEXT("capacity"),
        .kind = TL_PARAM_SIZE,
        .default_value = TL_TEXT("256k"),
        .help = TL_TEXT("How many bytes each process's pipe holds."),
    };
    if (host->param(host->context, &capacity) != TL_OK)
        return TL_FAILED;
    if (capacity.number < PIPE_BUF || capacity.number > 1 << 20)
        return fail(host, TL_SCOPE_SETTINGS, "btl_pipe_capacity must be from 4k to 1m", 0);

    Pipe *self = malloc(sizeof *self);
    if (!self)
        return fail(host, TL_SCOPE_OPERATION, "cannot allocate the component", errno);
    *self = (Pipe){.host = host, .capacity = capacity.number};
    *state = self;
    return TL_OK;
}

static TlStatus query(void *state, const TlProcess *process, const TlOfferTable *offers)
{
    Pipe *self = state;
    if (pipe2(self->ends, O_NONBLOCK | O_CLOEXEC) < 0)
        return fail(self->host, TL_SCOPE_OPERATION, "cannot make a pipe", errno);
    /* Past the user's quota this fails, and the pipe works at its usual size. */
    fcntl(self->ends[0], F_SETPIPE_SZ, (int)self->capacity);
    snprintf(self->path, sizeof self->path, "/proc/%d/fd/%d", (int)getpid(), self->ends[1]);
    self->process = *process;

    TlModuleTable module = {
        .size = sizeof module,
        .state = self,
        .figures = {
            .latency_ns = 2000,
            .bandwidth_mbps = 10000,
            .exclusivity = 1000, /* above tcp and below shared memory */
            .eager_limit = MAX_PAYLOAD,
            .max_inline = MAX_PAYLOAD,
        },
        .address = address,
        .add_peer = add_peer,
        .send_inline = send_inline,
        .progress = progress,
        .close = close_module,
        .remove_peer = remove_peer,
        .arm = arm,
    };
    offers->offer(offers->context, &module);
    return TL_OK;
}

const TlComponentTable *trunkline_plugin(const TlHostTable *host)
{
    (void)host;
    static const TlComponentTable component = {
        .size = sizeof component,
        .version = TL_ABI_VERSION,
        .name = {(const uint8_t *)"pipe", 4},
        .open = open_component,
        .query = query,
        .close = free,
    };
    return &component;
}
