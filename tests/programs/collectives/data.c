/* Checks the data of every collective on MPI_COMM_WORLD, at each count that is given as an
 * argument: in all three forms, in place and not, with dense and strided types. */
#include "check.h"

/* The current case. */
static enum form form;
static int count, root, in_place;
/* Data that is only moved may have another layout on each rank; that of a reduction may not. */
static int stride, operand_stride;
static MPI_Datatype type, operand_type;
static MPI_Op compose_op;

/* Where the blocks of a "v" call lie, in reverse order; or those of a plain call. */
struct layout {
    int *counts, *starts, total;
};

static int block_count(int uneven, int a, int b)
{
    return uneven ? count * ((a + b + case_number) % 3) / 2 : count;
}

static struct layout lay_out(int uneven, int other)
{
    struct layout layout = {fresh(ranks), fresh(ranks), 0};
    for (int i = 0; i < ranks; i++) {
        int r = uneven ? ranks - 1 - i : i;
        layout.counts[r] = block_count(uneven, r, other);
        layout.starts[r] = layout.total;
        layout.total += layout.counts[r] + uneven;
    }
    return layout;
}

static void discard(struct layout layout)
{
    free(layout.counts);
    free(layout.starts);
}

static void bcast(void)
{
    int *data = fresh(count * stride);
    if (rank == root)
        fill(data, count, stride, root, 0);
    COLLECTIVE(Bcast, bcast, data, count, type, root, WORLD);
    CHECK(holds(data, count, stride, root, 0));
    release(data, count * stride);
}

static void gather(int uneven, int everywhere)
{
    struct layout at = lay_out(uneven, 0);
    int receives = everywhere || rank == root, mine = at.counts[rank];
    int *own = fresh(mine), *all = fresh(at.total * stride);
    void *sent = in_place && receives ? MPI_IN_PLACE : own, *received = receives ? all : NULL;
    if (sent == MPI_IN_PLACE)
        fill(all + at.starts[rank] * stride, mine, stride, rank, 0);
    else
        fill(own, mine, 1, rank, 0);

    if (everywhere && uneven)
        COLLECTIVE(Allgatherv, allgatherv, sent, mine, MPI_INT, all, at.counts, at.starts, type,
                   WORLD);
    else if (everywhere)
        COLLECTIVE(Allgather, allgather, sent, mine, MPI_INT, all, count, type, WORLD);
    else if (uneven)
        COLLECTIVE(Gatherv, gatherv, sent, mine, MPI_INT, received, at.counts, at.starts, type,
                   root, WORLD);
    else
        COLLECTIVE(Gather, gather, sent, mine, MPI_INT, received, count, type, root, WORLD);

    for (int r = 0; receives && r < ranks; r++)
        CHECK(holds(all + at.starts[r] * stride, at.counts[r], stride, r, 0));
    release(own, mine);
    release(all, at.total * stride);
    discard(at);
}

static void scatter(int uneven)
{
    struct layout at = lay_out(uneven, 0);
    int mine = at.counts[rank];
    int *own = fresh(mine), *all = fresh(at.total * stride);
    void *sent = rank == root ? all : NULL;
    void *received = in_place && rank == root ? MPI_IN_PLACE : own;
    for (int r = 0; rank == root && r < ranks; r++)
        fill(all + at.starts[r] * stride, at.counts[r], stride, root, r);

    if (uneven)
        COLLECTIVE(Scatterv, scatterv, sent, at.counts, at.starts, type, received, mine, MPI_INT,
                   root, WORLD);
    else
        COLLECTIVE(Scatter, scatter, sent, count, type, received, mine, MPI_INT, root, WORLD);

    CHECK(received == MPI_IN_PLACE || holds(own, mine, 1, root, rank));
    release(own, mine);
    release(all, at.total * stride);
    discard(at);
}

static void alltoallw(void *sent, int *received, struct layout at)
{
    int offsets[ranks];
    MPI_Datatype types[ranks];
    for (int r = 0; r < ranks; r++) {
        offsets[r] = at.starts[r] * stride * sizeof(int);
        types[r] = type;
    }
    COLLECTIVE(Alltoallw, alltoallw, sent, at.counts, offsets, types, received, at.counts, offsets,
               types, WORLD);
}

static void alltoall(char variant)
{
    struct layout at = lay_out(variant != ' ', rank);
    int *outgoing = fresh(at.total * stride), *incoming = fresh(at.total * stride);
    void *sent = in_place ? MPI_IN_PLACE : outgoing;
    for (int r = 0; r < ranks; r++)
        fill((in_place ? incoming : outgoing) + at.starts[r] * stride, at.counts[r], stride, rank, r);

    if (variant == 'w')
        alltoallw(sent, incoming, at);
    else if (variant == 'v')
        COLLECTIVE(Alltoallv, alltoallv, sent, at.counts, at.starts, type, incoming, at.counts,
                   at.starts, type, WORLD);
    else
        COLLECTIVE(Alltoall, alltoall, sent, count, type, incoming, count, type, WORLD);

    for (int r = 0; r < ranks; r++)
        CHECK(holds(incoming + at.starts[r] * stride, at.counts[r], stride, r, rank));
    release(outgoing, at.total * stride);
    release(incoming, at.total * stride);
    discard(at);
}

