/* Atomic operations, which are exactly as atomic as the adapter's atomic_cap promises. */
#include "objects.h"
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>

/* Only the target's own processor can be atomic against its threads, so a signal asks it. */
#define ATOMIC_SIGNAL (SIGRTMAX - 2)
enum { IDLE, ASKED, TAKEN, DONE };

static bool take(Atomic *atomic)
{
    return atomic_compare_exchange_strong(&atomic->stage, &(uint32_t){ASKED}, TAKEN);
}

static void on_signal(int signal, siginfo_t *info, void *unused)
{
    Atomic *atomic = &fabric->endpoints[info->si_value.sival_int].atomic;
    int saved = errno;
    if (!take(atomic))
        return;
    _Atomic uint64_t *word = (_Atomic uint64_t *)atomic->address;
    atomic->result = atomic->operand;
    if (atomic->swaps)
        atomic_compare_exchange_strong(word, &atomic->result, atomic->swap);
    else
        atomic->result = atomic_fetch_add(word, atomic->operand);
    atomic->stage = DONE;
    syscall(SYS_futex, &atomic->stage, FUTEX_WAKE, 1);
    errno = saved;
}

void serve_atomics(void)
{
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigaction(ATOMIC_SIGNAL, &action, NULL);
}

static bool is_stopped(pid_t pid)
{
    char path[32], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool is_read = fscanf(file, "%*d (%*[^)]) %c", &state) == 1;
    fclose(file);
    return is_read && (state == 'T' || state == 't');
}

/* False if the target cannot answer, in which case its threads do not touch the word either. */
static bool ask_target(Endpoint *target, const struct ibv_send_wr *wr, void *address, uint64_t *old)
{
    Atomic *atomic = &target->atomic;
    atomic->swaps = wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
    atomic->address = (uintptr_t)address;
    atomic->operand = wr->wr.atomic.compare_add;
    atomic->swap = wr->wr.atomic.swap;
    atomic->stage = ASKED;
    sigqueue(target->pid, ATOMIC_SIGNAL, (union sigval){.sival_int = target - fabric->endpoints});
    for (uint32_t stage; (stage = atomic->stage) != DONE;) {
        struct timespec patience = {.tv_nsec = 1000000};
        if (syscall(SYS_futex, &atomic->stage, FUTEX_WAIT, stage, &patience) && errno == ETIMEDOUT &&
            (!is_alive(target) || (is_stopped(target->pid) && take(atomic))))
            return false;
    }
    *old = atomic->result;
    return true;
}

bool apply_atomic(Endpoint *target, const struct ibv_send_wr *wr, void *address, uint64_t *old)
{
    Adapter *adapter = adapter_of(target);
    bool is_global = adapter->atomic_cap == IBV_ATOMIC_GLOB;
    struct iovec there = {address, sizeof *old};
    HOLD(is_global ? &fabric->lock : &adapter->atomics);
    if (is_global && ask_target(target, wr, address, old))
        return true;
    if (!copy_pieces(target, FETCH, &(struct iovec){old, sizeof *old}, 1, &there, 1))
        return false;
    uint64_t operand = wr->wr.atomic.compare_add, new = *old + operand;
    if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
        new = *old == operand ? wr->wr.atomic.swap : *old;
    if (!is_global && chance(10))
        sched_yield();
    return copy_pieces(target, STORE, &(struct iovec){&new, sizeof new}, 1, &there, 1);
}
