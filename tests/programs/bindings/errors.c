/* Invalid arguments give the standard's class, a message that names them, and the right handler. */
#include "check.h"

#define FAILS(call, class, mention) CHECK(is_error(call, class, mention))

static int is_error(int code, int expected, const char *mention)
{
    char message[MPI_MAX_ERROR_STRING];
    int class, length;
    MPI_Error_class(code, &class);
    MPI_Error_string(code, message, &length);
    if (class == expected && strstr(message, mention))
        return 1;
    fprintf(stderr, "class %d: %s\n", class, message);
    return 0;
}

static void invalid_arguments(MPI_Comm comm)
{
    int value = 0;
    MPI_Datatype pair, stale;
    MPI_Type_contiguous(2, MPI_INT, &pair);
    FAILS(MPI_Send(&value, -1, MPI_INT, 0, 0, comm), MPI_ERR_COUNT, "'count' is -1");
    FAILS(MPI_Send(&value, 1, MPI_INT, 0, -7, comm), MPI_ERR_TAG, "'tag' is -7");
    FAILS(MPI_Send(&value, 1, MPI_INT, size, 0, comm), MPI_ERR_RANK, "no rank");
    FAILS(MPI_Send(&value, 1, MPI_INT, size, 0, comm), MPI_ERR_RANK, "'dest'");
    FAILS(MPI_Send(NULL, 1, MPI_INT, 0, 0, comm), MPI_ERR_BUFFER, "'buf'");
    FAILS(MPI_Send(&value, 1, pair, 0, 0, comm), MPI_ERR_TYPE, "MPI_Type_commit");
    FAILS(MPI_Send(&value, 1, MPI_INT, 0, 0, MPI_COMM_NULL), MPI_ERR_COMM, "MPI_COMM_NULL");
    FAILS(MPI_Bcast(&value, 1, MPI_INT, size, comm), MPI_ERR_ROOT, "'root'");
    FAILS(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_FLOAT, MPI_BAND, comm), MPI_ERR_OP, "BAND");
    FAILS(MPI_Comm_rank(comm, NULL), MPI_ERR_ARG, "'rank'");
    stale = pair;
    MPI_Type_free(&pair);
    FAILS(MPI_Type_size(stale, &value), MPI_ERR_TYPE, "freed");
}

static MPI_Comm failed;

static void note_failure(MPI_Comm *comm, int *code, ...)
{
    failed = *comm;
}

static void a_request_fails_on_its_communicator(MPI_Comm comm)
{
    int sent[2] = {1, 2}, received;
    MPI_Errhandler handler;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Comm_create_errhandler(note_failure, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    MPI_Irecv(&received, 1, MPI_INT, left, 0, comm, &requests[0]);
    MPI_Isend(sent, 2, MPI_INT, right, 0, comm, &requests[1]);
    FAILS(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS, "");
    FAILS(statuses[0].MPI_ERROR, MPI_ERR_TRUNCATE, "");
    CHECK(statuses[1].MPI_ERROR == MPI_SUCCESS && failed == comm);
}

static void classes_of_the_program(void)
{
    int class, code;
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "out of cheese");
    CHECK(class > MPI_ERR_LASTCODE);
    FAILS(code, class, "out of cheese");
    FAILS(MPI_Remove_error_code(code), MPI_ERR_ARG, "still has a string");
    CHECK(MPI_Remove_error_string(code) == MPI_SUCCESS);
    FAILS(MPI_Remove_error_class(class), MPI_ERR_ARG, "still has codes");
    CHECK(MPI_Remove_error_code(code) == MPI_SUCCESS);
    MPI_Add_error_string(class, "dairy");
    FAILS(MPI_Remove_error_class(class), MPI_ERR_ARG, "still has a string");
    CHECK(MPI_Remove_error_string(class) == MPI_SUCCESS);
    CHECK(MPI_Remove_error_class(class) == MPI_SUCCESS);
}

int main(int argc, char **argv)
{
    start();
    if (argc > 1)
        MPI_Send(NULL, -3, MPI_INT, 0, 0, MPI_COMM_WORLD);

    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    invalid_arguments(comm);
    a_request_fails_on_its_communicator(comm);
    classes_of_the_program();
    MPI_Comm_free(&comm);
    return finish();
}
