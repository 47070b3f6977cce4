/* How long rank 0 takes for an operation while its partner, which has done its part, computes.
 * Prints "result NAME MICROSECONDS" for each case. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { WORDS = 1 << 17, TRIES = 5 };
static const double COMPUTATION = 0.04;

static double out[WORDS], in[WORDS];
static MPI_Request request;
static MPI_Win window;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void compute(double seconds)
{
    for (double end = now() + seconds; now() < end;)
        ;
}

static void start_send(int to) { MPI_Isend(out, WORDS, MPI_DOUBLE, to, 0, MPI_COMM_WORLD, &request); }

static void start_receive(int from)
{
    MPI_Irecv(in, WORDS, MPI_DOUBLE, from, 0, MPI_COMM_WORLD, &request);
}

static void to_posted(int rank) { rank == 0 ? start_send(1) : start_receive(0); }
static void from_started(int rank) { rank == 0 ? start_receive(1) : start_send(0); }

static void allreduce(int rank)
{
    (void)rank;
    MPI_Iallreduce(out, in, WORDS, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
}

static void accumulate(int rank)
{
    if (rank != 0)
        return;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
    MPI_Accumulate(out, 1, MPI_DOUBLE, 1, 0, 1, MPI_DOUBLE, MPI_SUM, window);
    MPI_Win_unlock(1, window);
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(int rank, const char *name, void start(int rank))
{
    double times[TRIES];
    for (int try = 0; try < TRIES; try++) {
        MPI_Barrier(MPI_COMM_WORLD);
        /* The partner must have left MPI first. */
        if (rank == 0)
            compute(COMPUTATION / 10);
        double begin = now();
        start(rank);
        if (rank != 0)
            compute(COMPUTATION);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        times[try] = now() - begin;
    }
    qsort(times, TRIES, sizeof *times, ascending);
    if (rank == 0)
        printf("result %s %.6g\n", name, times[TRIES / 2] * 1e6);
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < WORDS; i++)
        out[i] = i;
    measure(rank, "receive", to_posted);
    measure(rank, "send", from_started);
    measure(rank, "allreduce", allreduce);
    MPI_Win_create(in, sizeof in, sizeof *in, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    measure(rank, "window", accumulate);
    MPI_Win_free(&window);
    if (in[WORDS - 1] != 2.0 * (WORDS - 1))
        MPI_Abort(MPI_COMM_WORLD, 1);
    MPI_Finalize();
    return 0;
}
