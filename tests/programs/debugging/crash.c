/* Ends in the way that its argument names. The tests find lines by their comments. */
#define _GNU_SOURCE
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static int rank, *volatile nowhere;
static char *volatile guarded;
static struct sigaction earlier;

static inline __attribute__((always_inline)) void store(int *address)
{
    *address = 1; /* store */
}

__attribute__((noinline)) void *fill(void *unused)
{
    store(nowhere + rank); /* fill */
    return nowhere;
}

__attribute__((noinline)) int descend(int depth)
{
    volatile char frame[256];
    frame[0] = depth;
    return depth < 0 ? 0 : descend(depth + 1) + frame[0]; /* descend */
}

/* With a second thread about, free finds the damage while it holds the heap's lock. */
__attribute__((noinline)) void free_twice(void)
{
    char *volatile block = malloc(5000), *volatile next = malloc(5000);
    free(block);
    free(block); /* free */
    free(next);
}

static void *idle(void *unused)
{
    pause();
    return NULL;
}

/* A thread that waits in fgets holds its stream like this. */
static void *hold_input(void *held)
{
    flockfile(stdin);
    *(volatile int *)held = 1;
    return idle(NULL);
}

static void leave(int signal)
{
    _exit(write(2, "own handler\n", 12) == 12 ? 42 : 1);
}

static void recover(int signal, siginfo_t *info, void *context)
{
    mprotect(guarded, 4096, PROT_WRITE);
}

static void pass_on(int signal)
{
    earlier.sa_handler(signal);
}

static void give_up(int signal)
{
    MPI_Abort(MPI_COMM_WORLD, 59);
}

int main(int argc, char **argv)
{
#define IS(name) (strcmp(argv[1], name) == 0)
    struct sigaction action = {.sa_sigaction = recover, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    pthread_t thread;
    if (IS("handler-before"))
        signal(SIGSEGV, leave);
    if (IS("recover"))
        sigaction(SIGSEGV, &action, NULL), sigaction(SIGBUS, &action, NULL);
    if (IS("early"))
        MPI_Barrier(MPI_COMM_WORLD); /* early */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_STACK, &(struct rlimit){1 << 20, 1 << 20});
    MPI_Init(&argc, &argv); /* init */
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (IS("handler-after") || IS("abort-in-handler"))
        signal(SIGSEGV, IS("handler-after") ? leave : give_up);
    if (IS("chain"))
        sigaction(SIGSEGV, &(struct sigaction){.sa_handler = pass_on}, &earlier);
    MPI_Barrier(MPI_COMM_WORLD);

    if (IS("recover")) {
        guarded = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int i = 0; i < 1000; i++)
            mprotect(guarded, 4096, PROT_NONE), *guarded = i;
        sigaction(SIGSEGV, NULL, &earlier);
        if (earlier.sa_sigaction != recover)
            return 1;
    } else if (IS("child")) {
        int status;
        if (fork() == 0)
            fill(NULL);
        if (wait(&status) < 0 || WTERMSIG(status) != SIGSEGV)
            return 1;
    } else if (IS("overflow")) {
        printf("%d", descend(0));
    } else if (IS("heap") || (IS("two-ways") && rank == 3)) {
        pthread_create(&thread, NULL, idle, NULL);
        free_twice();
    } else if (IS("threads")) {
        for (int i = 0; i < 4; i++)
            pthread_create(&thread, NULL, fill, NULL);
        pause();
    } else if (IS("null-call")) {
        ((void (*)(void))nowhere)(); /* null call */
    } else if (IS("bad-buffer")) {
        MPI_Sendrecv((void *)8, 1, MPI_INT, rank, 0, &argc, 1, MPI_INT, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* buffer */
    } else if (IS("error")) {
        MPI_Send(&rank, 1, MPI_INT, 999, 0, MPI_COMM_WORLD); /* error */
    } else if (IS("abort")) {
        if (rank == 1)
            MPI_Abort(MPI_COMM_WORLD, 7); /* abort */
    } else if (IS("abort-while-reading")) {
        volatile int held = 0;
        pthread_create(&thread, NULL, hold_input, (void *)&held);
        while (!held) {}
        printf("unfinished");
        MPI_Abort(MPI_COMM_WORLD, 8);
    } else if (!IS("one") || rank == 1) {
        fill(NULL); /* main */
    }
    return MPI_Finalize();
}
