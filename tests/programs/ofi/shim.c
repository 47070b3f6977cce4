/* A libfabric.so.1 for the tests, which makes the real one's tcp;ofi_rxm look like a provider that
 * needs hardware. It offers what that provider does, and aborts when the caller breaks its rules.
 *
 * SHIM_PROVIDER names a row of `providers`, and SHIM_LIBRARY the real library. A process has one
 * endpoint. When it closes, a line on stderr says how it was used. Receives of SHIM_FLUSH bytes are
 * cancelled unasked, as those of a broken connection are. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RULE(condition) ((condition) ? (void)0 : broken(#condition))
#define REAL(function) ((__typeof__(function) *)dlsym(library, #function))
#define KEYS (FI_MR_ALLOCATED | FI_MR_PROV_KEY)
/* The real provider holds no more receives, so no row can. */
#define DEEPEST (1 << 16)

typedef struct {
    const char *row, *name, *domain;
    /* The release that the library claims, and the newest API that the provider serves, if older. */
    uint32_t release, newest;
    int adapters, tag_bits;
    /* The bits of a tag when there is completion data; 0 if there can be none. */
    int tag_bits_with_data;
    /* What it needs, and what it takes up when that is offered. */
    int mr_mode, optional_mr_mode;
    uint64_t mode;
    size_t receives, most_receives, largest, inject_size;
    /* The variable with the job's key, and the length of that. */
    const char *key;
    size_t key_len;
    /* Every so many posts find no room. */
    unsigned busy_every;
} Provider;

static const Provider providers[] = {
    {"psm2", "psm2", "hfi1_%d", FI_VERSION(1, 17), .adapters = 2, .tag_bits = 64,
     .tag_bits_with_data = 60, .mode = FI_CONTEXT, .receives = DEEPEST, .most_receives = DEEPEST,
     .largest = 0xfffff000, .inject_size = 64, .key = "FI_PSM2_UUID", .key_len = 36},
    {"opx", "opx", "ib0", FI_VERSION(2, 1), .adapters = 2, .tag_bits = 64, .tag_bits_with_data = 64,
     .mode = FI_CONTEXT2, .receives = DEEPEST, .most_receives = DEEPEST, .largest = 1ul << 32,
     .inject_size = 16, .key = "FI_OPX_UUID", .key_len = 32},
    {"cxi", "cxi", "cxi%d", FI_VERSION(9, 0), .adapters = 4, .tag_bits = 48, .tag_bits_with_data = 48,
     .mr_mode = KEYS | FI_MR_ENDPOINT, .receives = 512, .most_receives = 15000, .largest = 0xffffffff,
     .inject_size = 64},
    {"cxi-without-data", "cxi", "cxi%d", FI_VERSION(1, 15), .adapters = 1, .tag_bits = 48,
     .mr_mode = KEYS | FI_MR_ENDPOINT, .receives = 512, .most_receives = 512, .largest = 1 << 30,
     .inject_size = 64},
    {"efa", "efa", "rdmap%d-rdm", FI_VERSION(1, 22), .adapters = 2, .tag_bits = 64,
     .tag_bits_with_data = 64, .mr_mode = KEYS | FI_MR_VIRT_ADDR, .optional_mr_mode = FI_MR_LOCAL,
     .receives = 8192, .most_receives = 8192, .largest = SIZE_MAX, .inject_size = 64},
    /* No real one asks for so much and gives so little. */
    {"strict", "strict", "strict%d", FI_VERSION(2, 1), FI_VERSION(1, 18), .adapters = 1,
     .tag_bits = 36, .mr_mode = FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_ALLOCATED, .mode = FI_CONTEXT2,
     .receives = 12, .most_receives = 12, .largest = 64 << 20, .busy_every = 7},
};

typedef struct Region {
    struct fid_mr mr;
    const char *base;
    size_t len;
    uint64_t access;
    bool is_bound, is_enabled;
    int users;
    struct Region *next;
} Region;

/* What the shim keeps in an operation's context. The first word is the real provider's. */
typedef struct {
    void *real;
    Region *region;
    uintptr_t is_receive;
    void *self;
} Context;

static const Provider *provider;
static void *library;
/* The real offer behind all that the shim makes, and the one that the caller opened. */
static struct fi_info *real_info, *opened;
static uint32_t version;
static Region *regions;
static size_t posted, posts, injected, registered, inserted;

static struct fi_ops_fabric real_fabric, fabric_ops;
static struct fi_ops_domain real_domain, domain_ops;
static struct fi_ops_av real_av, av_ops;
static struct fi_ops_cq real_cq, cq_ops;
static struct fi_ops real_endpoint, endpoint_ops;
static struct fi_ops_tagged real_tagged;

