/* Every way to send, with a small message and a large one. */
#include "check.h"

enum { PARTITIONS = 4 };

static int size;
static unsigned char *data;

static void receive(int tag)
{
    unsigned char *room = blank(size);
    MPI_Recv(room, size, MPI_BYTE, previous, tag, WORLD, MPI_STATUS_IGNORE);
    expect(room, size, previous);
}

static void synchronous_waits_for_its_receive(void)
{
    MPI_Request request;
    int done;
    MPI_Issend(data, size, MPI_BYTE, next, 1, WORLD, &request);
    MPI_Probe(previous, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done);
    MPI_Barrier(WORLD);
    receive(1);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void ready_finds_its_receive(void)
{
    unsigned char *room = blank(size);
    MPI_Request request;
    MPI_Irecv(room, size, MPI_BYTE, previous, 2, WORLD, &request);
    MPI_Barrier(WORLD);
    MPI_Rsend(data, size, MPI_BYTE, next, 2, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(room, size, previous);
}

static void buffered_returns_before_its_receive(void)
{
    int capacity = 2 * (size + MPI_BSEND_OVERHEAD), detached_size;
    void *buffer = malloc(capacity), *detached;
    MPI_Buffer_attach(buffer, capacity);
    for (int copy = 0; copy < 2; copy++) {
        unsigned char *brief = patterned(size, rank);
        MPI_Bsend(brief, size, MPI_BYTE, next, 3, WORLD);
        free(memset(brief, 0, size));
    }
    MPI_Barrier(WORLD);
    receive(3);
    receive(3);
    MPI_Buffer_detach(&detached, &detached_size);
    CHECK(detached == buffer && detached_size == capacity);
    free(buffer);
}

static void replace_shifts_the_ring(void)
{
    unsigned char *room = memcpy(blank(size), data, size);
    MPI_Request request;
    MPI_Sendrecv_replace(room, size, MPI_BYTE, next, 4, previous, 4, WORLD, MPI_STATUS_IGNORE);
    MPI_Isendrecv_replace(room, size, MPI_BYTE, next, 4, previous, 4, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(room, size, (previous + ranks - 1) % ranks);
}

/* Runs a receive and a send three times, with other data each time. */
static void repeat(MPI_Request requests[2], unsigned char *out, unsigned char *in, int partitions)
{
    for (int round = 0; round < 3; round++) {
        for (int at = 0; at < size; at++)
            out[at] = pattern(at, rank + round);
        MPI_Startall(2, requests);
        for (int partition = partitions; partition-- > 0;)
            MPI_Pready(partition, requests[1]);
        for (int arrived = !partitions; !arrived;)
            MPI_Parrived(requests[0], 0, &arrived);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        expect(memcpy(blank(size), in, size), size, previous + round);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

static void persistent_and_partitioned_restart(void)
{
    unsigned char *out = blank(size), *in = blank(size);
    MPI_Request requests[2];
    MPI_Recv_init(in, size, MPI_BYTE, previous, 5, WORLD, &requests[0]);
    MPI_Send_init(out, size, MPI_BYTE, next, 5, WORLD, &requests[1]);
    repeat(requests, out, in, 0);

    MPI_Precv_init(in, 2, size / 2, MPI_BYTE, previous, 5, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Psend_init(out, PARTITIONS, size / PARTITIONS, MPI_BYTE, next, 5, WORLD, MPI_INFO_NULL,
                   &requests[1]);
    repeat(requests, out, in, PARTITIONS);
    free(out);
    free(in);
}

static void a_freed_send_still_arrives(void)
{
    MPI_Request request;
    MPI_Isend(data, size, MPI_BYTE, next, 6, WORLD, &request);
    MPI_Request_free(&request);
    receive(6);
}

static void nobody_completes_at_once(void)
{
    MPI_Request requests[2];
    MPI_Status status;
    int index;
    MPI_Isend(data, size, MPI_BYTE, MPI_PROC_NULL, 7, WORLD, &requests[0]);
    MPI_Irecv(data, size, MPI_BYTE, MPI_PROC_NULL, 7, WORLD, &requests[1]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Waitany(2, requests, &index, &status);
    CHECK(index == 1);
    expect_status(&status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
    MPI_Waitany(2, requests, &index, &status);
    CHECK(index == MPI_UNDEFINED);
}

/* Three bytes of every five are sent into four of every seven; a freed type stays in use. */
static void gaps_stay_untouched(void)
{
    MPI_Datatype threes, fours;
    MPI_Request request;
    unsigned char *out = blank(size / 3 * 5), *in = blank(size / 4 * 7);
    for (int at = 0; at < size; at++)
        out[at / 3 * 5 + at % 3] = data[at];
    MPI_Type_vector(size / 3, 3, 5, MPI_BYTE, &threes);
    MPI_Type_vector(size / 4, 4, 7, MPI_BYTE, &fours);
    MPI_Type_commit(&threes);
    MPI_Type_commit(&fours);

    MPI_Isend(out, 1, threes, next, 8, WORLD, &request);
    receive(8);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Irecv(in, 1, fours, previous, 8, WORLD, &request);
    MPI_Type_free(&fours);
    MPI_Send(out, 1, threes, next, 8, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int at = 0; at < size / 4 * 7; at++)
        CHECK(in[at] == (at % 7 < 4 ? pattern(at / 7 * 4 + at % 7, previous) : UNTOUCHED));
    MPI_Type_free(&threes);
    free(out);
    free(in);
}

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    for (size = 24; size < 500000; size *= 110) {
        data = patterned(size, rank);
        run(synchronous_waits_for_its_receive);
        run(ready_finds_its_receive);
        run(buffered_returns_before_its_receive);
        run(replace_shifts_the_ring);
        run(persistent_and_partitioned_restart);
        run(a_freed_send_still_arrives);
        run(nobody_completes_at_once);
        run(gaps_stay_untouched);
        free(data);
    }
    return end();
}
