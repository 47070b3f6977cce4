/* Calls mpi_f08 as Intel's Fortran compilers do: with their descriptors, their names for a module's
   members, and operands by reference for a reduction's procedure. */
#include "check.h"

struct descriptor {
    void *base;
    long element_size, offset, flags, rank, reserved;
    struct { long count, step, lower; } dimensions[1];
};

extern const int mpi_f08_compile_constants_mp_mpi_comm_world_;
extern int MPIR_F08_MPI_IN_PLACE;
void mpi_op_create_f08_(void *procedure, int *commute, MPI_Op *op, int *ierror);
void mpi_allreduce_f08ts_(struct descriptor *from, struct descriptor *into, int *count,
                          MPI_Datatype *datatype, MPI_Op *op, const int *comm, int *ierror);

static void add(int **from, int **into, int *count, MPI_Datatype *datatype)
{
    CHECK(*datatype == MPI_INTEGER);
    for (int i = 0; i < *count; i++)
        (*into)[i] += (*from)[i];
}

int main(void)
{
    int values[4] = {1, -1, 2, -1}, count = 2, commute = -1;
    struct descriptor in_place = {&MPIR_F08_MPI_IN_PLACE, sizeof(int), .flags = 5};
    struct descriptor every_other = {values, sizeof(int), 0, 1, 1, 0, {{2, 2 * sizeof(int), 1}}};
    MPI_Op op;
    begin(MPI_THREAD_MULTIPLE);
    mpi_op_create_f08_(add, &commute, &op, NULL);
    mpi_allreduce_f08ts_(&in_place, &every_other, &count, &(MPI_Datatype){MPI_INTEGER}, &op,
                         &mpi_f08_compile_constants_mp_mpi_comm_world_, NULL);
    CHECK(values[0] == ranks && values[1] == -1 && values[2] == 2 * ranks && values[3] == -1);
    return finish();
}