static void broken(const char *rule)
{
    fprintf(stderr, "the shim's rule is broken: %s\n", rule);
    abort();
}

__attribute__((constructor)) static void load(void)
{
    for (size_t row = 0; row < sizeof providers / sizeof *providers; row++)
        if (!strcmp(providers[row].row, getenv("SHIM_PROVIDER")))
            provider = &providers[row];
    library = dlopen(getenv("SHIM_LIBRARY"), RTLD_NOW | RTLD_DEEPBIND);
    RULE(provider && library);
}

/* Registration */

static int close_region(struct fid *fid)
{
    Region *region = (Region *)fid, **link = &regions;
    RULE(region->users == 0);
    while (*link != region)
        link = &(*link)->next;
    *link = region->next;
    free(region);
    return 0;
}

static int bind_region(struct fid *fid, struct fid *to, uint64_t)
{
    RULE(to->fclass == FI_CLASS_EP);
    ((Region *)fid)->is_bound = true;
    return 0;
}

static int enable_region(struct fid *fid, int command, void *)
{
    RULE(command == FI_ENABLE && ((Region *)fid)->is_bound);
    ((Region *)fid)->is_enabled = true;
    return 0;
}

static int register_region(struct fid *, const void *base, size_t len, uint64_t access, uint64_t,
                           uint64_t key, uint64_t, struct fid_mr **made, void *)
{
    static struct fi_ops ops = {sizeof ops, .close = close_region, bind_region, enable_region};
    for (Region *other = regions; other; other = other->next)
        RULE(other->mr.key != key);
    Region *region = malloc(sizeof *region);
    *region = (Region){{{FI_CLASS_MR, NULL, &ops}, region, key}, base, len, access, .next = regions};
    *made = &(regions = region)->mr;
    registered++;
    return 0;
}

/* Messages */

static void check_tag(uint64_t bits)
{
    RULE(bits <= UINT64_MAX >> __builtin_clzll(opened->ep_attr->mem_tag_format));
}

static bool is_busy(void) { return provider->busy_every && ++posts % provider->busy_every == 0; }

/* Checks an operation, and says whether there is room for it. */
static bool admit(uint64_t access, const char *base, size_t len, Region *region, uint64_t bits,
                  fi_addr_t peer)
{
    check_tag(bits);
    RULE(len <= provider->largest);
    RULE(access == FI_SEND || peer == FI_ADDR_UNSPEC || opened->caps & FI_DIRECTED_RECV);
    if (len && opened->domain_attr->mr_mode & FI_MR_LOCAL) {
        RULE(region && region->is_enabled && region->access & access);
        RULE(region->base <= base && base + len <= region->base + region->len);
    }
    return !is_busy() && (access == FI_SEND || posted < opened->rx_attr->size);
}

static ssize_t note(ssize_t result, Context *context, Region *region, bool is_receive)
{
    if (result == 0) {
        *context = (Context){context->real, region, is_receive, context};
        if (provider->mode & FI_CONTEXT2)
            memset(context + 1, 0xff, sizeof(struct fi_context2) - sizeof *context);
        posted += is_receive;
        if (region)
            region->users++;
    }
    return result;
}

static void end(Context *context, uint64_t *data)
{
    RULE(context->self == context);
    context->self = NULL;
    posted -= context->is_receive;
    if (context->region)
        context->region->users--;
    if (!opened->domain_attr->cq_data_size)
        *data = -1;
}

static ssize_t receive(struct fid_ep *ep, void *base, size_t len, void *region, fi_addr_t from,
                       uint64_t tag, uint64_t ignore, void *context)
{
    if (!admit(FI_RECV, base, len, region, tag | ignore, from))
        return -FI_EAGAIN;
    ssize_t result = real_tagged.recv(ep, base, len, NULL, from, tag, ignore, context);
    if (result == 0 && getenv("SHIM_FLUSH") && len == strtoul(getenv("SHIM_FLUSH"), NULL, 10))
        fi_cancel(&ep->fid, context);
    return note(result, context, region, 1);
}

static ssize_t receive_message(struct fid_ep *ep, const struct fi_msg_tagged *given, uint64_t flags)
{
    struct iovec memory = given->iov_count ? *given->msg_iov : (struct iovec){0};
    Region *region = given->iov_count ? *given->desc : NULL;
    if (!admit(FI_RECV, memory.iov_base, memory.iov_len, region, given->tag | given->ignore, given->addr))
        return -FI_EAGAIN;
    struct fi_msg_tagged message = *given;
    message.desc = NULL;
    return note(real_tagged.recvmsg(ep, &message, flags), given->context, region, 1);
}

static ssize_t send_plain(struct fid_ep *ep, const void *base, size_t len, void *region,
                          fi_addr_t to, uint64_t tag, void *context)
{
    if (!admit(FI_SEND, base, len, region, tag, to))
        return -FI_EAGAIN;
    return note(real_tagged.send(ep, base, len, NULL, to, tag, context), context, region, 0);
}

