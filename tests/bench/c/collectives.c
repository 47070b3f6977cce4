/* Collectives, and the making of communicators. Roots rotate, so that none can run ahead. */
#include "bench.h"

#include <stdlib.h>

static MPI_Request request;
static MPI_Comm comm;
static int *counts, *offsets;

static int root_of(const struct run *run) { return run->iteration % run->ranks; }
static int words_of(const struct run *run) { return run->bytes / 8; }
static void await(void) { MPI_Wait(&request, MPI_STATUS_IGNORE); }

/* One block for each rank. */
static void write_blocks(const struct run *run)
{
    for (int peer = 0; peer < run->ranks; peer++)
        write_message(run, run->out + peer * run->bytes, seed_of(run, run->rank, peer));
}

/* Checks that each rank's block with this number has arrived. */
static void check_blocks(const struct run *run, int block)
{
    for (int peer = 0; peer < run->ranks; peer++)
        check_message(run, run->in + peer * run->bytes, seed_of(run, peer, block));
}

static void make_counts(struct run *run)
{
    counts = malloc(2 * run->ranks * sizeof *counts);
    offsets = counts + run->ranks;
    for (int peer = 0; peer < run->ranks; peer++)
        counts[peer] = run->bytes, offsets[peer] = peer * run->bytes;
}

static void free_counts(struct run *run)
{
    (void)run;
    free(counts);
}

/* The variant "v" takes a call's vector form, and "i" its non-blocking form. */
static bool is(const struct run *run, char form) { return run->variant[0] == form; }

static void barrier(struct run *run)
{
    if (is(run, 'i'))
        MPI_Ibarrier(MPI_COMM_WORLD, &request), await();
    else
        MPI_Barrier(MPI_COMM_WORLD);
}

static void broadcast(struct run *run)
{
    int root = root_of(run);
    char *buffer = run->rank == root ? run->out : run->in;
    if (run->rank == root)
        write_message(run, buffer, seed_of(run, root, 0));
    if (is(run, 'i'))
        MPI_Ibcast(buffer, run->bytes, MPI_BYTE, root, MPI_COMM_WORLD, &request), await();
    else
        MPI_Bcast(buffer, run->bytes, MPI_BYTE, root, MPI_COMM_WORLD);
    check_message(run, buffer, seed_of(run, root, 0));
}

static void gather(struct run *run)
{
    int root = root_of(run), bytes = run->bytes;
    write_message(run, run->out, seed_of(run, run->rank, 0));
    if (is(run, 'v'))
        MPI_Gatherv(run->out, bytes, MPI_BYTE, run->in, counts, offsets, MPI_BYTE, root,
                    MPI_COMM_WORLD);
    else
        MPI_Gather(run->out, bytes, MPI_BYTE, run->in, bytes, MPI_BYTE, root, MPI_COMM_WORLD);
    if (run->rank == root)
        check_blocks(run, 0);
}

static void scatter(struct run *run)
{
    int root = root_of(run), bytes = run->bytes;
    if (run->rank == root)
        write_blocks(run);
    if (is(run, 'v'))
        MPI_Scatterv(run->out, counts, offsets, MPI_BYTE, run->in, bytes, MPI_BYTE, root,
                     MPI_COMM_WORLD);
    else
        MPI_Scatter(run->out, bytes, MPI_BYTE, run->in, bytes, MPI_BYTE, root, MPI_COMM_WORLD);
    check_message(run, run->in, seed_of(run, root, run->rank));
}

static void allgather(struct run *run)
{
    int bytes = run->bytes;
    write_message(run, run->out, seed_of(run, run->rank, 0));
    if (is(run, 'v'))
        MPI_Allgatherv(run->out, bytes, MPI_BYTE, run->in, counts, offsets, MPI_BYTE,
                       MPI_COMM_WORLD);
    else
        MPI_Allgather(run->out, bytes, MPI_BYTE, run->in, bytes, MPI_BYTE, MPI_COMM_WORLD);
    check_blocks(run, 0);
}

static void all_to_all(struct run *run)
{
    int bytes = run->bytes;
    write_blocks(run);
    if (is(run, 'v'))
        MPI_Alltoallv(run->out, counts, offsets, MPI_BYTE, run->in, counts, offsets, MPI_BYTE,
                      MPI_COMM_WORLD);
    else if (is(run, 'i'))
        MPI_Ialltoall(run->out, bytes, MPI_BYTE, run->in, bytes, MPI_BYTE, MPI_COMM_WORLD,
                      &request), await();
    else
        MPI_Alltoall(run->out, bytes, MPI_BYTE, run->in, bytes, MPI_BYTE, MPI_COMM_WORLD);
    check_blocks(run, run->rank);
}

static inline void sum_on(struct run *run, MPI_Comm on)
{
    write_terms(run);
    if (is(run, 'i'))
        MPI_Iallreduce(run->out, run->in, words_of(run), MPI_DOUBLE, MPI_SUM, on, &request), await();
    else
        MPI_Allreduce(run->out, run->in, words_of(run), MPI_DOUBLE, MPI_SUM, on);
    check_sums(run, run->ranks);
}

