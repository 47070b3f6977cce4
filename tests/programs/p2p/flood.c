/* Rank 0 floods rank 1 with 1,000-byte messages.
 * "slow": 1 GB to a receiver that dawdles inside MPI; every rank stays under 200 MiB.
 * "behind": 100 MB, of which the receiver wants the last message first. */
#include "check.h"

enum { SIZE = 1000, LAST = 1, MOST_KIB = 200 << 10, LOOKS = 4 };

static void receive(int number, int tag)
{
    int message[SIZE / sizeof(int)];
    MPI_Recv(message, SIZE, MPI_BYTE, 0, tag, WORLD, MPI_STATUS_IGNORE);
    CHECK(message[0] == number && message[SIZE / sizeof(int) - 1] == number);
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SINGLE);
    int slow = argc > 1 && strcmp(argv[1], "slow") == 0, count = slow ? 1000000 : 100000, found;
    int message[SIZE / sizeof(int)] = {0};
    if (rank == 1 && !slow)
        receive(count - 1, LAST);
    for (int number = 0; number < count; number++) {
        int tag = number == count - 1 ? LAST : 0;
        if (rank == 0) {
            message[0] = message[SIZE / sizeof(int) - 1] = number;
            MPI_Send(message, SIZE, MPI_BYTE, 1, tag, WORLD);
        } else if (slow || tag != LAST) {
            /* Each look takes in whatever has arrived, far more than the one receive removes. */
            for (int look = 0; slow && number % 16 == 0 && look < LOOKS; look++)
                MPI_Iprobe(0, LAST + 1, WORLD, &found, MPI_STATUS_IGNORE);
            receive(number, tag);
        }
    }
    CHECK(!slow || peak_kib() < MOST_KIB);
    return end();
}
