/* Invalid arguments give the standard's class, a message that names them, and the right handler. */
#include "check.h"

#define FAILS(call, class, mention) CHECK(is_error(call, class, mention))

static int is_error(int code, int expected, const char *mention)
{
    if (class_of(code) == expected && strstr(message_of(code), mention))
        return 1;
    fprintf(stderr, "class %d: %s\n", class_of(code), message_of(code));
    return 0;
}

static void invalid_arguments(MPI_Comm comm)
{
    int value = 0;
    MPI_Datatype pair, stale;
    MPI_Type_contiguous(2, MPI_INT, &pair);
    FAILS(MPI_Send(&value, -1, MPI_INT, 0, 0, comm), MPI_ERR_COUNT, "'count' is -1");
    FAILS(MPI_Send(&value, 1, MPI_INT, 0, -7, comm), MPI_ERR_TAG, "'tag' is -7");
    FAILS(MPI_Send(&value, 1, MPI_INT, ranks, 0, comm), MPI_ERR_RANK, "no rank");
    FAILS(MPI_Send(&value, 1, MPI_INT, ranks, 0, comm), MPI_ERR_RANK, "'dest'");
    FAILS(MPI_Send(NULL, 1, MPI_INT, 0, 0, comm), MPI_ERR_BUFFER, "'buf'");
    FAILS(MPI_Send(&value, 1, pair, 0, 0, comm), MPI_ERR_TYPE, "MPI_Type_commit");
    FAILS(MPI_Send(&value, 1, MPI_INT, 0, 0, MPI_COMM_NULL), MPI_ERR_COMM, "MPI_COMM_NULL");
    FAILS(MPI_Bcast(&value, 1, MPI_INT, ranks, comm), MPI_ERR_ROOT, "'root'");
    FAILS(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_FLOAT, MPI_BAND, comm), MPI_ERR_OP, "BAND");
    FAILS(MPI_Comm_rank(comm, NULL), MPI_ERR_ARG, "'rank'");
    stale = pair;
    MPI_Type_free(&pair);
    FAILS(MPI_Type_size(stale, &value), MPI_ERR_TYPE, "freed");
}

/* MPI_ERR_ARG alone does not tell which argument is meant. */
static void plain_arguments_are_named(MPI_Comm comm)
{
    int periodic = 0, too_many = ranks + 1, source, dest, backwards[][3] = {{0, 1, -1}};
    char key[MPI_MAX_INFO_KEY + 1];
    MPI_Comm line;
    MPI_Group group, part;
    FAILS(MPI_Cart_create(comm, 1, &too_many, &periodic, 0, &line), MPI_ERR_ARG, "'dims'");
    MPI_Cart_create(comm, 1, &ranks, &periodic, 0, &line);
    FAILS(MPI_Cart_shift(line, 1, 1, &source, &dest), MPI_ERR_ARG, "'direction'");
    FAILS(MPI_Cart_rank(line, &ranks, &dest), MPI_ERR_ARG, "'coords'");
    MPI_Comm_free(&line);
    MPI_Comm_group(comm, &group);
    FAILS(MPI_Group_range_incl(group, 1, backwards, &part), MPI_ERR_ARG, "'ranges'");
    MPI_Group_free(&group);
    FAILS(MPI_Info_get_nthkey(MPI_INFO_ENV, 1000, key), MPI_ERR_ARG, "'n'");
}

/* Sizes whose product wraps round to zero must not pass for an empty message. */
static void oversized_data_is_refused(MPI_Comm comm)
{
    int value = 0;
    MPI_Datatype giga, huge;
    MPI_Request request;
    MPI_Type_contiguous(1 << 30, MPI_BYTE, &giga);
    MPI_Type_contiguous(1 << 10, giga, &huge);
    MPI_Type_commit(&huge);
    FAILS(MPI_Send(&value, 1 << 24, huge, rank, 0, comm), MPI_ERR_COUNT, "address space");
    FAILS(MPI_Psend_init(&value, 2, 1 << 23, huge, rank, 0, comm, MPI_INFO_NULL, &request),
          MPI_ERR_COUNT, "address space");
#ifndef OPEN_MPI
    FAILS(MPI_Allreduce_c(MPI_IN_PLACE, &value, 1LL << 62, MPI_INT, MPI_SUM, comm), MPI_ERR_COUNT,
          "address space");
#endif
    MPI_Type_free(&huge);
    MPI_Type_free(&giga);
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
    MPI_Irecv(&received, 1, MPI_INT, previous, 0, comm, &requests[0]);
    MPI_Isend(sent, 2, MPI_INT, next, 0, comm, &requests[1]);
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
#ifndef OPEN_MPI
    FAILS(MPI_Remove_error_code(code), MPI_ERR_ARG, "still has a string");
    CHECK(MPI_Remove_error_string(code) == MPI_SUCCESS);
    FAILS(MPI_Remove_error_class(class), MPI_ERR_ARG, "still has codes");
    CHECK(MPI_Remove_error_code(code) == MPI_SUCCESS);
    MPI_Add_error_string(class, "dairy");
    FAILS(MPI_Remove_error_class(class), MPI_ERR_ARG, "still has a string");
    CHECK(MPI_Remove_error_string(class) == MPI_SUCCESS);
    CHECK(MPI_Remove_error_class(class) == MPI_SUCCESS);
#endif
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_MULTIPLE);
    if (argc > 1)
        MPI_Send(NULL, -3, MPI_INT, 0, 0, WORLD);

    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    invalid_arguments(comm);
    plain_arguments_are_named(comm);
    oversized_data_is_refused(comm);
    a_request_fails_on_its_communicator(comm);
    classes_of_the_program();
    MPI_Comm_free(&comm);
    return finish();
}