static void allreduce(struct run *run) { sum_on(run, MPI_COMM_WORLD); }

static void allreduce_in_place(struct run *run)
{
    struct run in_place = *run;
    in_place.out = run->in;
    write_terms(&in_place);
    /* The maximum keeps the words that are not written again from overflowing. */
    MPI_Allreduce(MPI_IN_PLACE, run->in, words_of(run), MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    for (int i = 0; i < words_of(run); i += term_step(run))
        if (((double *)run->in)[i] != term(run, i) + run->ranks - 1)
            fail("wrong maximum");
}

static void make_persistent(struct run *run)
{
    MPI_Allreduce_init(run->out, run->in, words_of(run), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD,
                       MPI_INFO_NULL, &request);
}

static void persistent(struct run *run)
{
    write_terms(run);
    MPI_Start(&request), await();
    check_sums(run, run->ranks);
}

static void free_persistent(struct run *run)
{
    (void)run;
    MPI_Request_free(&request);
}

static void maxloc(struct run *run)
{
    struct { double value; int rank; } own = {run->rank == root_of(run), run->rank}, largest;
    MPI_Allreduce(&own, &largest, 1, MPI_DOUBLE_INT, MPI_MAXLOC, MPI_COMM_WORLD);
    if (largest.rank != root_of(run))
        fail("wrong place of the maximum");
}

static void reduce(struct run *run)
{
    write_terms(run);
    MPI_Reduce(run->out, run->in, words_of(run), MPI_DOUBLE, MPI_SUM, root_of(run), MPI_COMM_WORLD);
    if (run->rank == root_of(run))
        check_sums(run, run->ranks);
}

static void reduce_scatter(struct run *run)
{
    struct run block = *run;
    for (int peer = 0; peer < run->ranks; peer++, block.out += run->bytes)
        write_terms(&block);
    MPI_Reduce_scatter_block(run->out, run->in, words_of(run), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    check_sums(run, run->ranks);
}

static void scan(struct run *run)
{
    write_terms(run);
    MPI_Scan(run->out, run->in, words_of(run), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    check_sums(run, run->rank + 1);
}

static void exscan(struct run *run)
{
    write_terms(run);
    MPI_Exscan(run->out, run->in, words_of(run), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (run->rank > 0)
        check_sums(run, run->rank);
}

static void make_line(struct run *run)
{
    MPI_Cart_create(MPI_COMM_WORLD, 1, &run->ranks, (int[]){0}, 0, &comm);
}

static void neighbours(struct run *run)
{
    for (int side = 0; side < 2; side++)
        write_message(run, run->out + side * run->bytes, seed_of(run, run->rank, side));
    MPI_Neighbor_alltoall(run->out, run->bytes, MPI_BYTE, run->in, run->bytes, MPI_BYTE, comm);
    if (run->rank > 0)
        check_message(run, run->in, seed_of(run, run->rank - 1, 1));
    if (run->rank < run->ranks - 1)
        check_message(run, run->in + run->bytes, seed_of(run, run->rank + 1, 0));
}

static void free_comm(struct run *run)
{
    (void)run;
    MPI_Comm_free(&comm);
}

static void duplicate(struct run *run)
{
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    free_comm(run);
}

static void split(struct run *run)
{
    int rank;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -run->rank, &comm);
    MPI_Comm_rank(comm, &rank);
    if (rank != run->ranks - 1 - run->rank)
        fail("wrong rank after a split");
    free_comm(run);
}

/* A communicator that lives for a few collectives, as a library's does. */
static void short_lived(struct run *run)
{
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    for (int call = 0; call < 8; call++, run->iteration++)
        sum_on(run, comm);
    free_comm(run);
}

#define ONE .operations = 1, .buffers = 1
#define BLOCKS ONE, .buffers_per_rank = true, .prepare = make_counts, .finish = free_counts

const struct benchmark collectives[] = {
    {"barrier", barrier, .operations = 1},
    {"bcast", broadcast, ONE},
    {"gather", gather, BLOCKS},
    {"scatter", scatter, BLOCKS},
    {"allgather", allgather, BLOCKS},
    {"alltoall", all_to_all, BLOCKS},
    {"allreduce", allreduce, ONE},
    {"inplace", allreduce_in_place, ONE},
    {"allreduceinit", persistent, ONE, .prepare = make_persistent, .finish = free_persistent},
    {"maxloc", maxloc, .operations = 1},
    {"reduce", reduce, ONE},
    {"reducescatter", reduce_scatter, BLOCKS},
    {"scan", scan, ONE},
    {"exscan", exscan, ONE},
    {"neighbours", neighbours, .operations = 1, .buffers = 2, .prepare = make_line,
     .finish = free_comm},
    {"dup", duplicate, .operations = 1},
    {"split", split, .operations = 1},
    {"shortlived", short_lived, ONE},
    {0},
};
