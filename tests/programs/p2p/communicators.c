/* New communicators number their ranks rightly, and keep their messages apart. */
#include "check.h"

/* Checks the numbering by a ring, which only works if all ranks agree on it, and frees `comm`. */
static void expect_comm(MPI_Comm comm, int wanted_rank, int wanted_size)
{
    int own, size, heard;
    MPI_Comm_rank(comm, &own);
    MPI_Comm_size(comm, &size);
    CHECK(own == wanted_rank && size == wanted_size);
    MPI_Sendrecv(&own, 1, MPI_INT, (own + 1) % size, 0, &heard, 1, MPI_INT, MPI_ANY_SOURCE, 0,
                 comm, MPI_STATUS_IGNORE);
    CHECK(heard == (own + size - 1) % size);
    MPI_Comm_free(&comm);
}

static int with_parity(int parity)
{
    return (ranks + 1 - parity) / 2;
}

static void duplicates_do_not_mix(void)
{
    MPI_Comm comms[3];
    MPI_Request requests[3];
    int numbers[3] = {0, 1, 2}, heard;
    for (int n = 0; n < 3; n++)
        MPI_Comm_idup(WORLD, &comms[n], &requests[n]);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    for (int n = 0; n < 3; n++)
        MPI_Isend(&numbers[n], 1, MPI_INT, next, 0, comms[n], &requests[n]);
    for (int n = 3; n-- > 0;) {
        MPI_Recv(&heard, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comms[n], MPI_STATUS_IGNORE);
        CHECK(heard == n);
        MPI_Comm_free(&comms[n]);
    }
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
}

static void subsets_follow_keys_and_groups(void)
{
    MPI_Comm comm;
    MPI_Group everyone, evens;
    int own = with_parity(rank % 2), range[1][3] = {{0, ranks - 1, 2}};
    MPI_Comm_split(WORLD, rank % 2, -rank, &comm);
    expect_comm(comm, own - 1 - rank / 2, own);

    MPI_Comm_group(WORLD, &everyone);
    MPI_Group_range_incl(everyone, 1, range, &evens);
    MPI_Comm_create(WORLD, evens, &comm);
    CHECK((comm == MPI_COMM_NULL) == rank % 2);
    if (rank % 2 == 0) {
        expect_comm(comm, rank / 2, own);
        MPI_Comm_create_group(WORLD, evens, 3, &comm);
        expect_comm(comm, rank / 2, own);
    }
    MPI_Group_free(&evens);
    MPI_Group_free(&everyone);
}

static void two_groups_join_and_merge(void)
{
    MPI_Comm side, inter, copy, merged;
    int odd = rank % 2, remote_size, heard;
    MPI_Comm_split(WORLD, odd, 0, &side);
    MPI_Intercomm_create(side, 0, WORLD, !odd, 9, &inter);
    MPI_Comm_dup(inter, &copy);
    MPI_Comm_remote_size(copy, &remote_size);
    CHECK(remote_size == with_parity(!odd));
    if (rank / 2 < remote_size) {
        MPI_Sendrecv(&rank, 1, MPI_INT, rank / 2, 0, &heard, 1, MPI_INT, rank / 2, 0, copy,
                     MPI_STATUS_IGNORE);
        CHECK(heard == (rank ^ 1));
    }
    MPI_Intercomm_merge(copy, !odd, &merged);
    expect_comm(merged, rank / 2 + (odd ? 0 : with_parity(1)), ranks);
    MPI_Comm_free(&copy);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&side);
}

/* Each rank describes the edge that leaves the next one. */
static void a_graph_reaches_the_ends_of_its_edges(void)
{
    MPI_Comm comm;
    int degree = 1, after_next = (next + 1) % ranks, source, destination, in_weight, out_weight;
    MPI_Dist_graph_create(WORLD, 1, &next, &degree, &after_next, &next, MPI_INFO_NULL, 0, &comm);
    MPI_Dist_graph_neighbors(comm, 1, &source, &in_weight, 1, &destination, &out_weight);
    CHECK(source == previous && in_weight == previous && destination == next && out_weight == rank);
    expect_comm(comm, rank, ranks);
}

static void a_session_needs_no_parent(void)
{
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    expect_comm(comm, rank, ranks);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
}

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    run(duplicates_do_not_mix);
    run(subsets_follow_keys_and_groups);
    if (ranks > 1)
        run(two_groups_join_and_merge);
    run(a_graph_reaches_the_ends_of_its_edges);
    run(a_session_needs_no_parent);
    return end();
}
