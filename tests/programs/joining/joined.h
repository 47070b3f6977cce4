/* What the tests of joined jobs share. */
#include "../p2p/check.h"

static inline void expect_transport(MPI_Comm comm, int peer, const char *expected)
{
    const char *name = transport_to(comm, peer);
    if (strcmp(name, expected) != 0)
        fprintf(stderr, "the transport is %s, not %s\n", name, expected);
    CHECK(strcmp(name, expected) == 0);
}

/* Every rank sends to every rank that it can address, on both sides of each protocol switch. */
static inline void exchange(MPI_Comm comm)
{
    static const int sizes[] = {0, 8, 5000, 70000, 300000};
    int own, peers, is_inter, sum;
    MPI_Comm_rank(comm, &own);
    MPI_Comm_test_inter(comm, &is_inter);
    CHECK((is_inter ? MPI_Comm_remote_size : MPI_Comm_size)(comm, &peers) == MPI_SUCCESS);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        unsigned char *out = patterned(sizes[i], own);
        MPI_Request sends[peers];
        for (int peer = 0; peer < peers; peer++)
            MPI_Isend(out, sizes[i], MPI_BYTE, peer, 0, comm, &sends[peer]);
        for (int peer = 0; peer < peers; peer++) {
            unsigned char *in = blank(sizes[i]);
            MPI_Recv(in, sizes[i], MPI_BYTE, peer, 0, comm, MPI_STATUS_IGNORE);
            expect(in, sizes[i], peer);
        }
        for (int peer = 0; peer < peers; peer++)
            MPI_Wait(&sends[peer], MPI_STATUS_IGNORE);
        free(out);
    }
    MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK(sum == peers * (peers - 1) / 2);
}

/* Opens a port on rank 0, and prints its name. */
static inline void announce(char *port)
{
    if (rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        puts(port);
        fflush(stdout);
    }
}

static inline MPI_Comm accept_at(const char *port, MPI_Comm comm)
{
    MPI_Comm inter;
    CHECK(MPI_Comm_accept(port, MPI_INFO_NULL, 0, comm, &inter) == MPI_SUCCESS);
    return inter;
}

static inline MPI_Comm connect_to(const char *port, MPI_Comm comm)
{
    MPI_Comm inter;
    CHECK(MPI_Comm_connect(port, MPI_INFO_NULL, 0, comm, &inter) == MPI_SUCCESS);
    return inter;
}

static inline MPI_Comm merge(MPI_Comm inter, int high)
{
    MPI_Comm merged;
    MPI_Intercomm_merge(inter, high, &merged);
    return merged;
}
