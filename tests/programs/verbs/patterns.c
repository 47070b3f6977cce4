/* Checked traffic in the patterns that take a rank through openib's carriers. Prints "ok".
 *
 *   patterns alltoall ROUNDS BYTES   MPI_Alltoall
 *   patterns pairs ROUNDS BYTES      every rank sends a message of its own to every other
 *   patterns pairs ROUNDS BYTES N    the same, but only in the pairs with one of the first N ranks
 *   patterns incast BYTES            every rank floods rank 0, while that is outside MPI
 *   patterns tour                    rank 0 is busy with each other rank in turn
 *   patterns pingpong COUNT PAUSE    with pauses of up to PAUSE us, and a message of each size
 *   patterns ordered COUNT           rank 0 streams messages of mixed sizes
 *   patterns doorbell                marks 8-byte sends for callgrind
 *   patterns cut ROUNDS SECONDS      cuts host1 off after so many exchanges; 0 s is for ever
 *   patterns absent ROUNDS SECONDS   rank 1 sleeps after so many exchanges
 *   patterns stopped ROUNDS SECONDS  or is stopped
 *   patterns pinged                  all wait for rank 0, which is stopped until their pings pile up
 *   patterns unread COUNT BYTES TEXT rank 1 gives the stand-in a command while messages wait for it
 */
#include "../p2p/check.h"
#include "standin/standin.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum { AT_ONCE = 128, FLOOD = 30, BUSY = 1100 };

static void send_to(int peer, int bytes, unsigned seed)
{
    unsigned char *data = patterned(bytes, seed);
    MPI_Send(data, bytes, MPI_BYTE, peer, 0, WORLD);
    free(data);
}

static void receive_from(int peer, int bytes, unsigned seed)
{
    unsigned char *data = blank(bytes);
    MPI_Status status;
    MPI_Recv(data, bytes, MPI_BYTE, peer, 0, WORLD, &status);
    expect_status(&status, peer, 0, bytes);
    expect(data, bytes, seed);
}

static void exchange(int peer, int rounds)
{
    for (int round = 0; round < rounds; round++) {
        if (rank > peer)
            receive_from(peer, 8, round);
        send_to(peer, 8, round);
        if (rank < peer)
            receive_from(peer, 8, round);
    }
}

static unsigned seed_of(int from, int to, int round)
{
    return (from * ranks + to) * 31 + round;
}

static int talks_to(int peer, int busy_ranks)
{
    return rank < busy_ranks || peer < busy_ranks;
}

static void pairs(unsigned char *out, unsigned char *in, int bytes, int busy_ranks)
{
    for (int first = 0; first < ranks; first += AT_ONCE) {
        MPI_Request requests[2 * AT_ONCE];
        MPI_Status statuses[2 * AT_ONCE];
        int count = 0;
        for (int step = first; step < ranks && step < first + AT_ONCE; step++) {
            size_t to = (rank + step) % ranks, from = (rank + ranks - step) % ranks;
            if (talks_to(from, busy_ranks))
                MPI_Irecv(in + from * bytes, bytes, MPI_BYTE, from, 0, WORLD, &requests[count++]);
            if (talks_to(to, busy_ranks))
                MPI_Isend(out + to * bytes, bytes, MPI_BYTE, to, 0, WORLD, &requests[count++]);
        }
        MPI_Waitall(count, requests, statuses);
    }
}

static void all_to_all(int is_collective, int rounds, int bytes, int busy_ranks)
{
    size_t total = (size_t)ranks * bytes;
    unsigned char *out = malloc(total), *in = malloc(total);
    for (int round = 0; round < rounds; round++) {
        for (size_t at = 0; at < total; at++)
            out[at] = pattern(at % bytes, seed_of(rank, at / bytes, round));
        if (is_collective)
            MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, WORLD);
        else
            pairs(out, in, bytes, busy_ranks);
        for (size_t at = 0; at < total; at++)
            if (talks_to(at / bytes, busy_ranks))
                CHECK(in[at] == pattern(at % bytes, seed_of(at / bytes, rank, round)));
    }
}

static void incast(int bytes)
{
    for (int peer = 1; peer < ranks; peer++)
        if (rank == 0 || rank == peer)
            exchange(peer - rank, 20);
    for (int wave = 0; wave < 3; wave++) {
        MPI_Barrier(WORLD);
        if (rank == 0)
            usleep(300000);
        for (int message = 0; message < FLOOD; message++)
            for (int peer = 1; peer < ranks; peer++)
                if (rank == 0)
                    receive_from(peer, bytes, message + peer);
                else if (rank == peer)
                    send_to(0, bytes, message + peer);
    }
}

