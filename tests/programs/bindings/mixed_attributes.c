/* Attributes that Fortran sets and C passes on. It calls the Fortran entry points itself. */
#include "check.h"

void mpi_comm_create_keyval_(void *copy, void *delete, int *key, MPI_Aint *state, int *ierror);
void mpi_comm_set_attr_(MPI_Comm *comm, int *key, MPI_Aint *value, int *ierror);
void mpi_comm_get_attr_(MPI_Comm *comm, int *key, MPI_Aint *value, int *flag, int *ierror);
void mpi_comm_dup_fn_(void), mpi_comm_null_delete_fn_(void);

static int fortran_key(void)
{
    MPI_Aint state = 0;
    int key, ierror;
    mpi_comm_create_keyval_(mpi_comm_dup_fn_, mpi_comm_null_delete_fn_, &key, &state, &ierror);
    return key;
}

static void fortran_set(MPI_Comm comm, int key, MPI_Aint value)
{
    int ierror;
    mpi_comm_set_attr_(&comm, &key, &value, &ierror);
}

static MPI_Aint fortran_get(MPI_Comm comm, int key)
{
    MPI_Aint value;
    int found, ierror;
    mpi_comm_get_attr_(&comm, &key, &value, &found, &ierror);
    CHECK(found);
    return value;
}

static MPI_Aint *c_get(MPI_Comm comm, int key)
{
    MPI_Aint *value;
    int found;
    MPI_Comm_get_attr(comm, key, &value, &found);
    CHECK(found);
    return value;
}

int main(void)
{
    begin(MPI_THREAD_MULTIPLE);
    MPI_Comm world = WORLD, copy;
    int original = fortran_key(), alias = fortran_key(), other = fortran_key();
    fortran_set(world, original, 42);
    MPI_Aint *value = c_get(world, original);

    /* Each later value would take the place of one that was freed too early. */
    MPI_Comm_set_attr(world, alias, value);
    CHECK(fortran_get(world, alias) == (MPI_Aint)value);
    MPI_Comm_delete_attr(world, alias);
    fortran_set(world, other, 1);
    CHECK(*value == 42 && fortran_get(world, original) == 42);

    MPI_Comm_set_attr(world, original, value);
    MPI_Comm_set_attr(world, alias, value);
    MPI_Comm_dup(world, &copy);
    MPI_Comm_delete_attr(world, original);
    MPI_Comm_delete_attr(world, alias);
    fortran_set(world, original, 2);
    CHECK(c_get(copy, alias) == value && *value == 42 && fortran_get(copy, original) == 42);

    /* The last holder frees it. */
    MPI_Comm_free(&copy);
    fortran_set(world, alias, 3);
    CHECK(c_get(world, alias) == value);
    return finish();
}
