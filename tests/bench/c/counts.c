/* Small calls whose instructions callgrind counts on rank 0: counts NAME...
 * Rank 1 has always done its part already, so that no call waits. Each batch of calls is one dump,
 * named "CALLS NAME", and the least of a case's batches is its count. */
#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum { WARM_UP = 80, BATCHES = 5, CALLS = 64, PENDING = 256, HEAD_START_US = 50 };

static int rank, flag;
static double word, result, pair[2];
static MPI_Request pending[PENDING];
static MPI_Win window;
/* Shared: the arrivals at all meetings, and the calls that rank 1 has begun. */
static _Atomic unsigned *steps;
static bool is_clock_stopped;

/* Callgrind is slow, so a running clock would make every timer of the library due. */
int clock_gettime(clockid_t clock, struct timespec *time)
{
    static struct timespec latest;
    if (is_clock_stopped && clock == CLOCK_MONOTONIC)
        return *time = latest, 0;
    int status = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_MONOTONIC)
        latest = *time;
    return status;
}

/* A barrier that the library does not see, unless it `serves` the other rank's last call. */
static void meet(bool serves)
{
    static unsigned expected;
    expected += 2;
    for (++*steps; *steps < expected; sched_yield())
        if (serves)
            MPI_Iprobe(MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
}

/* On a busy machine, rank 1 may leave the last meeting late. */
static void give_head_start(void)
{
    static unsigned calls;
    calls++;
    if (rank == 1) {
        steps[1] = calls;
        return;
    }
    do
        usleep(HEAD_START_US);
    while (steps[1] < calls);
    usleep(HEAD_START_US);
}

/* Rank 0 counts `call`, which rank 1 has had time to begin. */
#define COUNTED(call)                                                                              \
    do {                                                                                           \
        meet(true), meet(false);                                                                   \
        give_head_start();                                                                         \
        CALLGRIND_TOGGLE_COLLECT;                                                                  \
        call;                                                                                      \
        CALLGRIND_TOGGLE_COLLECT;                                                                  \
    } while (0)

static void send(void) { MPI_Send(&word, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD); }

static void receive(void)
{
    MPI_Recv(&result, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void exchange(void)
{
    MPI_Request requests[2];
    MPI_Irecv(&result, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(&word, 1, MPI_DOUBLE, 1 - rank, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void matched_receive(void)
{
    MPI_Message message;
    MPI_Mprobe(1, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(&result, 1, MPI_DOUBLE, &message, MPI_STATUS_IGNORE);
}

static void iallreduce(void)
{
    MPI_Request request;
    MPI_Iallreduce(&word, &result, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void commit(void)
{
    MPI_Datatype type;
    MPI_Type_vector(100, 1, 2, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    MPI_Type_free(&type);
}

static void put(void)
{
    MPI_Put(&word, 1, MPI_DOUBLE, 1 - rank, 0, 1, MPI_DOUBLE, window);
    MPI_Win_flush(1 - rank, window);
}

static void fetch(void)
{
    MPI_Fetch_and_op(&word, &result, MPI_DOUBLE, 1 - rank, 0, MPI_SUM, window);
    MPI_Win_flush(1 - rank, window);
}

#define CASE(case_name, call)                                                                      \
    if (strcmp(name, case_name) == 0)                                                              \
    COUNTED(call)

static void run_once(const char *name)
{
    MPI_Comm world = MPI_COMM_WORLD;
    CASE("send", rank == 0 ? send() : receive());
    CASE("receive", rank == 0 ? receive() : send());
    CASE("exchange", exchange());
    CASE("mprobe", rank == 0 ? matched_receive() : send());
    CASE("iprobe", MPI_Iprobe(MPI_ANY_SOURCE, 1, world, &flag, MPI_STATUS_IGNORE));
    CASE("test", MPI_Test(pending, &flag, MPI_STATUS_IGNORE));
    CASE("testany", MPI_Testany(PENDING, pending, &(int){0}, &flag, MPI_STATUS_IGNORE));
    CASE("barrier", MPI_Barrier(world));
    CASE("bcast", MPI_Bcast(&word, 1, MPI_DOUBLE, 1, world));
    CASE("allreduce", MPI_Allreduce(&word, &result, 1, MPI_DOUBLE, MPI_SUM, world));
    CASE("iallreduce", iallreduce());
    CASE("gather", MPI_Gather(&word, 1, MPI_DOUBLE, pair, 1, MPI_DOUBLE, 0, world));
    CASE("scatterv", MPI_Scatterv(pair, (int[]){1, 1}, (int[]){0, 1}, MPI_DOUBLE, &result, 1,
                                  MPI_DOUBLE, 0, world));
    CASE("exscan", MPI_Exscan(&word, &result, 1, MPI_DOUBLE, MPI_SUM, world));
    CASE("commit", commit());
    CASE("put", put());
    CASE("fetch", fetch());
}

static void count(const char *name)
{
    char label[64];
    snprintf(label, sizeof label, "%d %s", CALLS, name);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int call = 0; call < WARM_UP; call++)
        run_once(name);
    CALLGRIND_ZERO_STATS;
    is_clock_stopped = rank == 0;
    for (int batch = 0; batch < BATCHES; batch++) {
        for (int call = 0; call < CALLS; call++)
            run_once(name);
        CALLGRIND_DUMP_STATS_AT(label);
    }
    is_clock_stopped = false;
}

int main(int argc, char **argv)
{
    MPI_Comm idle;
    double *exposed;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int file = open("counts.steps", O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, 2 * sizeof *steps) != 0)
        MPI_Abort(MPI_COMM_WORLD, 1);
    steps = mmap(NULL, 2 * sizeof *steps, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    MPI_Comm_dup(MPI_COMM_WORLD, &idle);
    for (int i = 0; i < PENDING; i++)
        MPI_Irecv(NULL, 0, MPI_BYTE, 1 - rank, i, idle, &pending[i]);
    MPI_Win_allocate(sizeof *exposed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &window);
    *exposed = 0;
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);

    for (int i = 1; i < argc; i++)
        count(argv[i]);

    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    for (int i = 0; i < PENDING; i++)
        MPI_Send(NULL, 0, MPI_BYTE, 1 - rank, i, idle);
    MPI_Waitall(PENDING, pending, MPI_STATUSES_IGNORE);
    MPI_Finalize();
    return 0;
}
