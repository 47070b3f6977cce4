/* Data arrives whole at sizes on both sides of every protocol switch. An argument caps them. */
#include "check.h"

enum { LARGEST = 4 << 20, INLINE_PAYLOAD = 40 };

static void receive_first(const unsigned char *data, int size)
{
    unsigned char *room = blank(size);
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(room, size + 1, MPI_BYTE, previous, 1, WORLD, &request);
    MPI_Barrier(WORLD);
    MPI_Send(data, size, MPI_BYTE, next, 1, WORLD);
    MPI_Wait(&request, &status);
    expect_status(&status, previous, 1, size);
    expect(room, size, previous + size);
}

static void send_first(const unsigned char *data, int size, int wait_for_arrival)
{
    unsigned char *room = blank(size);
    MPI_Request request;
    MPI_Status status;
    MPI_Isend(data, size, MPI_BYTE, next, 2, WORLD, &request);
    if (wait_for_arrival)
        MPI_Probe(previous, 2, WORLD, MPI_STATUS_IGNORE);
    MPI_Recv(room, size, MPI_BYTE, previous, 2, WORLD, &status);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_status(&status, previous, 2, size);
    expect(room, size, previous + size);
}

static void around(int middle)
{
    for (int size = middle - 1; size <= middle + 1; size++) {
        unsigned char *data = patterned(size, rank + size);
        receive_first(data, size);
        send_first(data, size, 1);
        send_first(data, size, 0);
        free(data);
    }
}

int main(int argc, char **argv)
{
    int largest = argc > 1 ? atoi(argv[1]) : LARGEST;
    begin(MPI_THREAD_SINGLE);
    around(INLINE_PAYLOAD);
    for (int size = 1; size <= largest; size *= 2)
        around(size);
    return end();
}
