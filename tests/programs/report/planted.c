/* Jobs that are slow for one known reason, and one that is not. Where it can, a rank sleeps in
 * place of computing, which takes the same time on a busy machine. Each prints for which part of
 * its time it had no processor. */
#define _GNU_SOURCE
#include "../check.h"
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static char sent[1 << 20], received[1 << 20];

static double read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void *compute(void *seconds)
{
    double end = read_clock(CLOCK_THREAD_CPUTIME_ID) + *(double *)seconds;
    while (read_clock(CLOCK_THREAD_CPUTIME_ID) < end)
        ;
    return NULL;
}

static void agree(void)
{
    double residual = rank;
    MPI_Allreduce(MPI_IN_PLACE, &residual, 1, MPI_DOUBLE, MPI_SUM, WORLD);
}

static void exchange(int to, int from, int bytes)
{
    MPI_Sendrecv(sent, bytes, MPI_BYTE, to, 0, received, bytes, MPI_BYTE, from, 0, WORLD,
                 MPI_STATUS_IGNORE);
}

/* Confines the rank to the processor with its own index among those that it has. */
static void bind_to_one(void)
{
    cpu_set_t set;
    CHECK(sched_getaffinity(0, sizeof set, &set) == 0);
    int cpu = -1;
    for (int left = rank % CPU_COUNT(&set); left >= 0;)
        left -= CPU_ISSET(++cpu, &set) != 0;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    CHECK(sched_setaffinity(0, sizeof set, &set) == 0);
}

/* The kernel's figure for how long this thread has waited for a processor. */
static double delay(void)
{
    double running, waiting;
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    CHECK(file && fscanf(file, "%lf %lf", &running, &waiting) == 2);
    fclose(file);
    return waiting / 1e9;
}

static void healthy(void)
{
    for (int step = 0; step < 5; step++) {
        usleep(200000);
        exchange(next, previous, 8192);
        agree();
    }
}

static void imbalance(void)
{
    for (int step = 0; step < 4; step++) {
        usleep(rank == 2 ? 300000 : 30000);
        agree();
    }
}

static void threads(void)
{
    pthread_t team[4];
    double seconds = 0.08;
    bind_to_one();
    for (int i = 0; i < LENGTH(team); i++)
        CHECK(pthread_create(&team[i], NULL, compute, &seconds) == 0);
    for (int i = 0; i < LENGTH(team); i++)
        pthread_join(team[i], NULL);
    agree();
}

static void other_work(void)
{
    pid_t rivals[5];
    int count = rank == 1 ? LENGTH(rivals) : 0;
    double seconds = 0.1, long_enough = 30;
    bind_to_one();
    for (int i = 0; i < count; i++) {
        CHECK((rivals[i] = fork()) >= 0);
        if (rivals[i] == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            compute(&long_enough);
            _exit(0);
        }
    }
    if (rank == 1)
        compute(&seconds);
    else
        usleep(seconds * 1e6);
    for (int i = 0; i < count; i++)
        kill(rivals[i], SIGKILL);
    agree();
}

static void pairs(void)
{
    for (int step = 0; step < 150; step++)
        exchange(rank ^ 1, rank ^ 1, sizeof sent);
}

static void flood(void)
{
    for (int i = 0; i < 200000; i++) {
        if (rank == 0)
            MPI_Send(sent, 8, MPI_BYTE, 1, 0, WORLD);
        else
            MPI_Recv(received, 8, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char **argv)
{
    const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"healthy", healthy},       {"imbalance", imbalance}, {"threads", threads},
                 {"other_work", other_work}, {"pairs", pairs},         {"flood", flood}};
    int found = 0;
    while (strcmp(cases[found].name, argv[1]) != 0)
        CHECK(++found < LENGTH(cases));
    /* Where this is allowed, the machine's other work takes less from the job. */
    setpriority(PRIO_PROCESS, 0, -15);
    begin(MPI_THREAD_FUNNELED);
    double start = MPI_Wtime(), delayed = delay();
    cases[found].run();
    printf("%f\n", (delay() - delayed) / (MPI_Wtime() - start));
    MPI_Finalize();
    return 0;
}
