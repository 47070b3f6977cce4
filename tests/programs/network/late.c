/* late SECONDS: rank 0 comes to MPI_Finalize that much later than the others.
 * late: every rank prints its parent's id, and waits for a message that never comes. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc == 1) {
        printf("%d is the parent\n", getppid());
        fflush(stdout);
        MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    if (rank == 0)
        sleep(atoi(argv[1]));
    MPI_Finalize();
    puts("ok");
    return 0;
}
