/* Passes one word around the ring 100 times, and then one long buffer as often. */
#include "../check.h"

enum { ROUNDS = 100, LONG = 50000 };

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    int *out = calloc(LONG, sizeof *out), *in = calloc(LONG, sizeof *in);
    for (int round = 0; round < 2 * ROUNDS; round++) {
        int len = round < ROUNDS ? 1 : LONG;
        out[len - 1] = round;
        MPI_Sendrecv(out, len, MPI_INT, next, 0, in, len, MPI_INT, previous, 0, WORLD,
                     MPI_STATUS_IGNORE);
        CHECK(in[len - 1] == round);
    }
    return end();
}
