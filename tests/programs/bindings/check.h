/* What the programs in this folder share. They are compiled for each ABI. */
#include "../check.h"

/* A call with large counts, where the ABI has those. */
#ifdef OPEN_MPI
#define LARGE(call) call
typedef int large_count, large_displacement;
#else
#define LARGE(call) call##_c
typedef MPI_Count large_count;
typedef MPI_Aint large_displacement;
#endif

/* As in the Fortran programs, every rank says that it has passed. */
static inline int finish(void)
{
    MPI_Finalize();
    printf("passed\n");
    return 0;
}
