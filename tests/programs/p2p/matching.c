/* Which message a receive gets: order, wildcards, probes, cancellation and deep queues. */
#include "check.h"

enum { BURST = 60, LARGE = 300000, DEPTH = 5000 };

static int size_of(int number)
{
    return number % 10 == 3 ? LARGE : number % 4 * 900 + number;
}

/* Small messages must not overtake large ones, whatever the receive names. */
static void order_holds_across_protocols(void)
{
    unsigned char *sent[BURST];
    MPI_Request requests[BURST];
    for (int n = 0; n < BURST; n++) {
        sent[n] = patterned(size_of(n), n);
        MPI_Isend(sent[n], size_of(n), MPI_BYTE, next, n % 3, WORLD, &requests[n]);
    }
    for (int n = 0; n < BURST; n++) {
        unsigned char *room = blank(size_of(n));
        MPI_Status status;
        MPI_Recv(room, size_of(n), MPI_BYTE, n & 1 ? MPI_ANY_SOURCE : previous,
                 n & 2 ? MPI_ANY_TAG : n % 3, WORLD, &status);
        expect_status(&status, previous, n % 3, size_of(n));
        expect(room, size_of(n), n);
    }
    MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
    for (int n = 0; n < BURST; n++)
        free(sent[n]);
}

static void the_oldest_posted_receive_wins(void)
{
    int received[BURST];
    MPI_Request requests[BURST];
    for (int n = 0; n < BURST; n++)
        MPI_Irecv(&received[n], 1, MPI_INT, n % 3 ? previous : MPI_ANY_SOURCE,
                  n % 5 < 2 ? MPI_ANY_TAG : 7, WORLD, &requests[n]);
    MPI_Barrier(WORLD);
    for (int n = 0; n < BURST; n++)
        MPI_Send(&n, 1, MPI_INT, next, 7, WORLD);
    MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
    for (int n = 0; n < BURST; n++)
        CHECK(received[n] == n);
}

static void any_source_keeps_each_senders_order(void)
{
    int numbers[BURST], *seen = calloc(ranks, sizeof *seen);
    MPI_Request requests[BURST];
    for (int n = 0; n < BURST; n++) {
        numbers[n] = n;
        MPI_Isend(&numbers[n], 1, MPI_INT, 0, rank, WORLD, &requests[n]);
    }
    for (int n = 0; rank == 0 && n < BURST * ranks; n++) {
        int number;
        MPI_Status status;
        MPI_Recv(&number, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK(status.MPI_TAG == status.MPI_SOURCE && number == seen[status.MPI_SOURCE]++);
    }
    MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
    free(seen);
}

static void deep_queues_match_in_reverse(void)
{
    static int sent[DEPTH], received[DEPTH];
    static MPI_Request requests[2 * DEPTH];
    for (int unexpected = 0; unexpected < 2; unexpected++) {
        for (int phase = 0; phase < 2; phase++) {
            for (int n = 0, last = DEPTH - 1; n < DEPTH; n++, last--) {
                if (phase == unexpected) {
                    MPI_Irecv(&received[n], 1, MPI_INT, previous, n, WORLD, &requests[n]);
                } else {
                    sent[last] = last + unexpected;
                    MPI_Isend(&sent[last], 1, MPI_INT, next, last, WORLD, &requests[DEPTH + n]);
                }
            }
            MPI_Barrier(WORLD);
        }
        MPI_Waitall(2 * DEPTH, requests, MPI_STATUSES_IGNORE);
        for (int n = 0; n < DEPTH; n++)
            CHECK(received[n] == n + unexpected);
    }
}

static void a_matched_probe_hides_its_message(void)
{
    unsigned char *large = patterned(LARGE, 1), *small = patterned(8, 2), *room;
    MPI_Request requests[2];
    MPI_Message first, second;
    MPI_Status status;
    int found;
    MPI_Iprobe(MPI_ANY_SOURCE, 99, WORLD, &found, &status);
    CHECK(!found);
    MPI_Isend(large, LARGE, MPI_BYTE, next, 4, WORLD, &requests[0]);
    MPI_Isend(small, 8, MPI_BYTE, next, 4, WORLD, &requests[1]);

    while (!found)
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &status);
    expect_status(&status, previous, 4, LARGE);
    MPI_Mprobe(previous, 4, WORLD, &first, &status);
    expect_status(&status, previous, 4, LARGE);
    for (found = 0; !found;)
        MPI_Improbe(previous, MPI_ANY_TAG, WORLD, &found, &second, &status);
    expect_status(&status, previous, 4, 8);

    MPI_Mrecv(room = blank(8), 8, MPI_BYTE, &second, &status);
    expect(room, 8, 2);
    MPI_Mrecv(room = blank(LARGE), LARGE, MPI_BYTE, &first, &status);
    expect(room, LARGE, 1);
    CHECK(first == MPI_MESSAGE_NULL);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    free(large);
    free(small);
}

static void a_cancelled_receive_takes_nothing(void)
{
    int abandoned = -1, received = -1, cancelled;
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(&abandoned, 1, MPI_INT, MPI_ANY_SOURCE, 5, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
    MPI_Barrier(WORLD);
    MPI_Sendrecv(&rank, 1, MPI_INT, next, 5, &received, 1, MPI_INT, previous, 5, WORLD, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(!cancelled && received == previous && abandoned == -1);
}

static void truncation_is_reported_and_contained(void)
{
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int size = 2; size < 10 * LARGE; size *= 5) {
        unsigned char *data = patterned(size, size), *room = blank(size / 2);
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Irecv(room, size / 2, MPI_BYTE, previous, 6, comm, &requests[0]);
        MPI_Isend(data, size, MPI_BYTE, next, 6, comm, &requests[1]);
        CHECK(class_of(MPI_Waitall(2, requests, statuses)) == MPI_ERR_IN_STATUS);
        CHECK(class_of(statuses[0].MPI_ERROR) == MPI_ERR_TRUNCATE);
        CHECK(statuses[0].MPI_SOURCE == previous && statuses[1].MPI_ERROR == MPI_SUCCESS);
        CHECK(room[size / 2] == UNTOUCHED);

        MPI_Isend(data, size, MPI_BYTE, next, 6, comm, &requests[1]);
        int code = MPI_Recv(room, size / 2, MPI_BYTE, previous, 6, comm, MPI_STATUS_IGNORE);
        CHECK(class_of(code) == MPI_ERR_TRUNCATE && room[size / 2] == UNTOUCHED);
        MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
        free(data);
        free(room);
    }
    CHECK(class_of(MPI_Send(NULL, 0, MPI_INT, ranks, 0, comm)) == MPI_ERR_RANK);
    CHECK(class_of(MPI_Send(NULL, 0, MPI_INT, 0, -5, comm)) == MPI_ERR_TAG);
    MPI_Comm_free(&comm);
}

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    run(order_holds_across_protocols);
    run(the_oldest_posted_receive_wins);
    run(any_source_keeps_each_senders_order);
    run(deep_queues_match_in_reverse);
    run(a_matched_probe_hides_its_message);
    run(a_cancelled_receive_takes_nothing);
    run(truncation_is_reported_and_contained);
    return end();
}
