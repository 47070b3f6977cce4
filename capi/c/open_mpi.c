/* The symbols of libmpi.so.40 that are neither MPI functions nor predefined handles. */

/* Fortran's special arguments are common blocks. A program's own definitions take their place, and
   the loader complains if a block here is larger than that. */
#define COMMON_BLOCK(type, name, length) \
    __attribute__((aligned(16))) type mpi_fortran_##name##_[length]
COMMON_BLOCK(char, argv_null, 1);
COMMON_BLOCK(char, argvs_null, 1);
COMMON_BLOCK(int, bottom, 1);
COMMON_BLOCK(int, errcodes_ignore, 1);
COMMON_BLOCK(int, in_place, 1);
COMMON_BLOCK(int, status_ignore, 6);
COMMON_BLOCK(int, statuses_ignore, 6);
COMMON_BLOCK(int, unweighted, 1);
COMMON_BLOCK(int, weights_empty, 1);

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
