/* Threads that send, receive, probe and make communicators at the same time. */
#include "check.h"
#include <pthread.h>
#include <unistd.h>

enum { THREADS = 4, ROUNDS = 120, SHARED_TAG = 100 };

static MPI_Comm parents[THREADS];

static void *converse(void *argument)
{
    int thread = (intptr_t)argument;
    for (int round = 0; round < ROUNDS; round++) {
        int size = round % 20 == thread ? 100000 : round * 13 % 700, seed = thread + round;
        unsigned char *data = patterned(size, seed), *room = blank(size);
        MPI_Comm comm = WORLD;
        MPI_Request request;
        if (round % 30 == 0)
            MPI_Comm_dup(parents[thread], &comm);
        MPI_Issend(data, size, MPI_BYTE, next, thread, comm, &request);
        MPI_Recv(room, size, MPI_BYTE, MPI_ANY_SOURCE, thread, comm, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect(room, size, seed);
        if (comm != WORLD)
            MPI_Comm_free(&comm);
        free(data);
    }
    return NULL;
}

/* The threads race for messages with one tag, whose length gives their content. */
static void *compete(void *argument)
{
    for (int round = 0; round < ROUNDS; round++) {
        int size = round * THREADS + (intptr_t)argument, found;
        unsigned char *data = patterned(size, size);
        MPI_Request request;
        MPI_Message message;
        MPI_Status status;
        MPI_Isend(data, size, MPI_BYTE, next, SHARED_TAG, WORLD, &request);
        MPI_Mprobe(previous, SHARED_TAG, WORLD, &message, &status);
        MPI_Get_count(&status, MPI_BYTE, &found);
        unsigned char *room = blank(found);
        MPI_Mrecv(room, found, MPI_BYTE, &message, &status);
        expect(room, found, found);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        free(data);
    }
    return NULL;
}

static void *listen_to_self(void *argument)
{
    for (int round = 0; round < 3; round++)
        MPI_Recv(argument, 1, MPI_INT, 0, round, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    return NULL;
}

/* The listener has gone to sleep each time, and the sender does not wait in MPI afterwards. */
static void wake_a_sleeping_thread(void)
{
    pthread_t listener;
    int heard = -1;
    CHECK(pthread_create(&listener, NULL, listen_to_self, &heard) == 0);
    for (int round = 0; round < 3; round++) {
        usleep(30000);
        (round == 1 ? MPI_Ssend : MPI_Send)(&round, 1, MPI_INT, 0, round, MPI_COMM_SELF);
    }
    pthread_join(listener, NULL);
    CHECK(heard == 2);
}

static void in_threads(void *(*body)(void *))
{
    pthread_t threads[THREADS];
    for (intptr_t thread = 0; thread < THREADS; thread++)
        CHECK(pthread_create(&threads[thread], NULL, body, (void *)thread) == 0);
    for (int thread = 0; thread < THREADS; thread++)
        pthread_join(threads[thread], NULL);
}

int main(void)
{
    begin(MPI_THREAD_MULTIPLE);
    for (int thread = 0; thread < THREADS; thread++)
        MPI_Comm_dup(WORLD, &parents[thread]);
    wake_a_sleeping_thread();
    in_threads(converse);
    in_threads(compete);
    for (int thread = 0; thread < THREADS; thread++)
        MPI_Comm_free(&parents[thread]);
    return end();
}
