/* A random collective on a random communicator, perhaps with messages while it runs. */

enum Collective {
    BCAST, GATHER, SCATTER, ALLGATHER, ALLTOALL, REDUCE, ALLREDUCE, REDUCE_SCATTER, SCAN, COLLECTIVES
};

/* Calls the blocking form or, if there is a `request`, the other. */
#define EITHER(blocking, immediate, ...) \
    (request ? immediate(__VA_ARGS__, comm, request) : blocking(__VA_ARGS__, comm))

static void start_collective(enum Collective kind, void *in, void *out, int count, int root,
                             MPI_Comm comm, MPI_Request *request)
{
    MPI_Datatype type = MPI_UINT32_T;
    switch (kind) {
    case BCAST: EITHER(MPI_Bcast, MPI_Ibcast, out, count, type, root); break;
    case GATHER: EITHER(MPI_Gather, MPI_Igather, in, count, type, out, count, type, root); break;
    case SCATTER: EITHER(MPI_Scatter, MPI_Iscatter, in, count, type, out, count, type, root); break;
    case ALLGATHER: EITHER(MPI_Allgather, MPI_Iallgather, in, count, type, out, count, type); break;
    case ALLTOALL: EITHER(MPI_Alltoall, MPI_Ialltoall, in, count, type, out, count, type); break;
    case REDUCE: EITHER(MPI_Reduce, MPI_Ireduce, in, out, count, type, MPI_SUM, root); break;
    case ALLREDUCE: EITHER(MPI_Allreduce, MPI_Iallreduce, in, out, count, type, MPI_SUM); break;
    case REDUCE_SCATTER:
        EITHER(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, in, out, count, type, MPI_SUM);
        break;
    default: EITHER(MPI_Scan, MPI_Iscan, in, out, count, type, MPI_SUM);
    }
}

/* Writes what member `me` of `size` must get, given every member's input. */
static void model_collective(enum Collective kind, const uint32_t **inputs, uint32_t *out, int count,
                             int root, int me, int size)
{
    size_t bytes = count * sizeof *out;
    int mine = kind == SCATTER || kind == ALLTOALL || kind == REDUCE_SCATTER ? me * count : 0;
    if ((kind == GATHER || kind == REDUCE) && me != root)
        return;
    if (kind == BCAST || kind == SCATTER) {
        memcpy(out, inputs[root] + mine, bytes);
    } else if (kind < REDUCE) {
        for (int member = 0; member < size; member++)
            memcpy(out + member * count, inputs[member] + mine, bytes);
    } else {
        memset(out, 0, bytes);
        for (int member = 0; member < (kind == SCAN ? me + 1 : size); member++)
            add(out, inputs[member] + mine, count);
    }
}

static void collective_on(MPI_Comm comm)
{
    int me, size;
    MPI_Comm_rank(comm, &me);
    MPI_Comm_size(comm, &size);
    enum Collective kind = plan(COLLECTIVES);
    int in_blocks = kind == SCATTER || kind == ALLTOALL || kind == REDUCE_SCATTER ? size : 1;
    int out_blocks = kind == GATHER || kind == ALLGATHER || kind == ALLTOALL ? size : 1;
    int is_whole = kind == BCAST || kind == REDUCE || kind == ALLREDUCE;
    int count = plan_size(is_whole ? MAX_POWER - 1 : MAX_POWER - 4) / sizeof(uint32_t);
    int root = plan(size), is_immediate = plan(3) == 0;
    const uint32_t *inputs[MAX_RANKS];
    for (int member = 0; member < ranks; member++)
        inputs[member] = plan_content();

    size_t bytes = count * sizeof(uint32_t), out_bytes = out_blocks * bytes;
    void *in = copy_of(inputs[me], in_blocks * bytes), *wanted = blank(out_bytes);
    void *out = kind == BCAST && me == root ? copy_of(in, bytes) : blank(out_bytes);
    MPI_Request request = MPI_REQUEST_NULL;
    dawdle();
    start_collective(kind, in, out, count, root, comm, is_immediate ? &request : NULL);
    if (is_immediate)
        exchange_messages();
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    model_collective(kind, inputs, wanted, count, root, me, size);
    SAME(out, wanted, out_bytes + 1);
    SAME(in, inputs[me], in_blocks * bytes);
    free(in);
    free(out);
    free(wanted);
}

static void run_collectives(void)
{
    MPI_Comm comm = WORLD;
    if (plan(3) == 0) {
        int parts = 1 + plan(2);
        MPI_Comm_split(WORLD, rank % parts, whim(ranks), &comm);
    }
    for (int left = 1 + plan(6); left > 0; left--)
        collective_on(comm);
    if (comm != WORLD)
        MPI_Comm_free(&comm);
}
