/* Data arrives whole at sizes on both sides of every protocol switch. An argument caps them. */
#define _GNU_SOURCE
#include "check.h"
#include <fenv.h>

enum { LARGEST = 4 << 20, INLINE_PAYLOAD = 40, LEAST_BOUNCED = 192, VOLLEY = 80 };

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

/* Pairs trade runs of unequal length, in which sm's blocks run out on one side and then return. */
static void volleys(void)
{
    int peer = (rank ^ 1) < ranks ? rank ^ 1 : rank;
    for (int round = 1; round < 8; round++) {
        unsigned char *data[VOLLEY];
        MPI_Request requests[VOLLEY];
        int sent = round * (rank % 2 ? 37 : 11) % VOLLEY, due = round * (peer % 2 ? 37 : 11) % VOLLEY;
        for (int i = 0; i < sent; i++) {
            data[i] = patterned(150 + 100 * i, rank + round + i);
            MPI_Isend(data[i], 150 + 100 * i, MPI_BYTE, peer, 3, WORLD, &requests[i]);
        }
        for (int i = 0; i < due; i++) {
            unsigned char *room = blank(150 + 100 * i);
            MPI_Recv(room, 150 + 100 * i, MPI_BYTE, peer, 3, WORLD, MPI_STATUS_IGNORE);
            expect(room, 150 + 100 * i, peer + round + i);
        }
        for (int i = 0; i < sent; i++) {
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
            free(data[i]);
        }
    }
}

/* A run of long messages, during which the receiver tries both one copy and chunks. */
static void long_run(int size)
{
    enum { MESSAGES = 48, IN_FLIGHT = 3 };
    for (int first = 0; first < MESSAGES; first += IN_FLIGHT) {
        unsigned char *data[IN_FLIGHT], *room[IN_FLIGHT];
        MPI_Request requests[2 * IN_FLIGHT];
        for (int i = 0; i < IN_FLIGHT; i++) {
            data[i] = patterned(size, rank + first + i);
            room[i] = blank(size);
            MPI_Irecv(room[i], size, MPI_BYTE, previous, 4, WORLD, &requests[2 * i]);
            MPI_Isend(data[i], size, MPI_BYTE, next, 4, WORLD, &requests[2 * i + 1]);
        }
        MPI_Waitall(2 * IN_FLIGHT, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < IN_FLIGHT; i++) {
            expect(room[i], size, previous + first + i);
            free(data[i]);
        }
    }
}

int main(int argc, char **argv)
{
    int largest = argc > 1 ? atoi(argv[1]) : LARGEST;
    /* Many solvers trap these, so the library's own arithmetic must not raise them. */
    feenableexcept(FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW);
    begin(MPI_THREAD_SINGLE);
    around(INLINE_PAYLOAD);
    for (int size = 1; size <= largest; size *= 2)
        around(size);
    around(LEAST_BOUNCED);
    volleys();
    long_run(largest / 16 + 5);
    return end();
}
