/* Checks collectives between two unequal groups, and along the edges of a grid. */
#include "check.h"

enum { COUNT = 60 };

static enum form form;

/* Data is marked with world ranks: the first third of them are one group, the rest the other. */
static MPI_Comm inter;
static int local_rank, local_size, remote_size, remote_first;

static int remote_sum(int index)
{
    int sum = 0;
    for (int r = 0; r < remote_size; r++)
        sum += datum(remote_first + r, 0, index);
    return sum;
}

/* The root is the last rank of its group. */
static void rooted(int root_is_local)
{
    int is_last = local_rank == local_size - 1;
    int root = !root_is_local ? remote_size - 1 : is_last ? MPI_ROOT : MPI_PROC_NULL;
    int root_in_world = remote_first + remote_size - 1;
    int own[COUNT], all[remote_size][COUNT];

    fill(own, COUNT, 1, rank, 0);
    COLLECTIVE(Bcast, bcast, own, COUNT, MPI_INT, root, inter);
    CHECK(holds(own, COUNT, 1, root_is_local ? rank : root_in_world, 0));

    for (int r = 0; r < remote_size; r++)
        fill(all[r], COUNT, 1, rank, r);
    COLLECTIVE(Scatter, scatter, all, COUNT, MPI_INT, own, COUNT, MPI_INT, root, inter);
    CHECK(root_is_local || holds(own, COUNT, 1, root_in_world, local_rank));

    fill(own, COUNT, 1, rank, 0);
    COLLECTIVE(Gather, gather, own, COUNT, MPI_INT, all, COUNT, MPI_INT, root, inter);
    for (int r = 0; root == MPI_ROOT && r < remote_size; r++)
        CHECK(holds(all[r], COUNT, 1, remote_first + r, 0));

    COLLECTIVE(Reduce, reduce, own, all[0], COUNT, MPI_INT, MPI_SUM, root, inter);
    for (int i = 0; root == MPI_ROOT && i < COUNT; i++)
        CHECK(all[0][i] == remote_sum(i));
}

static void rootless(void)
{
    int outgoing[remote_size][COUNT], incoming[remote_size][COUNT];
    for (int r = 0; r < remote_size; r++)
        fill(outgoing[r], COUNT, 1, rank, r);
    COLLECTIVE(Barrier, barrier, inter);

    COLLECTIVE(Allgather, allgather, outgoing, COUNT, MPI_INT, incoming, COUNT, MPI_INT, inter);
    for (int r = 0; r < remote_size; r++)
        CHECK(holds(incoming[r], COUNT, 1, remote_first + r, 0));

    COLLECTIVE(Alltoall, alltoall, outgoing, COUNT, MPI_INT, incoming, COUNT, MPI_INT, inter);
    for (int r = 0; r < remote_size; r++)
        CHECK(holds(incoming[r], COUNT, 1, remote_first + r, local_rank));

    COLLECTIVE(Allreduce, allreduce, outgoing, incoming, COUNT, MPI_INT, MPI_SUM, inter);
    for (int i = 0; i < COUNT; i++)
        CHECK(incoming[0][i] == remote_sum(i));

    COLLECTIVE(Reduce_scatter_block, reduce_scatter_block, outgoing, incoming, remote_size, MPI_INT,
               MPI_SUM, inter);
    for (int i = 0; i < remote_size; i++)
        CHECK(incoming[0][i] == remote_sum(local_rank * remote_size + i));
}

static void between_groups(void)
{
    int boundary = (ranks + 2) / 3, lower = rank < boundary;
    MPI_Comm group;
    MPI_Comm_split(WORLD, lower, 0, &group);
    remote_first = lower ? boundary : 0;
    MPI_Intercomm_create(group, 0, WORLD, remote_first, 0, &inter);
    MPI_Comm_rank(inter, &local_rank);
    MPI_Comm_size(inter, &local_size);
    MPI_Comm_remote_size(inter, &remote_size);
    rooted(lower);
    rooted(!lower);
    rootless();
    MPI_Comm_free(&inter);
    MPI_Comm_free(&group);
}

/* Short periodic dimensions have the same rank on both sides. */
static void on_a_grid(int periodic)
{
    enum { DIMENSIONS = 2, EDGES = 2 * DIMENSIONS };
    int lengths[DIMENSIONS] = {0, 0}, periods[DIMENSIONS] = {periodic, periodic};
    int neighbors[EDGES], outgoing[EDGES][COUNT];
    MPI_Comm grid;
    MPI_Dims_create(ranks, DIMENSIONS, lengths);
    MPI_Cart_create(WORLD, DIMENSIONS, lengths, periods, 0, &grid);
    for (int d = 0; d < DIMENSIONS; d++)
        MPI_Cart_shift(grid, d, 1, &neighbors[2 * d], &neighbors[2 * d + 1]);
    for (int edge = 0; edge < EDGES; edge++)
        fill(outgoing[edge], COUNT, 1, rank, edge);

    int *gathered = fresh(EDGES * COUNT), *swapped = fresh(EDGES * COUNT);
    COLLECTIVE(Neighbor_allgather, neighbor_allgather, outgoing, COUNT, MPI_INT, gathered, COUNT,
               MPI_INT, grid);
    COLLECTIVE(Neighbor_alltoall, neighbor_alltoall, outgoing, COUNT, MPI_INT, swapped, COUNT,
               MPI_INT, grid);
    for (int edge = 0; edge < EDGES; edge++) {
        if (neighbors[edge] == MPI_PROC_NULL) {
            CHECK(gathered[edge * COUNT] == UNTOUCHED && swapped[edge * COUNT] == UNTOUCHED);
        } else {
            CHECK(holds(gathered + edge * COUNT, COUNT, 1, neighbors[edge], 0));
            CHECK(holds(swapped + edge * COUNT, COUNT, 1, neighbors[edge], edge ^ 1));
        }
    }
    release(gathered, EDGES * COUNT);
    release(swapped, EDGES * COUNT);
    MPI_Comm_free(&grid);
}

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    for (form = 0; form < FORMS; form++, case_number++) {
        snprintf(situation, sizeof situation, "(form %d)", form);
        if (ranks > 1)
            between_groups();
        on_a_grid(0);
        on_a_grid(1);
    }
    return end();
}
