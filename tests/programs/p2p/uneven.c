/* Three ranks, of which rank 0 receives and has a budget of 2 MiB. Rank 1 could send 48 MB at once.
 * The first cases need no buffering, so rank 0 must not grow; the others must end. */
#include "check.h"
#include <unistd.h>

enum { SIZE = 4000, COUNT = 12000, BEHIND = 3000, MOST_GROWTH_KIB = 16 << 10, FAST = 1, SLOW = 2 };
enum { DATA, NEWS, BEAT, NUMBERED };

typedef struct {
    int number, filling[SIZE / sizeof(int) - 1];
} Message;

static void send_many(int count)
{
    for (Message message = {0}; message.number < count; message.number++)
        MPI_Send(&message, SIZE, MPI_BYTE, 0, DATA, WORLD);
}

static void receive(int source, int tag, int number)
{
    Message message;
    MPI_Recv(&message, SIZE, MPI_BYTE, source, tag, WORLD, MPI_STATUS_IGNORE);
    CHECK(message.number == number);
}

static void receive_many(int count)
{
    for (int number = 0; number < count; number++)
        receive(FAST, DATA, number);
}

static void tell(int destination, int tag) { MPI_Send(NULL, 0, MPI_BYTE, destination, tag, WORLD); }

static void hear(int source, int tag)
{
    MPI_Recv(NULL, 0, MPI_BYTE, source, tag, WORLD, MPI_STATUS_IGNORE);
}

/* The slow rank pauses for longer than a receiver stalls before it suspects the flood. */
static void in_turns(int gathers)
{
    Message all[3];
    for (Message own = {0}; own.number < COUNT; own.number++) {
        if (rank == SLOW && own.number % (COUNT / 2) == 0)
            usleep(250000);
        if (gathers)
            MPI_Gather(&own, SIZE, MPI_BYTE, all, SIZE, MPI_BYTE, 0, WORLD);
        else if (rank != 0)
            MPI_Send(&own, SIZE, MPI_BYTE, 0, DATA, WORLD);
        for (int source = FAST; rank == 0 && source <= SLOW; source++)
            gathers ? CHECK(all[source].number == own.number) : receive(source, DATA, own.number);
    }
}

/* A receive that accepts the flooder is pending, but what it wants is not behind the flood. */
static void with_a_standing_receive(int polls)
{
    if (rank == FAST)
        send_many(COUNT), tell(0, BEAT);
    if (rank == SLOW)
        usleep(700000), tell(0, NEWS);
    if (rank == 0) {
        MPI_Request standing;
        MPI_Irecv(NULL, 0, MPI_BYTE, FAST, BEAT, WORLD, &standing);
        for (int found = !polls; !found;)
            MPI_Iprobe(MPI_ANY_SOURCE, NEWS, WORLD, &found, MPI_STATUS_IGNORE);
        hear(MPI_ANY_SOURCE, NEWS);
        receive_many(COUNT);
        MPI_Wait(&standing, MPI_STATUS_IGNORE);
    }
}

/* Each wanted message is at the front of the sender's queue, so it need not bring a flood along. */
static void with_notes(void)
{
    if (rank == FAST)
        for (Message message = {0}; message.number < COUNT; message.number++)
            MPI_Send(&message, SIZE, MPI_BYTE, 0, DATA, WORLD), tell(0, BEAT);
    if (rank == SLOW)
        usleep(700000), tell(0, NEWS);
    if (rank == 0) {
        int notes = 0;
        for (int done = 0; !done;) {
            MPI_Iprobe(FAST, BEAT, WORLD, &done, MPI_STATUS_IGNORE);
            if (done)
                hear(FAST, BEAT), notes++;
            MPI_Iprobe(SLOW, NEWS, WORLD, &done, MPI_STATUS_IGNORE);
        }
        hear(SLOW, NEWS), receive_many(COUNT);
        while (notes++ < COUNT)
            hear(FAST, BEAT);
    }
}

