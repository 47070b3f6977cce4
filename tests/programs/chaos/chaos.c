/* chaos SEED ROUNDS SMALL_BUDGET: runs the seed's traffic, and says how far it is so that faults can
 * be timed. */
#include "traffic.h"

#include "cancellation.h"
#include "polling.h"
#include "uneven.h"

static void random_round(int has_threads)
{
    void (*const rounds[])(void) = {
        exchange_messages, exchange_messages, exchange_messages, exchange_messages,
        run_collectives,   run_collectives,   access_window,     access_window,
        pass_token,        receive_in_turns,  cancel_from_a_thread,
    };
    rounds[plan(LENGTH(rounds) - !has_threads)]();
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    uint64_t seed = strtoull(argv[1], NULL, 10);
    has_small_budget = atoi(argv[3]);
    int has_threads = seed % 2;
    begin(has_threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    model_begin(seed);
    for (int round = 0; round < atoi(argv[2]); round++) {
        if (rank == 0) {
            printf("round %d\n", round);
            fflush(stdout);
        }
        random_round(has_threads);
    }
    model_end();
    return end();
}
