/* Memory regions. A key is a region's index, the bit REMOTE_KEY and a generation. */
#include "objects.h"
#include <sys/mman.h>
#include <sys/resource.h>

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

enum {
    INDEX_SHIFT = 10,
    WRITING = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
    KNOWN_ACCESS = WRITING | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB |
                   IBV_ACCESS_OPTIONAL_RANGE,
};

const char stale_key[] = "names no region";

/* The regions that this process has used and freed. */
static uint32_t first_free;

void *locate(struct ibv_sge range, uint32_t domain, unsigned access, const char **fault)
{
    const Region *region = &fabric->regions[range.lkey >> INDEX_SHIFT];
    bool is_remote = access & ~IBV_ACCESS_LOCAL_WRITE;
    uint64_t offset = range.addr - region->iova;
    if (!region->domain || region->key != (range.lkey & ~REMOTE_KEY))
        *fault = stale_key;
    else if (is_remote != !!(range.lkey & REMOTE_KEY))
        *fault = is_remote ? "is a local key" : "is a remote key";
    else if (region->domain != domain)
        *fault = "belongs to another protection domain";
    else if (range.addr < region->iova || offset > region->length ||
             range.length > region->length - offset)
        *fault = "does not cover the range";
    else if (access & ~region->access)
        *fault = "lacks the access right";
    else
        *fault = NULL;
    return (void *)(region->address + offset);
}

static uintptr_t page_of(uintptr_t address)
{
    return address & -(uintptr_t)getpagesize();
}

static long pinned_bytes(uintptr_t address, size_t length, unsigned access)
{
    if (access & IBV_ACCESS_ON_DEMAND)
        return 0;
    return page_of(address + length - 1) + getpagesize() - page_of(address);
}

/* Only the first and the last page are touched, so that large jobs stay sparse. */
static bool can_be_pinned(uintptr_t address, size_t length, unsigned access)
{
    int advice = access & WRITING ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    bool kernel_knows_advice = !madvise(NULL, 0, advice);
    if (msync((void *)page_of(address), pinned_bytes(address, length, access), MS_ASYNC))
        return false;
    return !kernel_knows_advice || (!madvise((void *)page_of(address), 1, advice) &&
                                    !madvise((void *)page_of(address + length - 1), 1, advice));
}

static int check_registration(const Adapter *adapter, uintptr_t address, size_t length,
                              unsigned access)
{
    if (access & ~KNOWN_ACCESS)
        return violation(EINVAL, "ibv_reg_mr: unknown access flags in %#x", access);
    if (access & WRITING && !(access & IBV_ACCESS_LOCAL_WRITE))
        return violation(EINVAL, "ibv_reg_mr: remote writes and atomics need LOCAL_WRITE");
    if (access & IBV_ACCESS_ON_DEMAND && !adapter->odp)
        return violation(EOPNOTSUPP, "ibv_reg_mr: %s has no on-demand paging", adapter->name);
    if (access & IBV_ACCESS_ON_DEMAND && !address && length == SIZE_MAX)
        return 0;
    if (!length || address + length < address || length > (size_t)adapter->max_mr_size)
        return violation(EINVAL, "ibv_reg_mr: a length of %zu, where max_mr_size is %zu", length,
                         (size_t)adapter->max_mr_size);
    if (access & IBV_ACCESS_ON_DEMAND)
        return 0;
    struct rlimit limit;
    if (adapter->memlock && !getrlimit(RLIMIT_MEMLOCK, &limit) &&
        (rlim_t)(own_counter(C_pinned_bytes) + pinned_bytes(address, length, access)) > limit.rlim_cur)
        return errno = limit.rlim_cur ? ENOMEM : EPERM;
    return can_be_pinned(address, length, access) ? 0 : (errno = EFAULT);
}

EXPORTED struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t length, uint64_t iova,
                                         unsigned access)
{
    HOLD(&process_lock);
    Endpoint *endpoint = endpoint_of(pd->context);
    Adapter *adapter = adapter_of(endpoint);
    uintptr_t address = (uintptr_t)start;
    if (injected_error(pd->context, "ibv_reg_mr") ||
        check_registration(adapter, address, length, access) ||
        !take_within(endpoint, C_regions, adapter->max_mr, "max_mr"))
        return NULL;
    move_gauge(endpoint, C_pinned_bytes, pinned_bytes(address, length, access));
    count(adapter, C_registrations, 1);
    count(adapter, C_registered_bytes, pinned_bytes(address, length, access));
    count(adapter, C_relaxed_registrations, !!(access & IBV_ACCESS_RELAXED_ORDERING));
    count(adapter, C_odp_registrations, !!(access & IBV_ACCESS_ON_DEMAND));
    ((Domain *)pd)->children++;

    HOLD(&endpoint->lock);
    uint32_t index = first_free ? first_free : ALLOCATE(region);
    Region *region = &fabric->regions[index];
    uint32_t key = index << INDEX_SHIFT | (region->key + 1) % REMOTE_KEY;
    first_free = region->next_free;
    *region = (Region){address, iova, length, key, pd->handle, access, 0};
    struct ibv_mr *mr = malloc(sizeof *mr);
    *mr = (struct ibv_mr){pd->context, pd, start, length, index, key, key | REMOTE_KEY};
    return mr;
}

EXPORTED struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *start, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, start, length, (uintptr_t)start, access);
}

EXPORTED int ibv_dereg_mr(struct ibv_mr *mr)
{
    HOLD(&process_lock);
    Endpoint *endpoint = endpoint_of(mr->context);
    Region *region = &fabric->regions[mr->handle];
    move_gauge(endpoint, C_regions, -1);
    move_gauge(endpoint, C_pinned_bytes,
               -pinned_bytes(region->address, region->length, region->access));
    ((Domain *)mr->pd)->children--;

    HOLD(&endpoint->lock);
    region->domain = 0;
    region->next_free = first_free;
    first_free = mr->handle;
    free(mr);
    return 0;
}
