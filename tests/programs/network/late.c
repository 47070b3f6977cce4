/* late SECONDS: rank 0 comes to MPI_Finalize that much later than the others.
 * late: every rank prints its parent's id, and waits for a message that never comes. */
#include "../check.h"
#include <unistd.h>

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SINGLE);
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
