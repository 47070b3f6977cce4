/* What the tests of deaths share. It must compile against Open MPI's headers too. */
#include "../p2p/check.h"

#include <mpi-ext.h>
#include <signal.h>
#include <unistd.h>

#define FAILS(call) CHECK(class_of(call) == MPIX_ERR_PROC_FAILED)
#define IS_REVOKED(call) CHECK(class_of(call) == MPIX_ERR_REVOKED)
#define WORKS(call) CHECK((call) == MPI_SUCCESS)

static inline int size_of(MPI_Comm comm)
{
    int size;
    MPI_Comm_size(comm, &size);
    return size;
}

static inline int failed_count(MPI_Comm comm)
{
    int count;
    MPI_Group failed;
    WORKS(MPIX_Comm_get_failed(comm, &failed));
    MPI_Group_size(failed, &count);
    MPI_Group_free(&failed);
    return count;
}

/* Returns once every living rank has called it, whatever has happened to `comm`. */
static inline void meet(MPI_Comm comm)
{
    int flag = 1;
    MPIX_Comm_agree(comm, &flag);
    CHECK(flag == 1);
}
