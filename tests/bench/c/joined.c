/* The latency of 8 bytes between ranks of one job, and between two jobs: PROGRAM MILLISECONDS.
 * Rank 0 plays against rank 1, then against a spawned process on the processors of rank 1. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 1000, PLAY = 0, STOP = 1 };

static void play_batch(MPI_Comm comm, int peer)
{
    for (uint64_t ball = 0, back; ball < BATCH; ball++) {
        MPI_Send(&ball, 1, MPI_UINT64_T, peer, PLAY, comm);
        MPI_Recv(&back, 1, MPI_UINT64_T, peer, PLAY, comm, MPI_STATUS_IGNORE);
        if (back != ~ball) {
            fputs("wrong data in a message\n", stderr);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
    }
}

static void serve(const char *name, MPI_Comm comm, int peer, double seconds)
{
    for (double start = MPI_Wtime(); MPI_Wtime() - start < seconds / 4;)
        play_batch(comm, peer);
    double start = MPI_Wtime(), elapsed, trips = 0;
    for (; (elapsed = MPI_Wtime() - start) < seconds; trips += BATCH)
        play_batch(comm, peer);
    MPI_Send(NULL, 0, MPI_UINT64_T, peer, STOP, comm);
    printf("result %s %.6g\n", name, elapsed * 1e6 / (2 * trips));
}

static void answer(MPI_Comm comm)
{
    MPI_Status status;
    for (uint64_t ball;;) {
        MPI_Recv(&ball, 1, MPI_UINT64_T, 0, MPI_ANY_TAG, comm, &status);
        if (status.MPI_TAG == STOP)
            return;
        ball = ~ball;
        MPI_Send(&ball, 1, MPI_UINT64_T, 0, PLAY, comm);
    }
}

int main(int argc, char **argv)
{
    MPI_Comm other_job;
    cpu_set_t processors;
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_get_parent(&other_job);
    if (other_job != MPI_COMM_NULL) {
        MPI_Recv(&processors, sizeof processors, MPI_BYTE, 1, 0, other_job, MPI_STATUS_IGNORE);
        sched_setaffinity(0, sizeof processors, &processors);
        answer(other_job);
    } else {
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other_job,
                       MPI_ERRCODES_IGNORE);
        if (rank == 0) {
            double seconds = (argc > 1 ? atof(argv[1]) : 100) / 1e3;
            serve("same-job", MPI_COMM_WORLD, 1, seconds);
            serve("joined", other_job, 0, seconds);
        } else if (rank == 1) {
            sched_getaffinity(0, sizeof processors, &processors);
            MPI_Send(&processors, sizeof processors, MPI_BYTE, 0, 0, other_job);
            answer(MPI_COMM_WORLD);
        }
    }
    MPI_Comm_disconnect(&other_job);
    return MPI_Finalize();
}