/* Each turn lasts until rank 0 receives through a ring, which needs the last partner's. */
/* A visit lasts until the peer's frames go into a ring. Its writes cannot tell that, since a
 * receiver that goes to sleep says so by a write. */
static void tour(void)
{
    for (int peer = 1; peer < ranks; peer++)
        for (long sends = BUSY; (rank == 0 || rank == peer) && sends >= BUSY * 3 / 4;) {
            sends = -standin_counter("sends");
            exchange(peer - rank, BUSY);
            sends += standin_counter("sends");
            if (rank == 0)
                MPI_Recv(&sends, 1, MPI_LONG, peer, 1, WORLD, MPI_STATUS_IGNORE);
            else
                MPI_Send(&sends, 1, MPI_LONG, 0, 1, WORLD);
        }
}

static void ping_pong(int count, int pause)
{
    for (int round = 0; round < count; round++)
        for (int sender = 0; sender < 2; sender++)
            if (rank == sender) {
                if (pause)
                    usleep(pattern(round, sender) * pause / 255);
                send_to(1 - rank, round % 180, round);
            } else {
                receive_from(sender, round % 180, round);
            }
}

static void ordered(int count)
{
    for (int message = 0; message < count; message++) {
        int choice = pattern(message, 1), bytes = choice < 230 ? choice : choice * 37;
        if (rank == 0)
            send_to(1, bytes, message);
        else
            receive_from(0, bytes, message);
    }
}

static void doorbell(void)
{
    exchange(1 - rank, 200);
    for (long round = 0, word = 0; round < 64; round++) {
        if (rank == 0) {
            CALLGRIND_DUMP_STATS_AT("send");
            MPI_Send(&round, 1, MPI_LONG, 1, 0, WORLD);
        }
        MPI_Recv(&word, 1, MPI_LONG, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(word == round);
        if (rank == 1)
            MPI_Send(&word, 1, MPI_LONG, 0, 0, WORLD);
    }
}

static void *mend_after(void *seconds)
{
    sleep((intptr_t)seconds);
    standin_control("mend host1");
    return NULL;
}

static void interrupt(const char *how, int seconds)
{
    pthread_t thread;
    char command[100];
    if (!strcmp(how, "cut")) {
        standin_control("cut host1");
        if (seconds)
            CHECK(!pthread_create(&thread, NULL, mend_after, (void *)(intptr_t)seconds));
    } else if (!strcmp(how, "absent")) {
        sleep(seconds);
    } else {
        snprintf(command, sizeof command, "(sleep %d; kill -CONT %d) &", seconds, getpid());
        CHECK(!system(command) && !raise(SIGSTOP));
    }
}

/* Outside MPI, only the thread that answers pings registers memory. */
static void pinged(void)
{
    long before = standin_counter("registrations");
    if (rank > 0)
        return send_to(0, 8, rank);
    while (standin_counter("registrations") == before) {
        interrupt("stopped", 3);
        usleep(200000);
    }
    for (int peer = 1; peer < ranks; peer++)
        receive_from(peer, 8, peer);
}

static void flood(int count, int bytes)
{
    for (int message = 0; message < count; message++)
        if (rank == 0)
            send_to(1, bytes, message), usleep(1000);
        else
            receive_from(0, bytes, message);
}

/* Neither rank has anything under way until rank 1 has received them all. */
static void unread(int count, int bytes, const char *command)
{
    flood(10 * FLOOD, 8);
    if (rank == 1) {
        /* By then rank 0 has asked for the acknowledgement that would free its copies. */
        sleep(3);
        standin_control(command);
    }
    flood(count, bytes);
    if (rank == 0)
        receive_from(1, 8, 0);
    else
        send_to(0, 8, 0);
    ordered(300);
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_FUNNELED);
    const char *name = argv[1];
    int first = argc > 2 ? atoi(argv[2]) : 0, second = argc > 3 ? atoi(argv[3]) : 0;
    if (!strcmp(name, "alltoall") || !strcmp(name, "pairs"))
        all_to_all(name[0] == 'a', first, second, argc > 4 ? atoi(argv[4]) : ranks);
    else if (!strcmp(name, "incast"))
        incast(first);
    else if (!strcmp(name, "tour"))
        tour();
    else if (!strcmp(name, "pingpong"))
        ping_pong(first, second);
    else if (!strcmp(name, "ordered"))
        ordered(first);
    else if (!strcmp(name, "doorbell"))
        doorbell();
    else if (!strcmp(name, "pinged"))
        pinged();
    else if (!strcmp(name, "unread"))
        unread(first, second, argv[4]);
    else {
        exchange(1 - rank, first);
        /* Rank 1 has time to be gone before rank 0 sends. */
        if (rank == 1)
            interrupt(name, second);
        else
            usleep(500000);
        exchange(1 - rank, 1);
        ordered(300);
    }
    return end();
}
