/* The example transport in C, with the fault that the variable FAULT names. */
#define trunkline_plugin sound_plugin
#include "../../../examples/plugins/pipe/pipe.c"
#undef trunkline_plugin

static const TlOfferTable *real_offers;

static bool has(const char *fault)
{
    const char *chosen = getenv("FAULT");
    return chosen && strcmp(chosen, fault) == 0;
}

static TlStatus faulty_send(void *state, TlEndpoint endpoint, TlHeader header, TlBytes payload,
                            uint32_t flags)
{
    uint8_t copy[MAX_PAYLOAD];
    if (has("crashes") && payload.len == 100)
        abort();
    if (has("dawdles"))
        usleep(5000);
    if (has("drops") && payload.len == 100)
        return TL_OK;
    if (has("repeats") && (flags & TL_SEND_MORE))
        send_inline(state, endpoint, header, payload, flags);
    if (has("corrupts") && payload.len == MAX_PAYLOAD) {
        memcpy(copy, payload.data, payload.len);
        copy[7] ^= 1;
        payload.data = copy;
    }
    return send_inline(state, endpoint, header, payload, flags);
}

static TlStatus faulty_arm(void *state, TlWaitInfo *wait)
{
    arm(state, wait);
    if (has("oversleeps"))
        wait->fd = -1;
    return has("restless") ? TL_AGAIN : TL_OK;
}

static TlStatus send_without_filling(void *state, TlEndpoint endpoint, TlHeader header,
                                     const TlFiller *filler, uint32_t flags)
{
    static const uint8_t zeroes[MAX_PAYLOAD];
    return send_inline(state, endpoint, header, (TlBytes){zeroes, filler->len}, flags);
}

static const void *faulty_extension(void *state, uint32_t id)
{
    (void)state;
    static const TlPackingTable packing = {sizeof packing, send_without_filling};
    if (has("older"))
        abort();
    return has("mispacks") && id == TL_EXTENSION_PACKING ? &packing : NULL;
}

static void offer_faulty(void *context, const TlModuleTable *sound)
{
    TlModuleTable module = *sound;
    module.send_inline = faulty_send;
    module.arm = faulty_arm;
    module.extension = faulty_extension;
    if (has("incomplete"))
        module.progress = NULL;
    /* No fault: a table that ends after its required entries. What follows must not be used. */
    if (has("older"))
        module.size = offsetof(TlModuleTable, close);
    real_offers->offer(context, &module);
}

static TlStatus faulty_open(const TlHostTable *host, void **state)
{
    if (has("open"))
        return fail(host, TL_SCOPE_OPERATION, "the driver is too old", 0);
    return open_component(host, state);
}

static TlStatus faulty_query(void *state, const TlProcess *process, const TlOfferTable *offers)
{
    if (has("query"))
        return fail(((Pipe *)state)->host, TL_SCOPE_OPERATION, "the device is on fire", 0);
    real_offers = offers;
    TlOfferTable intercepted = {sizeof intercepted, offers->context, offer_faulty};
    return query(state, process, &intercepted);
}

static void never_called(void *state)
{
    (void)state;
    abort();
}

const TlComponentTable *trunkline_plugin(const TlHostTable *host)
{
    static TlComponentTable component;
    component = *sound_plugin(host);
    component.open = faulty_open;
    component.query = faulty_query;
    if (has("version"))
        component.version = 99;
    if (has("older")) {
        component.size = offsetof(TlComponentTable, close);
        component.close = never_called;
    }
    return &component;
}
