/* The procedures that only Fortran has. */
#include "convert.h"

void mpi_comm_dup_fn_(MPI_Fint *object, MPI_Fint *keyval, void *extra_state, MPI_Aint *value,
                      MPI_Aint *copy, MPI_Fint *flag, MPI_Fint *ierror)
{
    *copy = *value;
    *flag = 1;
    *ierror = MPI_SUCCESS;
}
ALSO(mpi_type_dup_fn_, mpi_comm_dup_fn_);
ALSO(mpi_win_dup_fn_, mpi_comm_dup_fn_);

void mpi_dup_fn_(MPI_Fint *object, MPI_Fint *keyval, void *extra_state, MPI_Fint *value,
                 MPI_Fint *copy, MPI_Fint *flag, MPI_Fint *ierror)
{
    *copy = *value;
    *flag = 1;
    *ierror = MPI_SUCCESS;
}

void mpi_comm_null_copy_fn_(MPI_Fint *object, MPI_Fint *keyval, void *extra_state, void *value,
                            void *copy, MPI_Fint *flag, MPI_Fint *ierror)
{
    *flag = 0;
    *ierror = MPI_SUCCESS;
}
ALSO(mpi_null_copy_fn_, mpi_comm_null_copy_fn_);
ALSO(mpi_type_null_copy_fn_, mpi_comm_null_copy_fn_);
ALSO(mpi_win_null_copy_fn_, mpi_comm_null_copy_fn_);

void mpi_comm_null_delete_fn_(MPI_Fint *object, MPI_Fint *keyval, void *value, void *extra_state,
                              MPI_Fint *ierror)
{
    *ierror = MPI_SUCCESS;
}
ALSO(mpi_null_delete_fn_, mpi_comm_null_delete_fn_);
ALSO(mpi_type_null_delete_fn_, mpi_comm_null_delete_fn_);
ALSO(mpi_win_null_delete_fn_, mpi_comm_null_delete_fn_);

/* The call itself does the work: the compiler must assume that it changes the buffer. */
void mpi_f_sync_reg_(void *buffer)
{
}
ALSO(mpi_f_sync_reg_f08ts_, mpi_f_sync_reg_);

/* Never called: MPI_Register_datarep takes its address to mean no conversion. */
void mpi_conversion_fn_null_(void)
{
}
ALSO(mpi_conversion_fn_null_c_, mpi_conversion_fn_null_);

/* MPI_SIZEOF, under the names by which programs compiled with MPICH's module mpi call it. */
#define SIZEOF(name, bytes)                              \
    void name(void *x, MPI_Fint *size, MPI_Fint *ierror) \
    {                                                    \
        *size = bytes;                                   \
        *ierror = MPI_SUCCESS;                           \
    }
#define SIZEOF_MPI(type, bytes)                        \
    SIZEOF(__mpi_sizeofs_MOD_mpi_sizeof_##type, bytes) \
    SIZEOF(__mpi_sizeofs_MOD_mpi_sizeof_##type##v, bytes)

SIZEOF_MPI(ch1, 1)
SIZEOF_MPI(l4, 4)
SIZEOF_MPI(i1, 1)
SIZEOF_MPI(i2, 2)
SIZEOF_MPI(i4, 4)
SIZEOF_MPI(i8, 8)
SIZEOF_MPI(r4, 4)
SIZEOF_MPI(r8, 8)
SIZEOF_MPI(cx8, 8)
SIZEOF_MPI(cx16, 16)
