/* Jobs that hang, and healthy ones that look as if they did. The argument names the case. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "../p2p/check.h"

enum { LARGE = 4 << 20, PAUSE_SECONDS = 3 };

static char large[LARGE];
static int word;

static void receive(int from, int tag, MPI_Comm comm)
{
    MPI_Recv(&word, 1, MPI_INT, from, tag, comm, MPI_STATUS_IGNORE);
}

static void send(int to, int tag, MPI_Comm comm)
{
    MPI_Send(&word, 1, MPI_INT, to, tag, comm);
}

static void ring(void)
{
    receive(previous, 7, WORLD);
}

static void sends(void)
{
    MPI_Send(large, LARGE, MPI_CHAR, next, 3, WORLD);
}

static void near_misses(void)
{
    MPI_Comm twin;
    MPI_Comm_dup(WORLD, &twin);
    MPI_Comm_set_name(twin, "twin");
    if (rank == 0) {
        send(1, 8, WORLD);
        send(1, 7, twin);
    } else {
        receive(0, 7, WORLD);
    }
}

/* Enough calls for shared memory to be set up, and for credit to have been returned. */
static void warm_up(void)
{
    for (int round = 0; round < 40; round++) {
        MPI_Bcast(large, 200000, MPI_CHAR, round % ranks, WORLD);
        MPI_Sendrecv_replace(large, 60000, MPI_CHAR, next, 0, previous, 0, WORLD, MPI_STATUS_IGNORE);
    }
}

static void collectives(void)
{
    warm_up();
    if (rank == 0)
        MPI_Gather(MPI_IN_PLACE, 1, MPI_INT, large, 1, MPI_INT, 0, WORLD);
    else
        MPI_Bcast(&word, 1, MPI_INT, 0, WORLD);
}

static void roots(void)
{
    MPI_Bcast(&word, 1, MPI_INT, next, WORLD);
}

static void straggler(void)
{
    MPI_Request request;
    if (rank == 1)
        MPI_Probe(0, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    MPI_Ibarrier(WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void window(void)
{
    MPI_Win win;
    MPI_Request requests[2];
    MPI_Win_create(large, LARGE, 1, MPI_INFO_NULL, WORLD, &win);
    if (rank == 0)
        MPI_Win_fence(0, win);
    MPI_Irecv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &requests[0]);
    MPI_Issend(large, 1, MPI_CHAR, 0, 2, WORLD, &requests[1]);
    MPI_Waitany(2, requests, &word, MPI_STATUS_IGNORE);
}

static void family(const char *program)
{
    MPI_Comm other;
    MPI_Comm_get_parent(&other);
    char *arguments[] = {"family", NULL};
    if (other == MPI_COMM_NULL)
        MPI_Comm_spawn(program, arguments, 1, MPI_INFO_NULL, 0, WORLD, &other, MPI_ERRCODES_IGNORE);
    receive(0, 5, other);
}

/* No deadlock can be proved. Rank 1 goes on after SIGUSR1. */
static void absentees(void)
{
    MPI_Request request;
    sigset_t go;
    sigemptyset(&go);
    sigaddset(&go, SIGUSR1);
    sigprocmask(SIG_BLOCK, &go, NULL);
    MPI_Barrier(WORLD);
    if (rank == 1) {
        sigwait(&go, &word);
        for (int other = 0; other < ranks; other++)
            send(other, 4, WORLD);
    } else if (rank == 3) {
        raise(SIGSTOP);
    }
    MPI_Irecv(&word, 1, MPI_INT, 1, 4, WORLD, &request);
    for (int done = 0; rank == 2 && !done; usleep(1000))
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void *send_late(void *unused)
{
    sleep(PAUSE_SECONDS);
    send(next, 7, WORLD);
    return NULL;
}

static void *receive_too(void *unused)
{
    receive(MPI_ANY_SOURCE, 9, WORLD);
    return NULL;
}

static void *park(void *unused)
{
    static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&held);
    pthread_mutex_lock(&held);
    return NULL;
}

static void ring_beside(void *(*body)(void *))
{
    pthread_t thread;
    pthread_create(&thread, NULL, body, NULL);
    ring();
    pthread_join(thread, NULL);
}

/* Each rank in turn keeps all others waiting for long enough that they stall. */
static void relay(void)
{
    for (int turn = 0; turn < ranks; turn++) {
        if (turn == rank)
            usleep(1300000);
        MPI_Barrier(WORLD);
    }
}

static void serve(void)
{
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm client;
    MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &client);
}

int main(int argc, char **argv)
{
#define IS(name) (strcmp(argv[1], name) == 0)
    begin(strncmp(argv[1], "thread", 6) == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    if (IS("ring")) ring();
    if (IS("sends")) sends();
    if (IS("near-misses")) near_misses();
    if (IS("collectives")) collectives();
    if (IS("roots")) roots();
    if (IS("straggler")) straggler();
    if (IS("window")) window();
    if (IS("family")) family(argv[0]);
    if (IS("absentees")) absentees();
    if (IS("thread-sends")) ring_beside(send_late);
    if (IS("thread-receives")) ring_beside(receive_too);
    if (IS("thread-parks")) ring_beside(park);
    if (IS("relay")) relay();
    if (IS("serve")) serve();
    MPI_Finalize();
    return 0;
}
