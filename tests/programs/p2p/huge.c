/* One message of more than 4 GiB from rank 0 to rank 1. Most of the sender's pages stay untouched. */
#include "check.h"

#define SIZE ((4LL << 30) + 12345)

enum { MARK_DISTANCE = 1000003 };

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    unsigned char *data = calloc(SIZE, 1);
    CHECK(data != NULL);
    if (rank == 0) {
        for (MPI_Count at = SIZE - 1; at >= 0; at -= MARK_DISTANCE)
            data[at] = pattern(at, 0) | 1;
        MPI_Send_c(data, SIZE, MPI_BYTE, 1, 0, WORLD);
    } else {
        MPI_Status status;
        MPI_Count count;
        MPI_Recv_c(data, SIZE, MPI_BYTE, 0, 0, WORLD, &status);
        MPI_Get_count_c(&status, MPI_BYTE, &count);
        CHECK(count == SIZE);
        for (MPI_Count at = SIZE - 1; at > 0; at -= MARK_DISTANCE)
            CHECK(data[at] == (pattern(at, 0) | 1) && data[at - 1] == 0);
    }
    return end();
}
