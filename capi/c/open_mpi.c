/* The symbols of libmpi.so.40 that are neither MPI functions nor predefined handles. */

#include "open_mpi_sentinels.h"

/* Fortran's special arguments are common blocks. A program's own definitions take their place, and
   the loader complains if a block here is larger than that. */
#define COMMON_BLOCK(type, name, length) \
    __attribute__((aligned(16))) type mpi_fortran_##name##_[length];
OPEN_MPI_SENTINELS(COMMON_BLOCK)

int *MPI_F_STATUS_IGNORE = mpi_fortran_status_ignore_;
int *MPI_F_STATUSES_IGNORE = mpi_fortran_statuses_ignore_;
int *MPI_F08_STATUS_IGNORE = mpi_fortran_status_ignore_;
int *MPI_F08_STATUSES_IGNORE = mpi_fortran_statuses_ignore_;

static int answer_copy(int copies, void *value, void **copy, int *flag)
{
    if ((*flag = copies))
        *copy = value;
    return 0;
}

/* The predefined callbacks of attributes, for one type of object. */
#define CALLBACKS(PREFIX)                                                                          \
    int PREFIX##_DUP_FN(void *object, int key, void *state, void *value, void **copy, int *flag)   \
    {                                                                                              \
        return answer_copy(1, value, copy, flag);                                                  \
    }                                                                                              \
    int PREFIX##_NULL_COPY_FN(void *object, int key, void *state, void *value, void **copy,        \
                              int *flag)                                                           \
    {                                                                                              \
        return answer_copy(0, value, copy, flag);                                                  \
    }                                                                                              \
    int PREFIX##_NULL_DELETE_FN(void *object, int key, void *value, void *state) { return 0; }

CALLBACKS(OMPI_C_MPI)
CALLBACKS(OMPI_C_MPI_COMM)
CALLBACKS(OMPI_C_MPI_TYPE)
CALLBACKS(OMPI_C_MPI_WIN)
