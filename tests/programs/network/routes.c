/* Every pair exchanges a checked message, and each rank prints its transport to every rank. */
#include "../p2p/check.h"

enum { WORDS = 50000 };

static int out[WORDS], in[WORDS];

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    for (int i = 0; i < WORDS; i++)
        out[i] = i * ranks + rank;

    for (int step = 0; step < ranks; step++) {
        int to = (rank + step) % ranks, from = (rank + ranks - step) % ranks;
        MPI_Sendrecv(out, WORDS, MPI_INT, to, 0, in, WORDS, MPI_INT, from, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        for (int i = 0; i < WORDS; i++)
            CHECK(in[i] == i * ranks + from);
    }

    printf("%d:", rank);
    for (int peer = 0; peer < ranks; peer++)
        printf(" %s", transport_to(WORLD, peer));
    printf("\n");
    return MPI_Finalize();
}
