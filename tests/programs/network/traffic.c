/* Checked traffic for the tests of transports. Rank 0 ends with "ok over TRANSPORT".
 *
 *   traffic               every pair exchanges messages of many sizes
 *   traffic until FILE    the same until FILE exists; prints "route N: ..." whenever that changes
 *   traffic stream MIB    rank 0 sends so many MiB to rank 1, and prints the rate
 *   traffic absent SECS   rank 1 stays outside MPI before it is connected, and again behind a flood
 *   traffic late SECS     rank 1 stays outside MPI before it is connected; then as without arguments
 *   traffic burst FILE    rank 0 starts sends and stays outside MPI until rank 1 has made FILE;
 *                         with a further argument, the sends are blocking ones
 */
#include "../p2p/check.h"
#include <unistd.h>

enum { MIB = 1 << 20, LONGEST = 4 * MIB, VARIANTS = 251, BURST = 100 };

static const int sizes[] = {0, 8, 2049, 16385, 65537, 262145, MIB + 3};
static char noise[LONGEST + VARIANTS], inbox[LONGEST];

static const char *payload(int number)
{
    return noise + number % VARIANTS;
}

static void check(int number, int len)
{
    if (memcmp(inbox, payload(number), len) != 0) {
        fprintf(stderr, "rank %d: message %d of %d bytes is wrong\n", rank, number, len);
        MPI_Abort(MPI_COMM_WORLD, 3);
    }
}

static void receive(int from, int number, int len)
{
    MPI_Recv(inbox, len, MPI_BYTE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check(number, len);
}

static void exchange(int round)
{
    for (int step = 1; step < ranks; step++) {
        int to = (rank + step) % ranks, from = (rank + ranks - step) % ranks;
        for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
            MPI_Sendrecv(payload(round + rank), sizes[i], MPI_BYTE, to, 0, inbox, sizes[i],
                         MPI_BYTE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            check(round + from, sizes[i]);
        }
    }
}

/* Prints the modules in use for rank 1 if they have changed. */
static void report_route(void)
{
    static char reasons[MPI_MAX_LIBRARY_VERSION_STRING], last[1024];
    static int changes;
    char chosen[1024] = "", module[64];
    int len;
    MPIX_Comm_explain_transport(MPI_COMM_WORLD, 1, reasons, &len);
    for (char *line = strtok(reasons, "\n"); line; line = strtok(NULL, "\n"))
        if (sscanf(line, " chosen %63s", module) == 1)
            strcat(strcat(chosen, " "), module);
    if (strcmp(chosen, last) != 0) {
        printf("route %d:%s\n", changes++, strcpy(last, chosen));
        fflush(stdout);
    }
}

static void exchange_until(const char *file)
{
    for (int round = 0, done = 0; !done; round++) {
        exchange(round);
        if (rank == 0) {
            report_route();
            done = access(file, F_OK) == 0;
            usleep(2000);
        }
        MPI_Bcast(&done, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
}

static void stream(int mib)
{
    double start = MPI_Wtime();
    for (int i = 0; i < mib / (LONGEST / MIB); i++) {
        if (rank == 0)
            MPI_Send(payload(i), LONGEST, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        else if (rank == 1)
            receive(0, i, LONGEST);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        printf("%.0f Mbit/s\n", mib * 8e-6 * MIB / (MPI_Wtime() - start));
}

static void absent(int seconds)
{
    for (int phase = 0; phase < 2; phase++) {
        if (rank == 1)
            sleep(seconds);
        for (int i = 0; i < 400; i++) {
            if (rank == 0)
                MPI_Send(payload(i), 50000, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
            else if (rank == 1)
                receive(0, i, 50000);
        }
    }
}

static void late(int seconds)
{
    if (rank == 1)
        sleep(seconds);
    exchange(0);
}

static void burst(const char *file, int blocking)
{
    exchange(0);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Request requests[BURST];
        for (int i = 0; i < BURST; i++) {
            requests[i] = MPI_REQUEST_NULL;
            if (blocking)
                MPI_Send(payload(i), 8, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
            else
                MPI_Isend(payload(i), 8, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
        }
        while (access(file, F_OK) != 0)
            usleep(1000);
        for (int i = 0; i < BURST; i++)
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    } else if (rank == 1) {
        for (int i = 0; i < BURST; i++)
            receive(0, i, 8);
        fclose(fopen(file, "w"));
    }
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SINGLE);
    for (unsigned i = 0; i < sizeof noise; i++)
        noise[i] = (char)(i * 2654435761u >> 24);

    if (argc < 3)
        exchange(0);
    else if (strcmp(argv[1], "until") == 0)
        exchange_until(argv[2]);
    else if (strcmp(argv[1], "stream") == 0)
        stream(atoi(argv[2]));
    else if (strcmp(argv[1], "absent") == 0)
        absent(atoi(argv[2]));
    else if (strcmp(argv[1], "late") == 0)
        late(atoi(argv[2]));
    else
        burst(argv[2], argc > 3);

    if (rank == 0)
        printf("ok over %s\n", transport_to(WORLD, 1));
    return MPI_Finalize();
}
