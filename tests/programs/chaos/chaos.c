/* chaos SEED ROUNDS: runs the seed's traffic, and says how far it is so that faults can be timed. */
#include "traffic.h"

static void random_round(void)
{
    void (*const rounds[])(void) = {exchange_messages, exchange_messages, run_collectives, access_window};
    rounds[plan(COUNT(rounds))]();
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SINGLE);
    CHECK(argc == 3);
    model_begin(strtoull(argv[1], NULL, 10));
    for (int round = 0; round < atoi(argv[2]); round++) {
        if (rank == 0) {
            printf("round %d\n", round);
            fflush(stdout);
        }
        random_round();
    }
    model_end();
    return end();
}
