/* Two threads of rank 0 stream 8-byte messages to two of rank 1, each pair on its own communicator.
 * Usage: threads MILLISECONDS. Prints "result threads MICROSECONDS", per message of both together. */
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 2, WINDOW = 64 };

struct worker {
    MPI_Comm comm;
    uint64_t messages;
};

static int rank;
static double deadline;

/* The receiver's answer to each window says whether another follows. */
static void *stream(void *argument)
{
    struct worker *worker = argument;
    uint64_t words[WINDOW];
    MPI_Request requests[WINDOW];
    for (int more = 1; more; worker->messages += WINDOW) {
        for (int i = 0; i < WINDOW; i++) {
            words[i] = rank == 0 ? worker->messages + i : UINT64_MAX;
            if (rank == 0)
                MPI_Isend(&words[i], 1, MPI_UINT64_T, 1, 0, worker->comm, &requests[i]);
            else
                MPI_Irecv(&words[i], 1, MPI_UINT64_T, 0, 0, worker->comm, &requests[i]);
        }
        MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < WINDOW; i++)
            if (words[i] != worker->messages + i)
                MPI_Abort(MPI_COMM_WORLD, 1);
        if (rank == 0) {
            MPI_Recv(&more, 1, MPI_INT, 1, 0, worker->comm, MPI_STATUS_IGNORE);
        } else {
            more = MPI_Wtime() < deadline;
            MPI_Send(&more, 1, MPI_INT, 0, 0, worker->comm);
        }
    }
    return NULL;
}

int main(int argc, char **argv)
{
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (provided < MPI_THREAD_MULTIPLE || argc != 2)
        MPI_Abort(MPI_COMM_WORLD, 2);

    struct worker workers[THREADS] = {0};
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &workers[i].comm);
    MPI_Barrier(MPI_COMM_WORLD);

    /* Threads that share a core take turns in slices of milliseconds, so the run is longer. */
    double start = MPI_Wtime();
    deadline = start + 5 * atof(argv[1]) / 1e3;
    uint64_t messages = 0;
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, stream, &workers[i]);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        messages += workers[i].messages;
    }
    if (rank == 0)
        printf("result threads %.6g\n", (MPI_Wtime() - start) * 1e6 / messages);
    MPI_Finalize();
    return 0;
}
