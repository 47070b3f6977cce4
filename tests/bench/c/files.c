/* Files. */
#include "bench.h"

#include <stdio.h>
#include <unistd.h>

enum { FILE_PIECE = 1024 };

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

const struct benchmark files[] = {
    {"write", write_all, .operations = 1, .buffers = 1, .prepare = open_file, .finish = close_file},
    {0},
};
