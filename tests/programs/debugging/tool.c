/* A PMPI tool that prints the calls which it sees. With FORTRAN it wraps a Fortran name too. */
#include <mpi.h>
#include <stdio.h>

int MPI_Init(int *argc, char ***argv)
{
    puts("init");
    return PMPI_Init(argc, argv);
}

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm)
{
    printf("allreduce%s\n", in == MPI_IN_PLACE && op == MPI_SUM ? " in place" : "");
    return PMPI_Allreduce(in, out, count, type, op, comm);
}

int MPI_Send(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm)
{
    int size;
    PMPI_Type_size(type, &size);
    printf("send %d bytes with tag %d\n", count * size, tag);
    return PMPI_Send(data, count, type, to, tag, comm);
}

int MPI_Op_create(MPI_User_function *function, int commute, MPI_Op *op)
{
    puts("op");
    return PMPI_Op_create(function, commute, op);
}

/* The library frees the datatype of an array section, which is no call of the program's. */
int MPI_Type_free(MPI_Datatype *type)
{
    puts("free");
    return PMPI_Type_free(type);
}

int MPI_Barrier(MPI_Comm comm)
{
    puts("barrier");
    return PMPI_Barrier(comm);
}

#ifdef FORTRAN
void pmpi_barrier_(MPI_Fint *comm, MPI_Fint *ierror);

void mpi_barrier_(MPI_Fint *comm, MPI_Fint *ierror)
{
    puts("Fortran's barrier");
    pmpi_barrier_(comm, ierror);
}
#endif

int MPI_Finalize(void)
{
    puts("finalize");
    return PMPI_Finalize();
}
