/* Devices, their attributes, their events and their protection domains. */
#include "objects.h"
#include <endian.h>

#undef ibv_get_device_list
#undef ibv_query_port

pthread_mutex_t process_lock = PTHREAD_MUTEX_INITIALIZER;

typedef struct {
    struct ibv_device device;
    Adapter *adapter;
} Listed;

int planned_failure(Adapter *adapter, const char *verb)
{
    for (uint32_t index = 0; index < adapter->failure_count; index++) {
        PlannedFailure *failure = &adapter->failures[index];
        if (failure->countdown <= 0 || strcmp(failure->verb, verb))
            continue;
        long left = failure->countdown--;
        if (left > 0 && left <= failure->repeats)
            return errno = ENOMEM;
    }
    return 0;
}

int injected_error(struct ibv_context *context, const char *verb)
{
    Adapter *adapter = adapter_of(endpoint_of(context));
    return adapter->failed ? errno = EIO : planned_failure(adapter, verb);
}

static void own_host(char *host)
{
    const char *named = getenv("STANDIN_HOST"), *rank = getenv("PMI_RANK");
    const char *ranks_per_host = getenv("STANDIN_RANKS_PER_HOST");
    if (named)
        snprintf(host, NAME_SIZE, "%s", named);
    else if (ranks_per_host)
        snprintf(host, NAME_SIZE, "host%d", (rank ? atoi(rank) : 0) / MAX(atoi(ranks_per_host), 1));
    else
        gethostname(host, NAME_SIZE - 1);
}

EXPORTED struct ibv_device **ibv_get_device_list(int *count)
{
    char host[NAME_SIZE] = "";
    attach();
    own_host(host);
    add_host(host);
    HOLD(&fabric->lock);
    struct ibv_device **list = calloc(fabric->adapter_count + 1, sizeof *list);
    int found = 0;
    for (uint32_t index = 1; index <= fabric->adapter_count; index++) {
        Adapter *adapter = &fabric->adapters[index];
        if (strcmp(adapter->host, host))
            continue;
        Listed *listed = calloc(1, sizeof *listed);
        listed->adapter = adapter;
        listed->device.node_type = adapter->transport ? IBV_NODE_RNIC : IBV_NODE_CA;
        listed->device.transport_type = adapter->transport;
        strcpy(listed->device.name, adapter->name);
        sprintf(listed->device.dev_name, "uverbs%d", found);
        sysfs_folder(adapter, listed->device.ibdev_path, sizeof listed->device.ibdev_path);
        list[found++] = &listed->device;
    }
    if (count)
        *count = found;
    return list;
}

EXPORTED void ibv_free_device_list(struct ibv_device **list)
{
    for (struct ibv_device **device = list; *device; device++)
        free(*device);
    free(list);
}

EXPORTED const char *ibv_get_device_name(struct ibv_device *device)
{
    return device->name;
}

EXPORTED int ibv_fork_init(void)
{
    return 0;
}

EXPORTED enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return IBV_FORK_UNNEEDED;
}

EXPORTED int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    if (injected_error(context, __func__))
        return errno;
    const Adapter *adapter = adapter_of(endpoint_of(context));
    uint64_t guid = htobe64(0x0002c90300000000 + (adapter - fabric->adapters));
    *attr = (struct ibv_device_attr){
        .fw_ver = "stand-in",
        .node_guid = guid,
        .sys_image_guid = guid,
        .max_mr_size = adapter->max_mr_size,
        .page_size_cap = ~0xfffULL,
        .max_qp = adapter->max_qp,
        .max_qp_wr = adapter->max_qp_wr,
        .device_cap_flags = IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_RC_RNR_NAK_GEN,
        .max_sge = adapter->max_sge,
        .max_sge_rd = adapter->max_sge,
        .max_cq = adapter->max_cq,
        .max_cqe = adapter->max_cqe,
        .max_mr = adapter->max_mr,
        .max_pd = 1 << 23,
        .max_qp_rd_atom = adapter->rd_atom,
        .max_res_rd_atom = adapter->rd_atom * adapter->max_qp,
        .max_qp_init_rd_atom = adapter->rd_atom,
        .atomic_cap = adapter->atomic_cap,
        .max_ah = adapter->max_ah,
        .max_srq = adapter->max_srq,
        .max_srq_wr = adapter->max_srq_wr,
        .max_srq_sge = adapter->max_sge,
        .max_pkeys = TABLE_SIZE,
        .local_ca_ack_delay = 16,
        .phys_port_cnt = adapter->port_count,
    };
    return 0;
}

static int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
                           struct ibv_device_attr_ex *attr, size_t size)
{
    if (size < sizeof attr->orig_attr || (input && input->comp_mask))
        return violation(EINVAL, "query_device_ex: a size of %zu, or a comp_mask", size);
    struct ibv_device_attr_ex all = {0};
    if (ibv_query_device(context, &all.orig_attr))
        return errno;
    all.phys_port_cnt_ex = all.orig_attr.phys_port_cnt;
    if (adapter_of(endpoint_of(context))->odp) {
        all.odp_caps.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT;
        all.odp_caps.per_transport_caps.ud_odp_caps = IBV_ODP_SUPPORT_SEND;
        all.odp_caps.per_transport_caps.rc_odp_caps =
            IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_WRITE |
            IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC | IBV_ODP_SUPPORT_SRQ_RECV;
    }
    memset(attr, 0, size);
    memcpy(attr, &all, MIN(size, sizeof all));
    return 0;
}

