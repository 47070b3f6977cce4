/* A PMPI tool to preload. Each rank prints the calls, bytes and seconds of the functions below. */
#include <mpi.h>
#include <stdio.h>

static struct totals {
    const char *name;
    long calls, bytes;
    double seconds;
} totals[16];

#define WRAP(function, parameters, arguments, count, type)                                         \
    int MPI_##function parameters                                                                  \
    {                                                                                              \
        struct totals *own = &totals[__COUNTER__];                                                 \
        int size;                                                                                  \
        double start = PMPI_Wtime();                                                               \
        int code = PMPI_##function arguments;                                                      \
        own->seconds += PMPI_Wtime() - start;                                                      \
        PMPI_Type_size(type, &size);                                                               \
        own->name = "MPI_" #function;                                                              \
        own->calls++;                                                                              \
        own->bytes += (long)(count) * size;                                                        \
        return code;                                                                               \
    }

#define DATA void *data, int count, MPI_Datatype type

WRAP(Send, (const DATA, int to, int tag, MPI_Comm comm), (data, count, type, to, tag, comm), count, type)
WRAP(Irecv, (DATA, int from, int tag, MPI_Comm comm, MPI_Request *request),
     (data, count, type, from, tag, comm, request), count, type)
WRAP(Wait, (MPI_Request * request, MPI_Status *status), (request, status), 0, MPI_BYTE)
WRAP(Barrier, (MPI_Comm comm), (comm), 0, MPI_BYTE)
WRAP(Bcast, (DATA, int root, MPI_Comm comm), (data, count, type, root, comm), count, type)
WRAP(Allreduce, (const void *own_data, DATA, MPI_Op op, MPI_Comm comm),
     (own_data, data, count, type, op, comm), count, type)
WRAP(File_open, (MPI_Comm comm, const char *name, int mode, MPI_Info info, MPI_File *file),
     (comm, name, mode, info, file), 0, MPI_BYTE)
WRAP(File_write_at, (MPI_File file, MPI_Offset at, const DATA, MPI_Status *status),
     (file, at, data, count, type, status), count, type)

int MPI_Finalize(void)
{
    for (struct totals *it = totals; it < totals + 16; it++) {
        if (it->calls)
            printf("tool %s %ld %ld %.9f\n", it->name, it->calls, it->bytes, it->seconds);
    }
    fflush(stdout);
    return PMPI_Finalize();
}
