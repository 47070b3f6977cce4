/* What the programs in this folder share. Each runs the case that its first argument names. */
#include "../bindings/check.h"

#define CASE(function)                                                         \
    if (argc > 1 && strcmp(argv[1], #function) == 0) {                         \
        function();                                                            \
        printf("passed\n");                                                    \
    }

static inline int refuse_copy(MPI_Comm comm, int key, void *state, void *in, void *out, int *keep)
{
    return MPI_ERR_OTHER;
}

static inline int sum_of_ones(MPI_Comm comm)
{
    int total = 1;
    CHECK(MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS);
    return total;
}
