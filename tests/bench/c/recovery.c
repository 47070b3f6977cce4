/* Times the way from a rank's death to a shrunken communicator that works. Usage: recovery ID, where
 * rank 0 dies if ID is "first", and otherwise the last. The ranks must share a clock. */
#include <mpi.h>
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static const double NOTICE_SECONDS = 0.05;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int argc, char **argv)
{
    int rank, ranks, count = 1;
    MPI_Comm comm, shrunk;
    MPI_Init(&argc, &argv);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    int victim = strcmp(argv[1], "first") == 0 ? 0 : ranks - 1;
    for (int i = 0; i < 10; i++)
        MPI_Barrier(comm);

    /* The others wait in a collective when it dies, at a time that they know. */
    double death = now() + NOTICE_SECONDS;
    MPI_Bcast(&death, 1, MPI_DOUBLE, victim, comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    if (rank == victim) {
        struct timespec time = {death, (death - (time_t)death) * 1e9};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
        raise(SIGKILL);
    }
    int has_failed = MPI_Barrier(comm) != MPI_SUCCESS;
    MPIX_Comm_revoke(comm);
    MPIX_Comm_shrink(comm, &shrunk);
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, shrunk);
    double taken = now() - death;

    if (!has_failed || count != ranks - 1) {
        fprintf(stderr, "rank %d counts %d survivors\n", rank, count);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Allreduce(MPI_IN_PLACE, &taken, 1, MPI_DOUBLE, MPI_MAX, shrunk);
    MPI_Comm_rank(shrunk, &rank);
    if (rank == 0)
        printf("result %s %g\n", argv[1], taken * 1e3);
    fflush(stdout);
    MPI_Finalize();
    return 0;
}
