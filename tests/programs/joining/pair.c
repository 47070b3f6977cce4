/* Two jobs join, and use what can be made from that: pair TRANSPORT [PORT [HANDICAP]]. */
#include "joined.h"

#include <unistd.h>

enum { NOBODY = 65534, HEADROOM = 4 << 20 };

/* Leaves too little address space to map a peer's shared memory. */
static void limit_address_space(void)
{
    unsigned long pages;
    FILE *sizes = fopen("/proc/self/statm", "r");
    CHECK(fscanf(sizes, "%lu", &pages) == 1);
    fclose(sizes);
    rlim_t limit = pages * getpagesize() + HEADROOM;
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}) == 0);
}

static void derive(MPI_Comm inter, int is_client)
{
    MPI_Comm copy, merged = merge(inter, is_client), half, halves;
    MPI_Comm_dup(inter, &copy);
    exchange(copy);
    MPI_Comm_free(&copy);
    exchange(merged);

    int own;
    MPI_Comm_rank(merged, &own);
    MPI_Comm_split(merged, own % 2, 0, &half);
    exchange(half);
    MPI_Intercomm_create(half, 0, merged, 1 - own % 2, 5, &halves);
    exchange(halves);
    MPI_Comm_disconnect(&halves);
    MPI_Comm_free(&half);
    MPI_Comm_disconnect(&merged);
}

int main(int argc, char **argv)
{
    int is_client = argc > 2;
    const char *transport = argv[1], *handicap = argc > 3 ? argv[3] : "";
    char port[MPI_MAX_PORT_NAME];
    if (strcmp(handicap, "user") == 0)
        CHECK(setuid(NOBODY) == 0);
    begin(MPI_THREAD_SINGLE);
    if (strcmp(handicap, "memory") == 0)
        limit_address_space();
    if (!is_client)
        announce(port);

    /* Each way to let go is followed by another connection: both sides, one side, or neither. */
    for (int round = 0; round < 5; round++) {
        MPI_Comm inter = is_client ? connect_to(argv[2], WORLD) : accept_at(port, WORLD);
        exchange(inter);
        if (strcmp(transport, "any") != 0)
            expect_transport(inter, 0, transport);
        if (round == 0) {
            derive(inter, is_client);
            MPI_Comm_disconnect(&inter);
            CHECK(inter == MPI_COMM_NULL);
        } else if (round == 1 || (round == 2 && is_client)) {
            MPI_Comm_free(&inter);
        }
    }
    return end();
}
