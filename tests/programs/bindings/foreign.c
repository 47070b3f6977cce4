/* Other libraries' extensions, compiled against MPICH's or Open MPI's header. */
#include "check.h"
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

static void check_unsupported(int code, const char *function)
{
    const char *text = message_of(code);
    CHECK(class_of(code) == MPI_ERR_UNSUPPORTED_OPERATION);
    CHECK(strstr(text, function) && strstr(text, "does not support"));
}

static void no_rank_has_failed(void)
{
    int flag = ~(1 << rank), count;
    MPI_Group failed;
    MPI_Comm survivors;
    CHECK(MPIX_Comm_agree(WORLD, &flag) == MPI_SUCCESS && flag == -(1 << ranks));
    CHECK(MPIX_Comm_get_failed(WORLD, &failed) == MPI_SUCCESS);
    MPI_Group_size(failed, &count);
    CHECK(count == 0);
    MPI_Group_free(&failed);
    CHECK(MPIX_Comm_shrink(WORLD, &survivors) == MPI_SUCCESS);
    MPI_Comm_compare(survivors, WORLD, &flag);
    CHECK(flag == MPI_CONGRUENT);
    CHECK(MPIX_Comm_revoke(survivors) == MPI_SUCCESS);
    CHECK(class_of(MPI_Barrier(survivors)) == MPIX_ERR_REVOKED);
    MPI_Comm_free(&survivors);
#ifdef OPEN_MPI
    char text[OMPI_AFFINITY_STRING_MAX];
    check_unsupported(OMPI_Affinity_str(OMPI_AFFINITY_RSRC_STRING_FMT, text, text, text),
                      "OMPI_Affinity_str");
#else
    check_unsupported(MPIX_Threadcomm_start(WORLD), "MPIX_Threadcomm_start");
#endif
}

#ifdef OPEN_MPI

/* Only version 4 has it. */
__attribute__((weak))
int MPIX_Bcast_init(void *, int, MPI_Datatype, int, MPI_Comm, MPI_Info, MPI_Request *);

static void own_extensions(void)
{
    int value = rank + 7;
    MPI_Request request;
    CHECK(MPIX_Query_rocm_support() == 0);
    MPIX_Bcast_init(&value, 1, MPI_INT, 0, WORLD, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
    CHECK(value == 7);
    value = ~(1 << rank);
    MPIX_Comm_iagree(WORLD, &value, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(value == -(1 << ranks));
}

#else

static void add_and_offset(void *in, void *inout, MPI_Count count, MPI_Datatype type, void *state)
{
    CHECK(count == 1 && type == MPI_INT);
    *(int *)inout += *(int *)in + *(int *)state;
}

static void note(MPI_Comm comm, int code, void *state) { *(int *)state = code; }
static void destroy(void *state) { *(int *)state = -1; }

static void own_extensions(void)
{
    int state = 100, value = 1;
    MPI_Op op;
    MPIX_Op_create_x(add_and_offset, destroy, 1, &state, &op);
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, op, WORLD);
    CHECK(value == ranks + 100 * (ranks - 1));
    MPI_Op_free(&op);
    CHECK(state == -1);

    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Comm_dup(WORLD, &comm);
    MPIX_Comm_create_errhandler_x(note, destroy, &state, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    MPI_Comm_call_errhandler(comm, MPI_ERR_OTHER);
    CHECK(state == MPI_ERR_OTHER);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    CHECK(state == -1);
    MPI_Comm_free(&comm);

    CHECK(MPIX_Query_hip_support() == 0 && MPIX_Query_ze_support() == 0);
    CHECK(MPIX_GPU_query_support(MPIX_GPU_SUPPORT_CUDA, &value) == MPI_SUCCESS && value == 0);
    CHECK(MPIX_GPU_query_support(99, &value) == MPI_ERR_ARG);

    MPI_Request request;
    check_unsupported(MPIX_Isend_enqueue(&value, 1, MPI_INT, 0, 0, WORLD, &request),
                      "MPIX_Isend_enqueue");
    /* An error code would read as yes. */
    MPI_Irecv(&value, 1, MPI_INT, rank, 0, WORLD, &request);
    CHECK(!MPIX_Request_is_complete(request));
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

#endif

int main(void)
{
    /* Programs ask before they start MPI. */
    CHECK(MPIX_Query_cuda_support() == 0);
    begin(MPI_THREAD_MULTIPLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    no_rank_has_failed();
    own_extensions();
    return finish();
}