static ssize_t send_data(struct fid_ep *ep, const void *base, size_t len, void *region,
                         uint64_t data, fi_addr_t to, uint64_t tag, void *context)
{
    RULE(opened->domain_attr->cq_data_size && data <= UINT32_MAX);
    if (!admit(FI_SEND, base, len, region, tag, to))
        return -FI_EAGAIN;
    return note(real_tagged.senddata(ep, base, len, NULL, data, to, tag, context), context, region, 0);
}

static ssize_t count_injection(size_t len, uint64_t tag, ssize_t result)
{
    check_tag(tag);
    RULE(provider->inject_size && len <= provider->inject_size);
    injected += result == 0;
    return result;
}

static ssize_t inject(struct fid_ep *ep, const void *base, size_t len, fi_addr_t to, uint64_t tag)
{
    return count_injection(len, tag, real_tagged.inject(ep, base, len, to, tag));
}

static ssize_t inject_data(struct fid_ep *ep, const void *base, size_t len, uint64_t data,
                           fi_addr_t to, uint64_t tag)
{
    RULE(opened->domain_attr->cq_data_size && data <= UINT32_MAX);
    return count_injection(len, tag, real_tagged.injectdata(ep, base, len, data, to, tag));
}

static ssize_t read_queue(struct fid_cq *cq, void *room, size_t most)
{
    struct fi_cq_tagged_entry *entries = room;
    ssize_t count = real_cq.read(cq, room, most);
    for (ssize_t index = 0; index < count; index++)
        end(entries[index].op_context, &entries[index].data);
    return count;
}

static ssize_t read_error(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags)
{
    ssize_t count = real_cq.readerr(cq, entry, flags);
    if (count == 1 && entry->op_context)
        end(entry->op_context, &entry->data);
    return count;
}

/* Objects. Each is the real one, with some entries of its tables replaced. */

static int close_endpoint(struct fid *fid)
{
    RULE(!regions);
    fprintf(stderr, "shim: domain=%s api=%d.%d key=%s inserted=%zu injected=%zu registered=%zu\n",
            opened->domain_attr->name, FI_MAJOR(version), FI_MINOR(version),
            provider->key ? getenv(provider->key) : "none", inserted, injected, registered);
    return real_endpoint.close(fid);
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *, struct fid_ep **ep, void *context)
{
    static struct fi_ops_tagged tagged = {
        sizeof tagged,  .recv = receive,       .recvmsg = receive_message, .send = send_plain,
        .inject = inject, .senddata = send_data, .injectdata = inject_data,
    };
    RULE(real_domain.endpoint(domain, real_info, ep, context) == 0);
    real_tagged = *(*ep)->tagged;
    real_endpoint = endpoint_ops = *(*ep)->fid.ops;
    endpoint_ops.close = close_endpoint;
    (*ep)->tagged = &tagged;
    (*ep)->fid.ops = &endpoint_ops;
    return 0;
}

static int insert(struct fid_av *av, const void *addresses, size_t count, fi_addr_t *handles,
                  uint64_t flags, void *context)
{
    inserted += count;
    return real_av.insert(av, addresses, count, handles, flags, context);
}

static int open_av(struct fid_domain *domain, struct fi_av_attr *wanted, struct fid_av **av, void *context)
{
    RULE(wanted->rx_ctx_bits == 0 && real_domain.av_open(domain, wanted, av, context) == 0);
    real_av = av_ops = *(*av)->ops;
    av_ops.insert = insert;
    (*av)->ops = &av_ops;
    return 0;
}

static int open_cq(struct fid_domain *domain, struct fi_cq_attr *wanted, struct fid_cq **cq, void *context)
{
    RULE(wanted->wait_obj == FI_WAIT_NONE && wanted->format == FI_CQ_FORMAT_TAGGED);
    RULE(real_domain.cq_open(domain, wanted, cq, context) == 0);
    real_cq = cq_ops = *(*cq)->ops;
    cq_ops.read = read_queue;
    cq_ops.readerr = read_error;
    (*cq)->ops = &cq_ops;
    return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
                       void *context)
{
    static struct fi_ops_mr registration = {sizeof registration, .reg = register_region};
    const char *key = provider->key ? getenv(provider->key) : "";
    RULE(key && strlen(key) == provider->key_len && !key[strspn(key, "0123456789abcdef-")]);
    const char *granted = getenv("SLINGSHOT_DEVICES");
    if (!strcmp(provider->name, "cxi")
        && !(getenv("SLINGSHOT_VNIS") && granted && strstr(granted, info->domain_attr->name)))
        return -FI_ENOSYS;
    opened = fi_dupinfo(info);
    RULE(real_fabric.domain(fabric, real_info, domain, context) == 0);
    real_domain = domain_ops = *(*domain)->ops;
    domain_ops.av_open = open_av;
    domain_ops.cq_open = open_cq;
    domain_ops.endpoint = open_endpoint;
    (*domain)->ops = &domain_ops;
    (*domain)->mr = &registration;
    return 0;
}

