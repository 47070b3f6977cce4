/* Two ranks exchange checked messages, in memory that is mapped afresh at one address each round.
 * Rank 0 ends with "ok over TRANSPORT".
 *
 *   exchange            only that
 *   exchange COMMAND    and halfway, with transfers under way, rank 0 forks to run COMMAND
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROUNDS = 8, WORDS = 1 << 16, SMALL = 20 };

static void require(int holds, const char *what, int round)
{
    if (!holds) {
        fprintf(stderr, "round %d: %s\n", round, what);
        MPI_Abort(MPI_COMM_WORLD, 3);
    }
}

static long word(int rank, int round, int index)
{
    return (long)index << 16 | round << 1 | rank;
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int other = 1 - rank;
    long *out = NULL;
    for (int round = 0; round < ROUNDS; round++) {
        out = mmap(out, 2 * WORDS * sizeof *out, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | (out ? MAP_FIXED : 0), -1, 0);
        require(out != MAP_FAILED, "mmap failed", round);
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
            require(status == 0, "the child failed", round);
        }
        for (int index = 0; index < SMALL; index++) {
            long small;
            MPI_Sendrecv(&out[index], 1, MPI_LONG, other, 1, &small, 1, MPI_LONG, other, 1,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            require(small == word(other, round, index), "a small message is wrong", round);
        }
        MPI_Status statuses[2];
        MPI_Waitall(2, requests, statuses);
        for (int index = 0; index < WORDS; index++)
            require(in[index] == word(other, round, index), "a large message is wrong", round);
    }
    if (rank == 0) {
        char transport[MPI_MAX_OBJECT_NAME];
        int len;
        MPIX_Comm_get_transport(MPI_COMM_WORLD, other, transport, &len);
        printf("ok over %s\n", transport);
    }
    return MPI_Finalize();
}
