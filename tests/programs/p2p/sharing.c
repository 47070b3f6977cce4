/* One thread completes a request, in each way there is, while another asks about it and cancels it. */
#include "check.h"
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum Kind { PLAIN, PERSISTENT, GENERALISED, KINDS };
enum Way { WAIT, TEST, WAITALL, WAITANY, WAITSOME, TESTALL, WAYS };

static enum Way way;
/* The first is complete from the start, and lasts until the call on both returns. */
static MPI_Request requests[2], generalised;
static atomic_int withdrawn, freed;

static int query(void *state, MPI_Status *status)
{
    (void)state;
    return MPI_Status_set_cancelled(status, withdrawn);
}

static int release(void *state)
{
    (void)state;
    freed++;
    return MPI_SUCCESS;
}

static int withdraw(void *state, int is_complete)
{
    (void)state;
    withdrawn = !is_complete;
    return MPI_Grequest_complete(generalised);
}

static void *complete(void *was_cancelled)
{
    MPI_Status statuses[2], *status = &statuses[1];
    MPI_Request *request = &requests[1];
    int done = 0, index;
    switch (way) {
    case WAIT: MPI_Wait(request, status); break;
    case WAITALL: MPI_Waitall(2, requests, statuses); break;
    case WAITANY: MPI_Waitany(1, request, &index, status); break;
    case WAITSOME: MPI_Waitsome(1, request, &done, &index, status); break;
    default:
        while (!done)
            way == TEST ? MPI_Test(request, &done, status) : MPI_Testall(2, requests, &done, statuses);
    }
    MPI_Test_cancelled(status, was_cancelled);
    return NULL;
}

static void share(enum Kind kind)
{
    int room, was_cancelled = 0, is_complete;
    MPI_Irecv(&room, 1, MPI_INT, 0, 1, MPI_COMM_SELF, &requests[0]);
    MPI_Ssend(&rank, 1, MPI_INT, 0, 1, MPI_COMM_SELF);
    if (kind == PLAIN)
        MPI_Irecv(&room, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &requests[1]);
    if (kind == PERSISTENT)
        MPI_Recv_init(&room, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &requests[1]), MPI_Start(&requests[1]);
    if (kind == GENERALISED)
        MPI_Grequest_start(query, release, withdraw, NULL, &requests[1]), generalised = requests[1];
    MPI_Request first = requests[0], copy = requests[1];
    freed = withdrawn = 0;

    pthread_t thread;
    pthread_create(&thread, NULL, complete, &was_cancelled);
    for (int look = 0; look < 5; look++) {
        usleep(2000);
        MPI_Request_get_status(copy, &is_complete, MPI_STATUS_IGNORE);
        CHECK(!is_complete);
        MPI_Request_get_status(first, &is_complete, MPI_STATUS_IGNORE);
        CHECK(is_complete);
    }
    MPI_Request handle = copy;
    MPI_Cancel(&handle);
    pthread_join(thread, NULL);

    CHECK(was_cancelled && handle == copy && freed == (kind == GENERALISED));
    CHECK(requests[1] == (kind == PERSISTENT ? copy : MPI_REQUEST_NULL));
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    if (kind == PERSISTENT) {
        MPI_Start(&copy);
        MPI_Send(&ranks, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
        MPI_Wait(&copy, MPI_STATUS_IGNORE);
        CHECK(room == ranks);
        MPI_Request_free(&copy);
    }
}

int main(void)
{
    begin(MPI_THREAD_MULTIPLE);
    for (way = 0; way < WAYS; way++)
        for (enum Kind kind = 0; kind < KINDS; kind++)
            share(kind);
    return end();
}
