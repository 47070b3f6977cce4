/* Point-to-point calls, requests and statuses. */
#include "check.h"

static void wildcards_and_counts(void)
{
    int sent[3] = {rank, 1, 2}, received[5], count;
    MPI_Status status;
    MPI_Sendrecv(sent, 3, MPI_INT, next, 7, received, 5, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG,
                 WORLD, &status);
    CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == 7 && received[0] == previous);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(count == 3);
    MPI_Get_count(&status, MPI_DOUBLE, &count);
    CHECK(count == MPI_UNDEFINED);

    MPI_Send(sent, 3, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    MPI_Recv(received, 5, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG && count == 0);
    MPI_Barrier(WORLD);
}

static void arrays_of_requests(void)
{
    int received[2], index, flag, done = 0, indices[3];
    MPI_Request requests[3] = {MPI_REQUEST_NULL};
    MPI_Status statuses[3];
    LARGE(MPI_Irecv)(&received[0], 1, MPI_INT, previous, 1, WORLD, &requests[1]);
    MPI_Issend(&rank, 1, MPI_INT, next, 1, WORLD, &requests[2]);
    MPI_Waitall(3, requests, statuses);
    CHECK(received[0] == previous && statuses[1].MPI_TAG == 1 && statuses[0].MPI_TAG == MPI_ANY_TAG);
    CHECK(requests[1] == MPI_REQUEST_NULL && requests[2] == MPI_REQUEST_NULL);
    MPI_Testany(3, requests, &index, &flag, MPI_STATUS_IGNORE);
    CHECK(flag && index == MPI_UNDEFINED);

    MPI_Irecv(&received[1], 1, MPI_INT, previous, 2, WORLD, &requests[0]);
    MPI_Isend(&rank, 1, MPI_INT, next, 2, WORLD, &requests[2]);
    for (int count = 0; count != MPI_UNDEFINED;) {
        done += count;
        MPI_Waitsome(3, requests, &count, indices, statuses);
    }
    CHECK(done == 2 && received[1] == previous);
}

static void persistent_and_cancelled(void)
{
    int sent, received, flag;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Recv_init(&received, 1, MPI_INT, previous, 3, WORLD, &requests[0]);
    MPI_Send_init(&sent, 1, MPI_INT, next, 3, WORLD, &requests[1]);
    for (sent = 0; sent < 3; sent++) {
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, statuses);
        CHECK(received == sent && requests[0] != MPI_REQUEST_NULL);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);

    MPI_Irecv(&received, 1, MPI_INT, previous, 99, WORLD, requests);
    MPI_Cancel(requests);
    MPI_Wait(requests, statuses);
    MPI_Test_cancelled(statuses, &flag);
    CHECK(flag);
}

static void buffered_and_matched(void)
{
    char room[MPI_BSEND_OVERHEAD + sizeof(int)];
    void *detached;
    int received, length;
    MPI_Message message;
    MPI_Status status;
    MPI_Buffer_attach(room, sizeof room);
    MPI_Bsend(&rank, 1, MPI_INT, next, 4, WORLD);
    MPI_Mprobe(previous, 4, WORLD, &message, &status);
    MPI_Mrecv(&received, 1, MPI_INT, &message, &status);
    CHECK(received == previous && message == MPI_MESSAGE_NULL);
    MPI_Buffer_detach(&detached, &length);
    CHECK(detached == room && length == sizeof room);

    MPI_Mprobe(MPI_PROC_NULL, 4, WORLD, &message, &status);
    CHECK(message == MPI_MESSAGE_NO_PROC);
}

static int query(void *state, MPI_Status *status)
{
    status->MPI_TAG = 11;
    return MPI_Status_set_elements(status, MPI_INT, 5);
}

static int release(void *state)
{
    ++*(int *)state;
    return MPI_SUCCESS;
}

static int cancel(void *state, int complete)
{
    return MPI_SUCCESS;
}

static void generalised(void)
{
    int releases = 0, flag, count;
    MPI_Request request;
    MPI_Status status;
    MPI_Grequest_start(query, release, cancel, &releases, &request);
    MPI_Test(&request, &flag, &status);
    CHECK(!flag);
    MPI_Grequest_complete(request);
    MPI_Wait(&request, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(releases == 1 && count == 5 && status.MPI_TAG == 11);
}

int main(void)
{
    begin(MPI_THREAD_MULTIPLE);
    wildcards_and_counts();
    arrays_of_requests();
    persistent_and_cancelled();
    buffered_and_matched();
    generalised();
    return finish();
}
