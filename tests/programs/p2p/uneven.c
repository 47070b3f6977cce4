/* Three ranks, of which rank 0 receives and has a budget of 2 MiB. Rank 1 could send 48 MB at once.
 * The first cases need no buffering, so rank 0 must not grow; the others must end. */
#include "check.h"
#include <sys/resource.h>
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

/* The wanted send has been started, so it must arrive although rank 0 never stalls. */
static void behind_started_sends(int probes)
{
    if (rank == FAST) {
        Message *messages = calloc(BEHIND, SIZE);
        MPI_Request requests[BEHIND];
        for (int at = 0; at < BEHIND; at++) {
            messages[at].number = at;
            MPI_Isend(&messages[at], SIZE, MPI_BYTE, 0, NUMBERED + at, WORLD, &requests[at]);
        }
        tell(0, NEWS);
        MPI_Waitall(BEHIND, requests, MPI_STATUSES_IGNORE);
        free(messages);
    }
    if (rank == 0) {
        MPI_Request news = MPI_REQUEST_NULL;
        if (!probes)
            MPI_Irecv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, NEWS, WORLD, &news);
        for (int found = 0; !found;) {
            tell(0, BEAT), hear(0, BEAT);
            probes ? MPI_Iprobe(FAST, NEWS, WORLD, &found, MPI_STATUS_IGNORE)
                   : MPI_Test(&news, &found, MPI_STATUS_IGNORE);
        }
        if (probes)
            hear(FAST, NEWS);
        for (int at = 0; at < BEHIND; at++)
            receive(FAST, NUMBERED + at, at);
    }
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

static long peak_kib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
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
    } else if (strcmp(argv[1], "third") == 0) {
        behind_a_third_rank();
    } else {
        behind_started_sends(strcmp(argv[1], "probe") == 0);
    }
    return end();
}