/* Composes two maps x -> a x + b on bytes, each stored as a << 8 | b. It does not commute. */
static int compose(int left, int right)
{
    int a = left >> 8 & 255;
    return (a * (right >> 8 & 255) & 255) << 8 | ((a * (right & 255) + left) & 255);
}

static void compose_all(void *input, void *inout, int *length, MPI_Datatype *unused)
{
    int *left = input, *right = inout;
    for (int i = 0; i < *length * operand_stride; i += operand_stride)
        right[i] = compose(left[i], right[i]);
}

/* An odd factor keeps a composition from forgetting its operands. */
static int operand(int from, int index)
{
    return (datum(from, 0, index) & 0xffff) | 0x100;
}

enum reduction { REDUCE, ALLREDUCE, SCATTER_BLOCK, SCATTER, SCAN, EXSCAN, REDUCTIONS };

static void reduce(enum reduction kind, MPI_Op op)
{
    int shares[ranks], total = count, first = 0, mine = count;
    if (kind == SCATTER_BLOCK || kind == SCATTER) {
        total = 0;
        for (int r = 0; r < ranks; r++) {
            first = r == rank ? total : first;
            total += shares[r] = block_count(kind == SCATTER, r, 0);
        }
        mine = shares[rank];
    }
    int receives = kind != REDUCE || rank == root, overwrites = in_place && receives;
    int room = (overwrites ? total : mine) * operand_stride;
    int *input = fresh(total * operand_stride), *output = fresh(room);
    void *sent = overwrites ? MPI_IN_PLACE : input;
    for (int i = 0; i < total; i++)
        (overwrites ? output : input)[i * operand_stride] = operand(rank, i);

    MPI_Datatype of = op == MPI_SUM && operand_stride == 1 ? MPI_INT : operand_type;
    if (kind == REDUCE)
        COLLECTIVE(Reduce, reduce, sent, receives ? output : NULL, count, of, op, root, WORLD);
    else if (kind == ALLREDUCE)
        COLLECTIVE(Allreduce, allreduce, sent, output, count, of, op, WORLD);
    else if (kind == SCATTER_BLOCK)
        COLLECTIVE(Reduce_scatter_block, reduce_scatter_block, sent, output, count, of, op, WORLD);
    else if (kind == SCATTER)
        COLLECTIVE(Reduce_scatter, reduce_scatter, sent, output, shares, of, op, WORLD);
    else if (kind == SCAN)
        COLLECTIVE(Scan, scan, sent, output, count, of, op, WORLD);
    else
        COLLECTIVE(Exscan, exscan, sent, output, count, of, op, WORLD);

    int terms = kind == SCAN ? rank + 1 : kind == EXSCAN ? rank : ranks;
    for (int i = 0; receives && terms > 0 && i < mine; i++) {
        int expected = operand(0, first + i);
        for (int r = 1; r < terms; r++) {
            int next = operand(r, first + i);
            expected = op == MPI_SUM ? expected + next : compose(expected, next);
        }
        CHECK(output[i * operand_stride] == expected);
        CHECK(operand_stride == 1 || output[i * operand_stride + 1] == UNTOUCHED);
    }
    for (int i = 0; !overwrites && i < total; i++)
        CHECK(input[i * operand_stride] == operand(rank, i));
    release(input, total * operand_stride);
    release(output, room);
}

static void run_case(int strided)
{
    root = case_number++ % ranks;
    stride = 1 + (strided && rank % 2 == 0);
    operand_stride = 1 + strided;
    type = resized(MPI_INT, stride * sizeof(int));
    operand_type = resized(MPI_INT, operand_stride * sizeof(int));
    snprintf(situation, sizeof situation, "(form %d, count %d, root %d, in place %d, strided %d)",
             form, count, root, in_place, strided);

    COLLECTIVE(Barrier, barrier, WORLD);
    bcast();
    for (int uneven = 0; uneven < 2; uneven++) {
        gather(uneven, 0);
        gather(uneven, 1);
        scatter(uneven);
    }
    for (const char *variant = " vw"; *variant; variant++)
        alltoall(*variant);
    for (enum reduction kind = 0; kind < REDUCTIONS; kind++) {
        reduce(kind, MPI_SUM);
        reduce(kind, compose_op);
    }
    MPI_Type_free(&type);
    MPI_Type_free(&operand_type);
}

int main(int argc, char **argv)
{
    /* Forms share their algorithms, so large cases need not be tried in each. */
    enum { ALL_FORMS_UP_TO = 100 };

    begin(MPI_THREAD_SINGLE);
    MPI_Op_create(compose_all, 0, &compose_op);
    for (int i = 1; i < argc; i++) {
        count = atoi(argv[i]);
        for (form = 0; form < (count <= ALL_FORMS_UP_TO ? FORMS : 1); form++)
            for (in_place = 0; in_place < 2; in_place++)
                for (int strided = 0; strided < 2; strided++)
                    run_case(strided);
    }
    MPI_Op_free(&compose_op);
    return end();
}
