/* The C callbacks that call Fortran's: see convert.h. */
#include "convert.h"

#include <stdlib.h>
#include <string.h>

void *keep_callbacks(struct callbacks callbacks)
{
    return memcpy(allocate(1, sizeof callbacks), &callbacks, sizeof callbacks);
}

typedef void copy_procedure(MPI_Fint *object, MPI_Fint *keyval, MPI_Aint *extra_state,
                            MPI_Aint *value, MPI_Aint *copy, MPI_Fint *flag, MPI_Fint *ierror);
typedef void delete_procedure(MPI_Fint *object, MPI_Fint *keyval, MPI_Aint *value,
                              MPI_Aint *extra_state, MPI_Fint *ierror);
typedef void query_procedure(MPI_Aint *extra_state, MPI_Status *status, MPI_Fint *ierror);
typedef void free_procedure(MPI_Aint *extra_state, MPI_Fint *ierror);
typedef void cancel_procedure(MPI_Aint *extra_state, MPI_Fint *complete, MPI_Fint *ierror);
typedef void conversion_procedure(void *user, MPI_Fint *datatype, void *count, void *file,
                                  MPI_Offset *position, MPI_Aint *extra_state, MPI_Fint *ierror);
typedef void extent_procedure(MPI_Fint *datatype, MPI_Aint *extent, MPI_Aint *extra_state,
                              MPI_Fint *ierror);

/* In predefined.c. */
copy_procedure mpi_dup_fn_, mpi_comm_dup_fn_;

int call_copy_fn(MPI_Comm object, int keyval, void *state, void *value, void *copy, int *flag)
{
    struct callbacks *callbacks = state;
    copy_procedure *procedure = callbacks->procedures[0];
    /* A default integer would cut an address that was set through another call. */
    if (callbacks->procedures[0] == mpi_dup_fn_)
        procedure = mpi_comm_dup_fn_;
    MPI_Aint original = fortran_value(keyval, value), result = 0;
    MPI_Fint ierror = MPI_SUCCESS;
    procedure(&object, &keyval, &callbacks->extra_state, &original, &result, flag, &ierror);
    /* A default integer is the low half of each word, on little-endian machines. */
    if (callbacks->has_default_integers && procedure != mpi_comm_dup_fn_)
        result = (MPI_Fint)result;
    /* A copy belongs to the language that set the original. */
    if (ierror == MPI_SUCCESS && *flag)
        *(void **)copy = MPIR_Is_fortran_attribute(keyval, value) ? c_attribute(keyval, result)
                                                                  : (void *)result;
    return ierror;
}

int call_delete_fn(MPI_Comm object, int keyval, void *value, void *state)
{
    struct callbacks *callbacks = state;
    delete_procedure *procedure = callbacks->procedures[1];
    MPI_Aint attribute = fortran_value(keyval, value);
    MPI_Fint ierror = MPI_SUCCESS;
    procedure(&object, &keyval, &attribute, &callbacks->extra_state, &ierror);
    return ierror;
}

int call_query_fn(void *state, MPI_Status *status)
{
    struct callbacks *callbacks = state;
    query_procedure *procedure = callbacks->procedures[0];
    MPI_Fint ierror = MPI_SUCCESS;
    procedure(callbacks->variable, status, &ierror);
    return ierror;
}

int call_free_fn(void *state)
{
    struct callbacks *callbacks = state;
    free_procedure *procedure = callbacks->procedures[1];
    MPI_Fint ierror = MPI_SUCCESS;
    procedure(callbacks->variable, &ierror);
    free(callbacks);
    return ierror;
}

int call_cancel_fn(void *state, int complete)
{
    struct callbacks *callbacks = state;
    cancel_procedure *procedure = callbacks->procedures[2];
    MPI_Fint ierror = MPI_SUCCESS;
    procedure(callbacks->variable, &complete, &ierror);
    return ierror;
}

#define CONVERSION(name, which, count_type)                                                    \
    int name(void *user, MPI_Datatype datatype, count_type count, void *file,                  \
             MPI_Offset position, void *state)                                                 \
    {                                                                                          \
        struct callbacks *callbacks = state;                                                   \
        conversion_procedure *procedure = callbacks->procedures[which];                        \
        MPI_Fint ierror = MPI_SUCCESS;                                                         \
        procedure(user, &datatype, &count, file, &position, &callbacks->extra_state, &ierror); \
        return ierror;                                                                         \
    }
CONVERSION(call_read_conversion_fn, 0, int)
CONVERSION(call_write_conversion_fn, 1, int)
CONVERSION(call_read_conversion_fn_c, 0, MPI_Count)
CONVERSION(call_write_conversion_fn_c, 1, MPI_Count)

int call_extent_fn(MPI_Datatype datatype, MPI_Aint *extent, void *state)
{
    struct callbacks *callbacks = state;
    extent_procedure *procedure = callbacks->procedures[2];
    MPI_Fint ierror = MPI_SUCCESS;
    procedure(&datatype, extent, &callbacks->extra_state, &ierror);
    return ierror;
}
