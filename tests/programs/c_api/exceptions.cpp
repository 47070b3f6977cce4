// Error handlers that throw. The caller of the MPI function catches, and goes on using MPI.
#include "cases.h"

template <typename Handle> static void throw_class(Handle *, int *code, ...)
{
    throw class_of(*code);
}

template <typename Call> static int thrown_by(Call call)
{
    try {
        call();
    } catch (int error_class) {
        return error_class;
    }
    return MPI_SUCCESS;
}

#define THROWS(call, expected) CHECK(thrown_by([&] { call; }) == expected)

static void communicators()
{
    int two[2] = {}, room;
    MPI_Errhandler handler;
    MPI_Request requests[2];
    MPI_Comm_create_errhandler(throw_class<MPI_Comm>, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    THROWS(MPI_Send(two, 1, MPI_INT, ranks, 0, WORLD), MPI_ERR_RANK);
    THROWS(MPI_Bcast(two, 1, MPI_INT, ranks, WORLD), MPI_ERR_ROOT);
    THROWS(MPI_Type_size(MPI_DATATYPE_NULL, &room), MPI_ERR_TYPE);
    THROWS(MPI_Comm_call_errhandler(WORLD, MPI_ERR_OTHER), MPI_ERR_OTHER);
    MPI_Irecv(&room, 1, MPI_INT, previous, 0, WORLD, &requests[0]);
    MPI_Isend(two, 2, MPI_INT, next, 0, WORLD, &requests[1]);
    CHECK(thrown_by([&] { MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); }) != MPI_SUCCESS);
    CHECK(sum_of_ones(WORLD) == ranks);
}

static void other_objects()
{
    MPI_Errhandler handler;
    MPI_Win window;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Win_create_errhandler(throw_class<MPI_Win>, &handler);
    MPI_Win_set_errhandler(window, handler);
    THROWS(MPI_Win_unlock(next, window), MPI_ERR_RMA_SYNC);
    MPI_Win_free(&window);

    MPI_File file;
    MPI_File_create_errhandler(throw_class<MPI_File>, &handler);
    MPI_File_set_errhandler(MPI_FILE_NULL, handler);
    THROWS(MPI_File_open(WORLD, "/no/such/file", MPI_MODE_RDONLY, MPI_INFO_NULL, &file),
           MPI_ERR_NO_SUCH_FILE);

    MPI_Session session;
    MPI_Group group;
    MPI_Session_create_errhandler(throw_class<MPI_Session>, &handler);
    MPI_Session_init(MPI_INFO_NULL, handler, &session);
    THROWS(MPI_Group_from_session_pset(session, "nobody", &group), MPI_ERR_ARG);
    MPI_Session_finalize(&session);
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_MULTIPLE);
    CASE(communicators)
    CASE(other_objects)
    return MPI_Finalize();
}
