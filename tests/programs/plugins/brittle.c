/* An mtl for a job of one. It matches nothing, fails sends with tag 1, and is lost after a send with
 * tag 2. */
#include <string.h>
#include <trunkline/plugin.h>

enum { FAILS = 1, BREAKS = 2 };

static const TlHostTable *host;
static TlToken failing;
static bool is_lost;

static TlStatus send_tagged(void *, TlEndpoint, TlLabel label, TlBytes, bool, TlToken token)
{
    is_lost |= label.tag == BREAKS;
    if (label.tag == FAILS)
        failing = token;
    return label.tag == FAILS || is_lost ? TL_PENDING : TL_OK;
}

static TlStatus receive(void *, const TlReceive *) { return TL_PENDING; }

static TlStatus probe(void *, TlLabel, bool, TlFound *) { return TL_AGAIN; }

static void cancel(void *, TlToken) {}

static int32_t progress(void *, const TlSinkTable *sink, uint32_t)
{
    if (is_lost) {
        host->set_error(host->context, &(TlErrorInfo){TL_SCOPE_RAIL, 0, TL_TEXT("the card is gone")});
        return TL_FAILED;
    }
    TlToken token = failing;
    failing = 0;
    if (token)
        sink->complete(sink->context, token, TL_FAILED);
    return token != 0;
}

static const void *extension(void *, uint32_t id)
{
    static const TlTaggedTable tagged = {sizeof tagged, send_tagged, receive, probe, cancel};
    return id == TL_EXTENSION_TAGGED ? &tagged : NULL;
}

static TlBytes address(void *) { return TL_TEXT("here"); }

static TlStatus add_peer(void *, TlPeerTable *) { return TL_OK; }

static TlStatus send_inline(void *, TlEndpoint, TlHeader, TlBytes, uint32_t) { return TL_FAILED; }

static TlStatus open_component(const TlHostTable *given, void **)
{
    host = given;
    return TL_OK;
}

static TlStatus query(void *, const TlProcess *, const TlOfferTable *offers)
{
    TlModuleTable module = {
        .size = sizeof module,
        .figures = {.latency_ns = 1, .bandwidth_mbps = 1, .max_inline = 256},
        .address = address,
        .add_peer = add_peer,
        .send_inline = send_inline,
        .progress = progress,
        .extension = extension,
    };
    offers->offer(offers->context, &module);
    return TL_OK;
}

const TlComponentTable *trunkline_plugin(const TlHostTable *)
{
    static const TlComponentTable component = {
        .size = sizeof component,
        .version = TL_ABI_VERSION,
        .name = {(const uint8_t *)"brittle", 7},
        .open = open_component,
        .query = query,
    };
    return &component;
}
