/* Non-blocking collectives, one-sided access and files. */
#include "bench.h"

#include <stdio.h>
#include <unistd.h>

enum { FILE_PIECE = 1024 };

static void iallreduce(struct run *run)
{
    MPI_Request request;
    write_terms(run);
    MPI_Iallreduce(run->out, run->in, run->bytes / 8, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD,
                   &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_sums(run);
}

/* The window has two halves, used in turn, so that one fence an iteration is enough. */
static MPI_Win window;
static char *exposed;

static void open_window(struct run *run)
{
    MPI_Win_allocate(2 * run->bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &window);
    run->thorough = true;
    write_message(run, exposed, seed_of(run, run->rank, 0));
    MPI_Win_fence(0, window);
}

static size_t half(const struct run *run) { return run->iteration % 2 * run->bytes; }

static void put(struct run *run)
{
    int peer = run->rank ^ 1;
    write_message(run, run->out, seed_of(run, run->rank, 0));
    MPI_Put(run->out, run->bytes, MPI_BYTE, peer, half(run), run->bytes, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    check_message(run, exposed + half(run), seed_of(run, peer, 0));
}

static void get(struct run *run)
{
    int peer = run->rank ^ 1;
    struct run next = *run;
    next.iteration++;
    write_message(&next, exposed + half(&next), seed_of(&next, run->rank, 0));
    MPI_Get(run->in, run->bytes, MPI_BYTE, peer, half(run), run->bytes, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    /* What was read was written an iteration ago: whole, only before the first. */
    struct run written = *run;
    written.thorough = run->iteration == 0;
    check_message(&written, run->in, seed_of(run, peer, 0));
}

static void close_window(struct run *run)
{
    (void)run;
    MPI_Win_free(&window);
}

static MPI_File file;

static void require(int code)
{
    if (code != MPI_SUCCESS)
        fail("a file operation failed");
}

/* The ranks' pieces interleave, which is what collective writes exist for. */
static void open_file(struct run *run)
{
    int owner = getpid();
    char name[64];
    MPI_Bcast(&owner, 1, MPI_INT, 0, MPI_COMM_WORLD);
    snprintf(name, sizeof name, "bench-%d.data", owner);
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    require(MPI_File_open(MPI_COMM_WORLD, name, mode, MPI_INFO_NULL, &file));

    MPI_Datatype pieces;
    MPI_Type_vector(run->bytes / FILE_PIECE + 1, FILE_PIECE, FILE_PIECE * run->ranks, MPI_BYTE,
                    &pieces);
    MPI_Type_commit(&pieces);
    require(MPI_File_set_view(file, run->rank * FILE_PIECE, MPI_BYTE, pieces, "native",
                              MPI_INFO_NULL));
    MPI_Type_free(&pieces);
}

static void write_all(struct run *run)
{
    write_message(run, run->out, seed_of(run, run->rank, 0));
    require(MPI_File_write_at_all(file, 0, run->out, run->bytes, MPI_BYTE, MPI_STATUS_IGNORE));
    if (!run->thorough)
        return;
    MPI_Barrier(MPI_COMM_WORLD);
    require(MPI_File_read_at(file, 0, run->in, run->bytes, MPI_BYTE, MPI_STATUS_IGNORE));
    check_message(run, run->in, seed_of(run, run->rank, 0));
}

static void close_file(struct run *run)
{
    (void)run;
    require(MPI_File_close(&file));
}

const struct benchmark benchmarks[] = {
    {"iallreduce", iallreduce, .operations = 1, .buffers = 1},
    {"put", put, .operations = 1, .buffers = 1, .prepare = open_window, .finish = close_window},
    {"get", get, .operations = 1, .buffers = 1, .prepare = open_window, .finish = close_window},
    {"write", write_all, .operations = 1, .buffers = 1, .prepare = open_file, .finish = close_file},
    {0},
};