Port *port_of(struct ibv_context *context, unsigned number)
{
    const Adapter *adapter = adapter_of(endpoint_of(context));
    if (number >= 1 && number <= adapter->port_count)
        return &fabric->ports[adapter->first_port + number - 1];
    violation(EINVAL, "%s has no port %u", adapter->name, number);
    return NULL;
}

enum ibv_mtu active_mtu(const Port *port)
{
    return __builtin_ctzl(port->mtu) - 7;
}

static int pkey_table_length(const Port *port)
{
    return port->link ? 1 : TABLE_SIZE;
}

EXPORTED int ibv_query_port(struct ibv_context *context, uint8_t number,
                            struct _compat_ibv_port_attr *attr)
{
    static const uint8_t widths[] = {[1] = 1, [2] = 16, [4] = 2, [8] = 4, [12] = 8};
    const Port *port = port_of(context, number);
    if (!port || injected_error(context, __func__))
        return errno;
    struct ibv_port_attr all = {
        .state = port->state,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = active_mtu(port),
        .gid_tbl_len = TABLE_SIZE,
        .max_msg_sz = port->max_msg_sz,
        .pkey_tbl_len = pkey_table_length(port),
        .lid = port->lid,
        .sm_lid = !port->link,
        .active_width = widths[port->width % LENGTH(widths)],
        /* XDR does not fit this field, and shows as NDR. */
        .active_speed = 1 << MIN(port->speed, 7),
        .phys_state = port->state == IBV_PORT_DOWN ? 2 : 5,
        .link_layer = port->link ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
        .flags = port->link || port->grh_required ? IBV_QPF_GRH_REQUIRED : 0,
    };
    memcpy(attr, &all, offsetof(struct ibv_port_attr, port_cap_flags2));
    return 0;
}

EXPORTED int ibv_query_gid(struct ibv_context *context, uint8_t number, int index, union ibv_gid *gid)
{
    const Port *port = port_of(context, number);
    if (!port || injected_error(context, __func__))
        return -1;
    if (index < 0 || index >= TABLE_SIZE)
        return errno = EINVAL, -1;
    *gid = port->gids[index].value;
    return 0;
}

EXPORTED int ibv_query_pkey(struct ibv_context *context, uint8_t number, int index, __be16 *pkey)
{
    const Port *port = port_of(context, number);
    if (!port || injected_error(context, __func__))
        return -1;
    if (index < 0 || index >= pkey_table_length(port))
        return errno = EINVAL, -1;
    *pkey = htobe16(port->pkeys[index]);
    return 0;
}

EXPORTED struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    HOLD(&process_lock);
    Adapter *adapter = ((Listed *)device)->adapter;
    if (adapter->failed)
        return null_with(EIO);
    Endpoint *endpoint = planned_failure(adapter, __func__) ? NULL : open_endpoint(adapter);
    if (!endpoint)
        return NULL;
    if (adapter->atomic_cap == IBV_ATOMIC_GLOB)
        serve_atomics();
    Context *context = calloc(1, sizeof *context);
    context->device = *device;
    context->endpoint = endpoint;
    context->verbs.sz = sizeof context->verbs;
    context->verbs.query_device_ex = query_device_ex;
    context->verbs.context = (struct ibv_context){
        .device = &context->device,
        .ops = {.poll_cq = poll_cq,
                .req_notify_cq = req_notify_cq,
                .post_srq_recv = post_srq_recv,
                .post_send = standin_post_send,
                .post_recv = post_recv},
        .cmd_fd = -1,
        .async_fd = endpoint->event_pipe,
        .num_comp_vectors = 1,
        .abi_compat = __VERBS_ABI_IS_EXTENDED,
    };
    return &context->verbs.context;
}

EXPORTED int ibv_close_device(struct ibv_context *public)
{
    HOLD(&process_lock);
    Context *context = context_of(public);
    if (context->children)
        return violation(EBUSY, "ibv_close_device: %d objects remain", context->children), -1;
    HOLD(&context->endpoint->lock);
    retire(context->endpoint);
    close(public->async_fd);
    free(context);
    return 0;
}

EXPORTED struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    HOLD(&process_lock);
    if (injected_error(context, __func__))
        return NULL;
    Domain *domain = calloc(1, sizeof *domain);
    domain->pd = (struct ibv_pd){context, ++fabric->domain_count};
    context_of(context)->children++;
    return &domain->pd;
}

EXPORTED int ibv_dealloc_pd(struct ibv_pd *pd)
{
    HOLD(&process_lock);
    if (((Domain *)pd)->children)
        return violation(EBUSY, "ibv_dealloc_pd: %d objects remain", ((Domain *)pd)->children);
    context_of(pd->context)->children--;
    free(pd);
    return 0;
}
