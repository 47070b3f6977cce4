/* A thread waits for a persistent receive, and another cancels it while its message may be on the
 * way. Whichever wins, the message arrives once. */
#include <pthread.h>

typedef struct {
    MPI_Request request;
    int was_cancelled;
} Listener;

static void *listen_for_message(void *argument)
{
    Listener *listener = argument;
    MPI_Request request = listener->request;
    MPI_Status status;
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &listener->was_cancelled);
    return NULL;
}

static void cancel_from_a_thread(void)
{
    int size = plan_size(MAX_POWER - 2), is_complete;
    const void *content = plan_content();
    unsigned char *room = blank(size);
    Listener listener;
    MPI_Request send;
    pthread_t thread;
    MPI_Barrier(WORLD);
    MPI_Recv_init(room, size, MPI_BYTE, previous, TAGS, WORLD, &listener.request);
    MPI_Start(&listener.request);
    CHECK(pthread_create(&thread, NULL, listen_for_message, &listener) == 0);

    int sends_first = whim(2);
    if (sends_first)
        MPI_Isend(content, size, MPI_BYTE, next, TAGS, WORLD, &send);
    nanosleep(&(struct timespec){.tv_nsec = whim(500000)}, NULL);
    MPI_Request_get_status(listener.request, &is_complete, MPI_STATUS_IGNORE);
    if (!is_complete)
        MPI_Cancel(&listener.request);
    if (!sends_first)
        MPI_Isend(content, size, MPI_BYTE, next, TAGS, WORLD, &send);
    pthread_join(thread, NULL);

    CHECK(!(is_complete && listener.was_cancelled));
    if (listener.was_cancelled) {
        MPI_Start(&listener.request);
        MPI_Wait(&listener.request, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Request_free(&listener.request);
    SAME(room, content, size);
    CHECK(room[size] == UNTOUCHED);
    free(room);
}