int fi_fabric(struct fi_fabric_attr *wanted, struct fid_fabric **fabric, void *context)
{
    version = wanted->api_version;
    RULE(REAL(fi_fabric)(real_info->fabric_attr, fabric, context) == 0);
    real_fabric = fabric_ops = *(*fabric)->ops;
    fabric_ops.domain = open_domain;
    (*fabric)->ops = &fabric_ops;
    return 0;
}

/* Offers */

/* Loopback, unless the job spans hosts. */
static struct fi_info *find_real(bool is_remote)
{
    struct fi_info *hints = fi_dupinfo(NULL), *info;
    hints->caps = FI_TAGGED | FI_DIRECTED_RECV;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->rx_attr->size = DEEPEST;
    hints->ep_attr->type = FI_EP_RDM;
    hints->addr_format = FI_SOCKADDR_IN;
    hints->domain_attr->name = strdup(is_remote ? "eth0" : "lo");
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->fabric_attr->prov_name = strdup("tcp;ofi_rxm");
    RULE(REAL(fi_getinfo)(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info) == 0);
    fi_freeinfo(hints);
    return info;
}

static void rename_to(char **name, const char *format, int number)
{
    free(*name);
    RULE(asprintf(name, format, number) >= 0);
}

static struct fi_info *offer(uint32_t api, const struct fi_info *hints, int adapter)
{
    bool has_data = hints->domain_attr->cq_data_size;
    struct fi_info *info = fi_dupinfo(real_info);
    info->caps = hints->caps;
    info->mode = provider->mode;
    rename_to(&info->fabric_attr->name, provider->name, 0);
    rename_to(&info->fabric_attr->prov_name, provider->name, 0);
    rename_to(&info->domain_attr->name, provider->domain, adapter);
    info->fabric_attr->api_version = api;
    info->domain_attr->cq_data_size = has_data ? 4 : 0;
    info->domain_attr->mr_mode = provider->mr_mode | (provider->optional_mr_mode & hints->domain_attr->mr_mode);
    int bits = has_data ? provider->tag_bits_with_data : provider->tag_bits;
    info->ep_attr->mem_tag_format = 0xaaaaaaaaaaaaaaaa >> (64 - bits);
    info->ep_attr->max_msg_size = provider->largest;
    info->tx_attr->inject_size = provider->inject_size;
    info->rx_attr->size = hints->rx_attr->size ?: provider->receives;
    return info;
}

/* Adapters are at the PCI addresses 0000:a0:00.0, 0000:a1:00.0 and so on. */
static struct fid_nic *nic_of(int adapter)
{
    static struct fi_bus_attr buses[4];
    static struct fid_nic nics[4];
    buses[adapter] = (struct fi_bus_attr){FI_BUS_PCI, .attr.pci.bus_id = 0xa0 + adapter};
    nics[adapter].bus_attr = &buses[adapter];
    return &nics[adapter];
}

int fi_getinfo(uint32_t api, const char *, const char *, uint64_t, const struct fi_info *hints,
               struct fi_info **list)
{
    RULE(api <= provider->release);
    *list = NULL;
    const struct fi_domain_attr *domain = hints->domain_attr;
    if ((provider->newest && api > provider->newest) || provider->mode & ~hints->mode
        || provider->mr_mode & ~domain->mr_mode || hints->rx_attr->size > provider->most_receives
        || (domain->cq_data_size && !provider->tag_bits_with_data))
        return -FI_ENODATA;
    real_info = real_info ?: find_real(hints->caps & FI_REMOTE_COMM);
    for (int adapter = 0; adapter < provider->adapters; adapter++, list = &(*list)->next) {
        *list = offer(api, hints, adapter);
        (*list)->nic = nic_of(adapter);
    }
    return 0;
}

struct fi_info *fi_dupinfo(const struct fi_info *info)
{
    struct fi_info copy = info ? *info : (struct fi_info){0};
    copy.nic = NULL;
    return REAL(fi_dupinfo)(info ? &copy : NULL);
}

void fi_freeinfo(struct fi_info *info)
{
    for (struct fi_info *entry = info; entry; entry = entry->next)
        entry->nic = NULL;
    REAL(fi_freeinfo)(info);
}

uint32_t fi_version(void) { return provider->release; }

const char *fi_strerror(int number) { return REAL(fi_strerror)(number); }