/* Rank 0 waits for a sender that is held back, but that sender is not waiting. */
static void with_a_polling_sender(void)
{
    Message message = {0};
    if (rank == FAST) {
        MPI_Request request = MPI_REQUEST_NULL;
        int count = 0;
        for (double until = MPI_Wtime() + 0.8; MPI_Wtime() < until && count < COUNT;) {
            int done;
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            if (done) {
                message.number = count++;
                MPI_Isend(&message, SIZE, MPI_BYTE, 0, DATA, WORLD, &request);
            }
        }
        MPI_Send(&count, 1, MPI_INT, 0, NEWS, WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    if (rank == 0) {
        MPI_Recv(&message.number, 1, MPI_INT, FAST, NEWS, WORLD, MPI_STATUS_IGNORE);
        receive_many(message.number);
    }
}

/* Whether what rank 0 waits for has come, in the way of `kind`. */
static int has_news(const char *kind, MPI_Request *request)
{
    int found;
    tell(rank, BEAT), hear(rank, BEAT);
    if (strcmp(kind, "probe") != 0)
        MPI_Test(request, &found, MPI_STATUS_IGNORE);
    else if (MPI_Iprobe(FAST, NEWS, WORLD, &found, MPI_STATUS_IGNORE), found)
        hear(FAST, NEWS);
    return found;
}

/* The wanted send has been started, so it must arrive although rank 0 never stalls. */
static void behind_started_sends(const char *kind)
{
    Message *messages = calloc(BEHIND, SIZE);
    MPI_Request requests[BEHIND], news = MPI_REQUEST_NULL;
    MPI_Comm copy;
    for (int at = 0; rank == FAST && at < BEHIND; at++) {
        messages[at].number = at;
        MPI_Isend(&messages[at], SIZE, MPI_BYTE, 0, NUMBERED + at, WORLD, &requests[at]);
    }
    if (strcmp(kind, "duplicate") == 0)
        MPI_Comm_idup(WORLD, &copy, &news);
    else if (rank == FAST)
        tell(0, NEWS);
    else if (rank == 0 && strcmp(kind, "receive") == 0)
        MPI_Irecv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, NEWS, WORLD, &news);
    while (rank == 0 && !has_news(kind, &news))
        ;
    MPI_Wait(&news, MPI_STATUS_IGNORE);

    /* The flood is still there, and must not slow this to one message for each wish. */
    for (int round = 0; round < 30000 && rank != SLOW; round++)
        rank == 0 ? (tell(FAST, NEWS), hear(FAST, NEWS)) : (hear(0, NEWS), tell(0, NEWS));
    for (int at = 0; rank == 0 && at < BEHIND; at++)
        receive(FAST, NUMBERED + at, at);
    MPI_Waitall(rank == FAST ? BEHIND : 0, requests, MPI_STATUSES_IGNORE);
    free(messages);
}

/* This relies on buffering: rank 0 waits for a rank that waits for the end of the flood. */
static void behind_a_third_rank(void)
{
    if (rank == FAST)
        send_many(BEHIND / 3), tell(SLOW, NEWS);
    if (rank == SLOW)
        hear(FAST, NEWS), tell(0, NEWS);
    if (rank == 0)
        hear(SLOW, NEWS), receive_many(BEHIND / 3);
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SINGLE);
    CHECK(argc == 2 && ranks == 3);
    long before = peak_kib();
    if (strcmp(argv[1], "bounded") == 0) {
        for (int variant = 0; variant < 2; variant++) {
            in_turns(variant), MPI_Barrier(WORLD);
            with_a_standing_receive(variant), MPI_Barrier(WORLD);
            CHECK(peak_kib() - before < MOST_GROWTH_KIB);
        }
    } else if (strcmp(argv[1], "wanted") == 0) {
        with_notes(), MPI_Barrier(WORLD);
        CHECK(peak_kib() - before < MOST_GROWTH_KIB);
        with_a_polling_sender();
        CHECK(peak_kib() - before < MOST_GROWTH_KIB);
    } else if (strcmp(argv[1], "third") == 0) {
        behind_a_third_rank();
    } else {
        behind_started_sends(argv[1]);
    }
    return end();
}
