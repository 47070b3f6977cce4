/* The example transport in C, with the fault that the variable FAULT or the parameter fault names. */
#define trunkline_plugin sound_plugin
#include "../../../examples/plugins/pipe/pipe.c"
#undef trunkline_plugin

#include <poll.h>

static const TlOfferTable *real_offers;
static char parameter[32];

static bool has(const char *fault)
{
    const char *chosen = getenv("FAULT");
    return strcmp(chosen ? chosen : parameter, fault) == 0;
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

static TlStatus faulty_packing(void *state, TlEndpoint endpoint, TlHeader header,
                               const TlFiller *filler, uint32_t flags)
{
    uint8_t packed[MAX_PAYLOAD] = {0};
    /* A frame may be filled only if it is taken, so first see that the pipe has room. */
    struct pollfd room = {.fd = (int)endpoint, .events = POLLOUT};
    if (poll(&room, 1, 0) != 1) {
        ((Pipe *)state)->was_refused = true;
        return TL_AGAIN;
    }
    if (!has("mispacks"))
        filler->fill(filler->context, packed);
    return send_inline(state, endpoint, header, (TlBytes){packed, filler->len}, flags);
}

static uint32_t later_entry(void)
{
    return 42;
}

static const void *faulty_extension(void *state, uint32_t id)
{
    (void)state;
    /* The packing table of the first release, followed by an entry that a later one might add. */
    static struct {
        uint32_t size;
        __typeof__(faulty_packing) *send_packed;
        uint32_t (*later)(void);
    } packing = {0, faulty_packing, later_entry};
    if (has("older"))
        abort();
    if (has("cut_extension"))
        packing.size = 12;
    else if (has("mispacks") || has("first_extension"))
        packing.size = 16;
    else if (has("newer"))
        packing.size = sizeof packing;
    else
        return NULL;
    return id == TL_EXTENSION_PACKING ? &packing : NULL;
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
    if (has("cut_module"))
        module.size = offsetof(TlModuleTable, figures);
    if (has("narrow"))
        module.figures.max_inline = 255;
    /* No fault: a table with entries that this release does not know. */
    struct {
        TlModuleTable known;
        uint32_t (*later)(void);
    } longer = {module, later_entry};
    if (has("newer"))
        longer.known.size = sizeof longer;
    real_offers->offer(context, &longer.known);
}

static TlStatus faulty_open(const TlHostTable *host, void **state)
{
    TlParam fault = {.name = TL_TEXT("fault"), .kind = TL_PARAM_TEXT, .help = TL_TEXT("The fault")};
    if (host->param(host->context, &fault) != TL_OK)
        return TL_FAILED;
    snprintf(parameter, sizeof parameter, "%.*s", (int)fault.text.len, fault.text.data);
    if (has("open"))
        return fail(host, TL_SCOPE_OPERATION, "the driver is too old", 0);
    return open_component(host, state);
}

static TlStatus faulty_query(void *state, const TlProcess *process, const TlOfferTable *offers)
{
    if (has("query"))
        return fail(((Pipe *)state)->host, TL_SCOPE_OPERATION, "the device is on fire", 0);
    if (has("status"))
        return 7;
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
    if (has("cut_component"))
        component.size = offsetof(TlComponentTable, name);
    if (has("misnamed"))
        component.name = TL_TEXT("tube");
    if (has("no_query"))
        component.query = NULL;
    return has("no_table") ? NULL : &component;
}
