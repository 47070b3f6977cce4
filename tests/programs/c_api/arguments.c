/* Arguments at the edge of the standard, which programs for other libraries pass. */
#include "cases.h"

static void null_datatype(void)
{
    MPI_Datatype none = MPI_DATATYPE_NULL;
    MPI_Win window;
    MPI_Sendrecv(NULL, 0, none, next, 0, NULL, 0, none, previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Bcast(NULL, 0, none, 0, WORLD);
    MPI_Allgather(NULL, 0, none, NULL, 0, none, WORLD);
    MPI_Allreduce(NULL, NULL, 0, none, MPI_SUM, WORLD);
    MPI_Win_create(NULL, 0, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(NULL, 0, none, next, 0, 0, none, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(class_of(MPI_Send(&rank, 1, none, next, 0, WORLD)) == MPI_ERR_TYPE);
}

#define REFUSED(call) CHECK(class_of(call) == MPI_ERR_BUFFER)

static void aliased_buffers(void)
{
    int all[6] = {0}, ones[3] = {1, 1, 1}, low[3] = {0, 1, 2}, high[3] = {3, 4, 5};
    MPI_Request request;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    REFUSED(MPI_Allreduce(all, all, 1, MPI_INT, MPI_SUM, WORLD));
    REFUSED(MPI_Iscan(all, all, 1, MPI_INT, MPI_SUM, WORLD, &request));
    REFUSED(MPI_Reduce(all, all, 1, MPI_INT, MPI_SUM, rank, WORLD));
    REFUSED(MPI_Reduce_local(all, all, 1, MPI_INT, MPI_SUM));
    REFUSED(MPI_Allgather(all + rank, 1, MPI_INT, all, 1, MPI_INT, WORLD));
    REFUSED(MPI_Scatterv(all, ones, high, MPI_INT, all + 3 + rank, 1, MPI_INT, rank, WORLD));
    REFUSED(MPI_Alltoall(all, 1, MPI_INT, all, 1, MPI_INT, WORLD));

    all[0] = all[1] = all[2] = rank;
    CHECK(MPI_Alltoallv(all, ones, low, MPI_INT, all, ones, high, MPI_INT, WORLD) == 0);
    CHECK(all[3 + previous] == previous);
    /* Only the root's receive buffer counts. */
    CHECK(MPI_Reduce(ones, rank ? ones : all, 1, MPI_INT, MPI_SUM, 0, WORLD) == 0);
    CHECK(rank || all[0] == ranks);
    CHECK(MPI_Allreduce(all, all, 0, MPI_INT, MPI_SUM, WORLD) == 0);
}

static void failed_constructors(void)
{
    int key;
    MPI_Comm comm = WORLD;
    MPI_Datatype type = MPI_INT;
    MPI_Group world, group = MPI_GROUP_EMPTY;
    MPI_Request request;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_group(WORLD, &world);
    memset(&request, 1, sizeof request);
    CHECK(MPI_Type_contiguous(-1, MPI_INT, &type) && type == MPI_DATATYPE_NULL);
    CHECK(MPI_Group_incl(world, 1, &ranks, &group) && group == MPI_GROUP_NULL);
    CHECK(MPI_Isend(&rank, 1, MPI_INT, ranks, 0, WORLD, &request) && request == MPI_REQUEST_NULL);
    MPI_Comm_create_keyval(refuse_copy, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(WORLD, key, NULL);
    CHECK(MPI_Comm_dup(WORLD, &comm) && comm == MPI_COMM_NULL);
}

static void error_field(void)
{
    enum { MARK = 12345 };
    int done;
    MPI_Message message;
    MPI_Request request;
    MPI_Status status = {.MPI_ERROR = MARK};
    MPI_Iprobe(MPI_PROC_NULL, 0, WORLD, &done, &status);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, &status);
    MPI_Mrecv(NULL, 0, MPI_INT, &message, &status);
    MPI_Isend(NULL, 0, MPI_INT, next, 0, WORLD, &request);
    MPI_Recv(NULL, 0, MPI_INT, previous, 0, WORLD, &status);
    MPI_Wait(&request, &status);
    MPI_Ibarrier(WORLD, &request);
    MPI_Waitany(1, &request, &done, &status);
    MPI_Irecv(NULL, 0, MPI_INT, previous, 1, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    CHECK(status.MPI_ERROR == MARK);
    MPI_Test(&request, &done, &status);
    CHECK(status.MPI_ERROR == MPI_SUCCESS);
}

static MPI_Comm blamed;

static void note_comm(MPI_Comm *comm, int *code, ...)
{
    blamed = *comm;
}

static void errors_without_an_object(void)
{
    int bytes;
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(note_comm, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    CHECK(class_of(MPI_Type_size(MPI_DATATYPE_NULL, &bytes)) == MPI_ERR_TYPE && blamed == WORLD);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    CHECK(class_of(MPI_Barrier(MPI_COMM_NULL)) == MPI_ERR_COMM && blamed == MPI_COMM_SELF);
}

static void forgive(MPI_Comm *comm, int *code, ...)
{
    *code = MPI_SUCCESS;
}

static void changed_code(void)
{
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(forgive, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    CHECK(MPI_Send(NULL, -1, MPI_INT, 0, 0, WORLD) == MPI_SUCCESS);
}

static void latin_1(void)
{
    const char *word = "d\xe9j\xe0 \xc3\xa9";
    char text[MPI_MAX_OBJECT_NAME];
    int found, length = sizeof text;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, word, word);
    MPI_Info_get_string(info, word, &length, text, &found);
    CHECK(found && length == 8 && strcmp(text, word) == 0);
    MPI_Comm_set_name(WORLD, word);
    MPI_Comm_get_name(WORLD, text, &length);
    CHECK(length == 7 && strcmp(text, word) == 0);
}

static void late_tool(void)
{
    int number, scope;
    char value[4096] = "";
    MPI_T_cvar_handle handle;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &number);
    MPI_T_cvar_get_info(0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, &scope);
    MPI_T_cvar_handle_alloc(0, NULL, &handle, &number);
    CHECK(scope == MPI_T_SCOPE_READONLY);
    CHECK(MPI_T_cvar_write(handle, value) == MPI_T_ERR_CVAR_SET_NEVER);
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_MULTIPLE);
    CHECK(ranks <= 3);
    CASE(null_datatype)
    CASE(aliased_buffers)
    CASE(failed_constructors)
    CASE(error_field)
    CASE(errors_without_an_object)
    CASE(changed_code)
    CASE(latin_1)
    CASE(late_tool)
    return MPI_Finalize();
}
