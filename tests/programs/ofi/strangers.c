/* The last of six ranks, each on its own host, gets the first message of ranks 1 to 3 before it has
 * named them in any call. It never hears from rank 4. */
#include "../check.h"

enum { LAST = 5, LONG = 100000 };

static int words[LONG];

static void expect(int source, int tag, int sender, int first)
{
    MPI_Status status;
    MPI_Recv(words, LONG, MPI_INT, source, tag, WORLD, &status);
    CHECK(status.MPI_SOURCE == sender && words[0] == first);
}

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    CHECK(ranks == LAST + 1);
    if (rank == LAST) {
        /* The acknowledgement needs the sender's address. */
        expect(MPI_ANY_SOURCE, 1, 1, 0);
        /* Messages that came from an unknown sender keep their order once it is named. */
        MPI_Status status;
        MPI_Probe(MPI_ANY_SOURCE, 4, WORLD, &status);
        CHECK(status.MPI_SOURCE == 2);
        for (int number = 0; number < 3; number++)
            expect(2, MPI_ANY_TAG, 2, number);
        MPI_Message message;
        MPI_Mprobe(MPI_ANY_SOURCE, 5, WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(words, LONG, MPI_INT, &message, &status);
        CHECK(status.MPI_SOURCE == 3 && status.MPI_TAG == 5);
    } else if (rank == 1) {
        MPI_Ssend(words, 1, MPI_INT, LAST, 1, WORLD);
    } else if (rank == 2) {
        MPI_Request requests[3];
        for (int number = 0; number < 3; number++) {
            words[number] = number;
            int len = number == 1 ? LONG - 1 : 1;
            MPI_Isend(&words[number], len, MPI_INT, LAST, 2 + number, WORLD, &requests[number]);
        }
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    } else if (rank == 3) {
        MPI_Ssend(words, LONG, MPI_INT, LAST, 5, WORLD);
    }
    return end();
}
