/* The example transport in C, with direct copies added, on a rail that flips bits.
 * DAMAGE says where: "headers", "payloads" or "copies". One in DAMAGE_EVERY is hit. */
#define trunkline_plugin sound_plugin
#include "../../../examples/plugins/pipe/pipe.c"
#undef trunkline_plugin

#include <sys/prctl.h>

static const TlOfferTable *real_offers;
static pid_t owners[1024]; /* by endpoint */

/* The generator has a fixed seed and shares no state with the program. */
static size_t below(size_t limit)
{
    static unsigned seed = 1;
    return (size_t)rand_r(&seed) % limit;
}

static void maybe_flip(const char *place, void *data, size_t len)
{
    if (len == 0 || strcmp(getenv("DAMAGE"), place) != 0)
        return;
    if (below((size_t)atoi(getenv("DAMAGE_EVERY"))) == 0)
        ((uint8_t *)data)[below(len)] ^= (uint8_t)(1 << below(8));
}

static TlStatus noisy_send(void *state, TlEndpoint endpoint, TlHeader header, TlBytes payload,
                           uint32_t flags)
{
    uint8_t copy[MAX_PAYLOAD];
    if (payload.len > 0)
        payload.data = memcpy(copy, payload.data, payload.len);
    maybe_flip("headers", &header, sizeof header);
    maybe_flip("payloads", copy, payload.len);
    return send_inline(state, endpoint, header, payload, flags);
}

static TlStatus add_owned_peer(void *state, TlPeerTable *peer)
{
    TlStatus status = add_peer(state, peer);
    if (status == TL_OK)
        sscanf((const char *)peer->addresses[0].data, "/proc/%d", &owners[peer->endpoint]);
    return status;
}

static TlStatus register_memory(void *state, uint8_t *base, size_t len, uint32_t memory,
                                uint32_t access, TlRegistration *registration)
{
    (void)state, (void)base, (void)len, (void)memory, (void)access;
    *registration = (TlRegistration){1, 1};
    return TL_OK;
}

static void deregister_memory(void *state, uint64_t handle)
{
    (void)state, (void)handle;
}

static TlStatus copy_directly(Pipe *self, TlEndpoint endpoint, const TlTransfer *transfer,
                              uint8_t *local, __typeof__(process_vm_readv) *call)
{
    struct iovec here = {local, transfer->len}, there = {(void *)transfer->remote, transfer->len};
    if (call(owners[endpoint], &here, 1, &there, 1, 0) != (ssize_t)transfer->len)
        return fail(self->host, TL_SCOPE_OPERATION, "cannot copy", errno);
    return TL_OK;
}

static TlStatus noisy_get(void *state, TlEndpoint endpoint, const TlTransfer *transfer)
{
    TlStatus status = copy_directly(state, endpoint, transfer, transfer->local, process_vm_readv);
    maybe_flip("copies", transfer->local, transfer->len);
    return status;
}

static TlStatus noisy_put(void *state, TlEndpoint endpoint, const TlTransfer *transfer)
{
    uint8_t *copy = memcpy(malloc(transfer->len), transfer->local, transfer->len);
    maybe_flip("copies", copy, transfer->len);
    TlStatus status = copy_directly(state, endpoint, transfer, copy, process_vm_writev);
    free(copy);
    return status;
}

static const void *extension(void *state, uint32_t id)
{
    (void)state;
    static const TlRdmaTable rdma = {sizeof rdma, register_memory, deregister_memory, noisy_get,
                                     noisy_put};
    return id == TL_EXTENSION_RDMA ? &rdma : NULL;
}

static void offer_noisy(void *context, const TlModuleTable *sound)
{
    TlModuleTable module = *sound;
    module.figures.rdma_threshold = 1 << 16;
    module.add_peer = add_owned_peer;
    module.send_inline = noisy_send;
    module.extension = extension;
    real_offers->offer(context, &module);
}

static TlStatus noisy_query(void *state, const TlProcess *process, const TlOfferTable *offers)
{
    /* Lets the launcher's other children in, where Yama would not. */
    prctl(PR_SET_PTRACER, getppid());
    real_offers = offers;
    TlOfferTable intercepted = {sizeof intercepted, offers->context, offer_noisy};
    return query(state, process, &intercepted);
}

const TlComponentTable *trunkline_plugin(const TlHostTable *host)
{
    static TlComponentTable component;
    component = *sound_plugin(host);
    component.query = noisy_query;
    return &component;
}
