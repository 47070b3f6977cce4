/* Where an address leads, and whether packets get there. */
#include "objects.h"
#include <netinet/in.h>

static bool is_ipv4(const union ibv_gid *gid)
{
    return IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)gid);
}

/* The index under which `to` receives what `from` sends to `wanted`, or -1. */
static int receiving_gid(const Port *from, const Port *to, const struct ibv_ah_attr *wanted)
{
    const Gid *source = &from->gids[wanted->is_global ? wanted->grh.sgid_index : 0];
    bool is_routed = source->version == 2 && wanted->grh.hop_limit > 1 &&
                     !IN6_IS_ADDR_LINKLOCAL((const struct in6_addr *)&wanted->grh.dgid);
    if (to->fabric != from->fabric || to->link != from->link ||
        (to->subnet != from->subnet && !is_routed) || (!from->link && to->lid != wanted->dlid))
        return -1;
    if (!wanted->is_global)
        return to->grh_required ? -1 : 0;
    for (int index = 0; index < TABLE_SIZE; index++)
        if (!memcmp(&to->gids[index].value, &wanted->grh.dgid, sizeof wanted->grh.dgid) &&
            to->gids[index].version == source->version)
            return index;
    return -1;
}

static int check_address(const Port *from, const struct ibv_ah_attr *wanted)
{
    const struct ibv_global_route *route = &wanted->grh;
    if (wanted->sl > 15)
        return violation(EINVAL, "an address has the service level %d", wanted->sl);
    if (!from->link && !wanted->dlid)
        return violation(EINVAL, "an InfiniBand address has the LID 0");
    if (!wanted->is_global)
        return from->link || from->grh_required
                   ? violation(EINVAL, "an address lacks the GRH that its port requires")
                   : 0;
    if (route->sgid_index >= TABLE_SIZE || !from->gids[route->sgid_index].value.global.interface_id)
        return violation(EINVAL, "an address names the empty GID entry %d", route->sgid_index);
    if (from->link && is_ipv4(&from->gids[route->sgid_index].value) != is_ipv4(&route->dgid))
        return errno = EINVAL;
    return 0;
}

int resolve_path(struct ibv_context *context, const struct ibv_ah_attr *wanted, Path *path)
{
    Port *from = port_of(context, wanted->port_num);
    if (!from || check_address(from, wanted))
        return errno;
    *path = (Path){.from = from - fabric->ports, .dlid = from->link ? 0 : wanted->dlid,
                   .service_level = wanted->sl, .global = wanted->is_global,
                   .gid_changes = from->gid_changes};
    if (wanted->is_global) {
        path->sgid_index = wanted->grh.sgid_index;
        path->traffic_class =
            from->global_tclass >= 0 ? from->global_tclass : wanted->grh.traffic_class;
    }
    for (uint32_t to = 1; to <= fabric->port_count && !path->to; to++) {
        int index = receiving_gid(from, &fabric->ports[to], wanted);
        if (index >= 0)
            path->to = to, path->dgid_index = index;
    }
    note_in_use(from, C_traffic_class, path->traffic_class);
    note_in_use(from, C_gid_index, path->sgid_index);
    note_in_use(from, C_service_level, path->service_level);
    /* On Ethernet the kernel looks for the neighbour at once. */
    return from->link && !leads_there(path) && !is_lossy(path) ? errno = ETIMEDOUT : 0;
}

static bool is_up(const Port *port)
{
    return port->state == IBV_PORT_ACTIVE && !fabric->adapters[port->adapter].failed;
}

bool is_cut(const Path *path)
{
    return path->from != path->to && (fabric->ports[path->from].cut || fabric->ports[path->to].cut);
}

/* Switches go by the DSCP, which leaves out the two bits of ECN. */
bool is_lossy(const Path *path)
{
    long lossless = fabric->ports[path->from].lossless;
    return path->to && lossless >= 0 && lossless >> 2 != path->traffic_class >> 2;
}

bool leads_there(const Path *path)
{
    const Port *from = &fabric->ports[path->from], *to = &fabric->ports[path->to];
    return path->to && is_up(from) && is_up(to) && to->lid == path->dlid &&
           path->gid_changes == from->gid_changes && !(from->lossy && is_lossy(path));
}

bool is_swallowed(uint16_t port, size_t length)
{
    size_t black_hole = fabric->ports[port].black_hole;
    return black_hole && length >= black_hole;
}

bool pkeys_match(uint16_t one, uint16_t other)
{
    enum { FULL_MEMBER = 0x8000, PARTITION = 0x7fff };
    return one & PARTITION && !((one ^ other) & PARTITION) && (one | other) & FULL_MEMBER;
}

EXPORTED struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *wanted)
{
    HOLD(&process_lock);
    Endpoint *endpoint = endpoint_of(pd->context);
    Path path;
    if (injected_error(pd->context, __func__) || resolve_path(pd->context, wanted, &path) ||
        !take_within(endpoint, C_address_handles, adapter_of(endpoint)->max_ah, "max_ah"))
        return NULL;
    count(adapter_of(endpoint), C_created_address_handles, 1);
    ((Domain *)pd)->children++;
    AddressHandle *handle = malloc(sizeof *handle);
    *handle = (AddressHandle){.ah = {.context = pd->context, .pd = pd}, .path = path};
    return &handle->ah;
}

EXPORTED int ibv_destroy_ah(struct ibv_ah *ah)
{
    HOLD(&process_lock);
    AddressHandle *handle = (AddressHandle *)ah;
    QueuePair *user = handle->sequence ? find_queue_pair(ah->context, handle->qp_number) : NULL;
    if (user && user->pair->state == IBV_QPS_RTS && user->retired < handle->sequence)
        violation(0, "ibv_destroy_ah: the completion of a send that uses it has not been polled");
    move_gauge(endpoint_of(ah->context), C_address_handles, -1);
    ((Domain *)ah->pd)->children--;
    free(handle);
    return 0;
}
