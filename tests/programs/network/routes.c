/* Every pair exchanges a checked message, and each rank prints its transport to every rank. */
#include <mpi.h>
#include <stdio.h>

enum { WORDS = 50000 };

static int out[WORDS], in[WORDS];

int main(void)
{
    int rank, size, len;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 0; i < WORDS; i++)
        out[i] = i * size + rank;

    for (int step = 0; step < size; step++) {
        int to = (rank + step) % size, from = (rank + size - step) % size;
        MPI_Sendrecv(out, WORDS, MPI_INT, to, 0, in, WORDS, MPI_INT, from, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        for (int i = 0; i < WORDS; i++)
            if (in[i] != i * size + from)
                MPI_Abort(MPI_COMM_WORLD, 3);
    }

    printf("%d:", rank);
    for (int peer = 0; peer < size; peer++) {
        char transport[MPI_MAX_OBJECT_NAME];
        MPIX_Comm_get_transport(MPI_COMM_WORLD, peer, transport, &len);
        printf(" %s", transport);
    }
    printf("\n");
    return MPI_Finalize();
}
