/* Calls that need no other rank, and that libraries make in their inner loops. */
#include "bench.h"

static MPI_Comm grid;
static MPI_Status status;
static int key;

static void make_grid(struct run *run)
{
    MPI_Cart_create(MPI_COMM_WORLD, 2, (int[]){run->ranks, 1}, (int[]){1, 0}, 0, &grid);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(grid, key, run);
    MPI_Sendrecv(run->out, 8, MPI_BYTE, run->rank, 0, run->in, 8, MPI_BYTE, run->rank, 0, grid, &status);
}

static void free_grid(struct run *run)
{
    (void)run;
    MPI_Comm_free(&grid);
    MPI_Comm_free_keyval(&key);
}

static void read_clock(struct run *run)
{
    (void)run;
    if (MPI_Wtime() < 0)
        fail("the time is negative");
}

static void ask_sizes(struct run *run)
{
    int rank, ranks, size, count;
    MPI_Comm_rank(grid, &rank);
    MPI_Comm_size(grid, &ranks);
    MPI_Type_size(MPI_INT, &size);
    MPI_Get_count(&status, MPI_BYTE, &count);
    if (rank != run->rank || ranks != run->ranks || size != sizeof(int) || count != 8)
        fail("a wrong rank, size or count");
}

static void get_attribute(struct run *run)
{
    struct run *value;
    int found;
    MPI_Comm_get_attr(grid, key, &value, &found);
    if (!found || value != run)
        fail("a wrong attribute");
}

static void shift(struct run *run)
{
    int source, destination;
    MPI_Cart_shift(grid, 0, 1, &source, &destination);
    if (destination != (run->rank + 1 == run->ranks ? 0 : run->rank + 1))
        fail("a wrong neighbour");
}

static void reduce_alone(struct run *run)
{
    uint64_t sum;
    MPI_Allreduce(&run->iteration, &sum, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_SELF);
    if (sum != run->iteration)
        fail("a wrong sum");
}

const struct benchmark local_calls[] = {
    {"wtime", read_clock, .operations = 1},
    {"sizes", ask_sizes, .operations = 4, .buffers = 1, .prepare = make_grid, .finish = free_grid},
    {"attribute", get_attribute, .operations = 1, .buffers = 1, .prepare = make_grid, .finish = free_grid},
    {"shift", shift, .operations = 1, .buffers = 1, .prepare = make_grid, .finish = free_grid},
    {"alone", reduce_alone, .operations = 1, .buffers = 1},
    {0},
};
