/* How requests behave against another process, and against the target's own processor. */
#include "ends.h"
#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    End end;
    struct ibv_mr mr;
    uint32_t qp_number;
} Card;

/* Connects `a` to an end of a child process on `host`, which posts one receive and stops. */
static pid_t stopped_peer(End *a, const char *host, Card *card)
{
    Card *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    a->qp = create_pair(a, IBV_QPT_RC);
    pid_t child = fork();
    if (!child) {
        End b = open_end(host);
        b.qp = create_pair(&b, IBV_QPT_RC);
        start_reliable(&b, a, a->qp->qp_num);
        CHECK(!post_receive(&b, 0, 1));
        *shared = (Card){b, *b.mr, b.qp->qp_num};
        raise(SIGSTOP);
        CHECK(await(&b).byte_len == 1 && b.memory[0] == 6 && b.memory[1] == 6 && b.memory[8] == 2);
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    *card = *shared;
    card->end.mr = &card->mr;
    start_reliable(a, &card->end, card->qp_number);
    return child;
}

static void stopped_targets(void)
{
    End a = open_end("a");
    const char *hosts[] = {"b", "global"};
    for (size_t index = 0; index < LENGTH(hosts); index++) {
        Card card;
        pid_t child = stopped_peer(&a, hosts[index], &card);
        struct ibv_send_wr add = request(IBV_WR_ATOMIC_FETCH_AND_ADD, &card.end, 8);
        add.wr.atomic.compare_add = 2;
        a.memory[0] = 6;
        CHECK(!outcome(&a, request(IBV_WR_SEND, &card.end, 0), 1));
        CHECK(!outcome(&a, request(IBV_WR_RDMA_WRITE, &card.end, 1), 1) && !outcome(&a, add, 8));
        int status;
        CHECK(!kill(child, SIGCONT) && waitpid(child, &status, 0) == child && status == 0);
    }
}

static void killed_targets(void)
{
    End a = open_end("small");
    Card card;
    pid_t child = stopped_peer(&a, "small", &card);
    CHECK(!kill(child, SIGKILL) && waitpid(child, NULL, 0) == child);
    CHECK(outcome(&a, request(IBV_WR_RDMA_WRITE, &card.end, 0), 1) == IBV_WC_RETRY_EXC_ERR);
    /* The adapter has room for two. */
    CHECK(create_pair(&a, IBV_QPT_RC));
}

static atomic_bool is_over;

static void *add_until_over(void *word)
{
    uintptr_t added = 0;
    for (; !is_over; added++)
        atomic_fetch_add((_Atomic uint64_t *)word, 1);
    return (void *)added;
}

/* Adds from an adapter and from the processor at once. Returns whether any addition was lost. */
static bool loses_additions(const char *host, int additions)
{
    End a = open_end("a"), b = open_end(host);
    connect_ends(&a, &b);
    struct ibv_send_wr add = request(IBV_WR_ATOMIC_FETCH_AND_ADD, &b, 0);
    add.wr.atomic.compare_add = 1;
    _Atomic uint64_t *word = (_Atomic uint64_t *)b.memory;
    pthread_t thread;
    void *added;
    is_over = false;
    CHECK(!pthread_create(&thread, NULL, add_until_over, word));
    while (!*word)
        usleep(100);
    for (int done = 0; done < additions; done++)
        CHECK(!outcome(&a, add, 8));
    is_over = true;
    pthread_join(thread, &added);
    return *word != (uintptr_t)added + additions;
}

static void atomicity(void)
{
    /* The test's deadline bounds this. */
    while (!loses_additions("b", 100))
        ;
    CHECK(!loses_additions("global", 300));
}

static void *watch_for_disorder(void *memory)
{
    for (volatile unsigned char *bytes = memory; !is_over; usleep(10)) {
        unsigned char last = bytes[INLINE - 1];
        if ((signed char)(last - bytes[0]) == 1)
            is_over = true;
    }
    return NULL;
}

static void scrambled_writes(void)
{
    End a = open_end("a"), b = open_end("b");
    pthread_t thread;
    connect_ends(&a, &b);
    standin_control("noise scramble=100");
    CHECK(!pthread_create(&thread, NULL, watch_for_disorder, b.memory));
    /* The test's deadline bounds this. */
    for (int round = 1; !is_over; round++) {
        memset(a.memory, round, INLINE);
        CHECK(!outcome(&a, request(IBV_WR_RDMA_WRITE, &b, 0), INLINE));
        CHECK(!memcmp(a.memory, b.memory, INLINE + 1));
    }
    pthread_join(thread, NULL);
}

static void *block_on_channel(void *argument)
{
    End *end = argument;
    CHECK(!ibv_get_cq_event(end->channel, &end->cq, &(void *){0}) && !is_idle(end));
    return NULL;
}

static void blocked_thread(void)
{
    End a = open_end("a"), second = a;
    second.channel = ibv_create_comp_channel(a.context);
    second.cq = ibv_create_cq(a.context, DEPTH, NULL, second.channel, 0);
    start_datagrams(&a);
    start_datagrams(&second);
    CHECK(!post_receive(&second, 64, GRH + 8) && !ibv_req_notify_cq(second.cq, 0));
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, block_on_channel, &second));
    usleep(20000);
    CHECK(!outcome(&a, datagram(&a, &second), 8) && !pthread_join(thread, NULL));
}
