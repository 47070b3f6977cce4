/* The procedures that only Fortran has. gen/src/fortran gives them further names. */
#include "convert.h"

#define ALSO(name, same) extern __typeof__(same) name __attribute__((alias(#same)))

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

/* Never called: MPI_Register_datarep takes its address to mean no conversion. */
void mpi_conversion_fn_null_(void)
{
}
ALSO(mpi_conversion_fn_null_c_, mpi_conversion_fn_null_);

/* An executable that is not position-independent has an address of its own for each name. */
bool is_no_conversion(void *procedure)
{
    extern void __mpi_f08_callbacks_MOD_mpi_conversion_fn_null(void),
        __mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c(void),
        mpi_f08_callbacks_mp_mpi_conversion_fn_null_(void),
        mpi_f08_callbacks_mp_mpi_conversion_fn_null_c_(void);
    return procedure == mpi_conversion_fn_null_ || procedure == mpi_conversion_fn_null_c_ ||
           procedure == __mpi_f08_callbacks_MOD_mpi_conversion_fn_null ||
           procedure == __mpi_f08_callbacks_MOD_mpi_conversion_fn_null_c ||
           procedure == mpi_f08_callbacks_mp_mpi_conversion_fn_null_ ||
           procedure == mpi_f08_callbacks_mp_mpi_conversion_fn_null_c_;
}

/* The operators == and /= of every type of handle. */
MPI_Fint trunkline_same_(const MPI_Fint *a, const MPI_Fint *b)
{
    return *a == *b;
}

MPI_Fint trunkline_other_(const MPI_Fint *a, const MPI_Fint *b)
{
    return *a != *b;
}

/* MPI_SIZEOF, for the types of one size. */
#define SIZEOF(bytes)                                                         \
    void trunkline_size_##bytes##_(void *x, MPI_Fint *size, MPI_Fint *ierror) \
    {                                                                         \
        *size = bytes;                                                        \
        report(MPI_SUCCESS, ierror);                                          \
    }
SIZEOF(1)
SIZEOF(2)
SIZEOF(4)
SIZEOF(8)
SIZEOF(16)
SIZEOF(32)
