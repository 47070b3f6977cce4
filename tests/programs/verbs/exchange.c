/* Two ranks exchange checked messages, in memory that is mapped afresh at one address each round.
 * Rank 0 ends with "ok over TRANSPORT".
 *
 *   exchange            only that
 *   exchange COMMAND    and halfway, with transfers under way, rank 0 forks to run COMMAND
 */
#include "../p2p/check.h"
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROUNDS = 8, WORDS = 1 << 16, SMALL = 20 };

static long word(int rank, int round, int index)
{
    return (long)index << 16 | round << 1 | rank;
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SINGLE);
    int other = 1 - rank;
    long *out = NULL;
    for (int round = 0; round < ROUNDS; round++) {
        snprintf(situation, sizeof situation, "(round %d)", round);
        out = mmap(out, 2 * WORDS * sizeof *out, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | (out ? MAP_FIXED : 0), -1, 0);
        CHECK(out != MAP_FAILED);
        long *in = out + WORDS;
        for (int index = 0; index < WORDS; index++)
            out[index] = word(rank, round, index);

        MPI_Request requests[2];
        MPI_Irecv(in, WORDS, MPI_LONG, other, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(out, WORDS, MPI_LONG, other, 0, MPI_COMM_WORLD, &requests[1]);
        if (argc > 1 && rank == 0 && round == ROUNDS / 2) {
            pid_t child = fork();
            if (child == 0)
                _exit(out[1] != word(rank, round, 1) || system(argv[1]) != 0);
            int status = -1;
            waitpid(child, &status, 0);
            CHECK(status == 0);
        }
        for (int index = 0; index < SMALL; index++) {
            long small;
            MPI_Sendrecv(&out[index], 1, MPI_LONG, other, 1, &small, 1, MPI_LONG, other, 1,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK(small == word(other, round, index));
        }
        MPI_Status statuses[2];
        MPI_Waitall(2, requests, statuses);
        for (int index = 0; index < WORDS; index++)
            CHECK(in[index] == word(other, round, index));
    }
    if (rank == 0)
        printf("ok over %s\n", transport_to(WORLD, other));
    return MPI_Finalize();
}
