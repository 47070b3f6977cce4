/* The arguments of collectives: in place, ignored, large, typed, and the three forms. */
#include "check.h"

enum { MOST_RANKS = 8 };

static void add(void *in, void *inout, int *count, MPI_Datatype *datatype)
{
    CHECK(*datatype == MPI_INT);
    for (int i = 0; i < *count; i++)
        ((int *)inout)[i] += ((int *)in)[i];
}

static void reductions(void)
{
    int total = ranks * (ranks - 1) / 2, sum = rank;
    MPI_Op op;
    MPI_Op_create(add, 1, &op);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, op, WORLD);
    CHECK(sum == total);
    MPI_Op_free(&op);

    struct { double value; int index; } mine = {-rank, rank}, least;
    MPI_Reduce(&mine, rank ? NULL : &least, 1, MPI_DOUBLE_INT, MPI_MINLOC, 0, WORLD);
    CHECK(rank != 0 || least.index == ranks - 1);

    MPI_Request request;
    MPI_Iscan(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(sum == rank * (rank + 1) / 2);

    int term;
    MPI_Allreduce_init(&term, &sum, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
    for (term = 1; term <= 2; term++) {
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(sum == term * ranks);
    }
    MPI_Request_free(&request);
}

static void only_the_root_receives(void)
{
    int all[MOST_RANKS] = {0};
    large_count counts[MOST_RANKS];
    large_displacement reversed[MOST_RANKS];
    for (int i = 0; i < ranks; i++)
        counts[i] = 1, reversed[i] = ranks - 1 - i;
    if (rank == 0) {
        LARGE(MPI_Gatherv)(MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, all, counts, reversed, MPI_INT, 0,
                           WORLD);
        CHECK(all[0] == ranks - 1);
    } else {
        LARGE(MPI_Gatherv)(&rank, 1, MPI_INT, NULL, NULL, NULL, MPI_DATATYPE_NULL, 0,
                           WORLD);
    }
}

static void a_type_for_each_rank(void)
{
    int sent[MOST_RANKS], received[MOST_RANKS], ones[MOST_RANKS], bytes[MOST_RANKS];
    MPI_Datatype types[MOST_RANKS];
    for (int i = 0; i < ranks; i++)
        sent[i] = 10 * rank + i, ones[i] = 1, bytes[i] = i * sizeof(int), types[i] = MPI_INT;
    MPI_Alltoallw(sent, ones, bytes, types, received, ones, bytes, types, WORLD);
    for (int i = 0; i < ranks; i++)
        CHECK(received[i] == 10 * i + rank);
}

static void neighbours(void)
{
    int periodic = 1, kind, source, dest, received[2];
    MPI_Comm ring;
    MPI_Cart_create(WORLD, 1, &ranks, &periodic, 0, &ring);
    MPI_Topo_test(ring, &kind);
    MPI_Cart_shift(ring, 0, 1, &source, &dest);
    CHECK(kind == MPI_CART && source == previous && dest == next);
    MPI_Neighbor_allgather(&rank, 1, MPI_INT, received, 1, MPI_INT, ring);
    CHECK(received[0] == previous && received[1] == next);
    MPI_Comm_free(&ring);

    int in, out, weighted;
    MPI_Dist_graph_create_adjacent(WORLD, 1, &previous, MPI_UNWEIGHTED, 1, &next,
                                   MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &ring);
    MPI_Dist_graph_neighbors_count(ring, &in, &out, &weighted);
    CHECK(in == 1 && out == 1 && !weighted);
    MPI_Comm_free(&ring);
}

static void between_groups(void)
{
    MPI_Comm half, both;
    int value = rank == 0 ? 42 : 0;
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 5, &both);
    int root = rank % 2 ? 0 : rank == 0 ? MPI_ROOT : MPI_PROC_NULL;
    MPI_Bcast(&value, 1, MPI_INT, root, both);
    CHECK(value == (root == MPI_PROC_NULL ? 0 : 42));
    MPI_Comm_free(&both);
    MPI_Comm_free(&half);
}

int main(void)
{
    begin(MPI_THREAD_MULTIPLE);
    reductions();
    only_the_root_receives();
    a_type_for_each_rank();
    neighbours();
    if (ranks > 1)
        between_groups();
    return finish();
}
