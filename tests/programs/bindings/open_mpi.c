/* What is particular to Open MPI's ABI: handles that are addresses, and Fortran's numbers for them. */
#include "check.h"

static MPI_Comm seen_comm;
static MPI_Datatype seen_type;
static MPI_File seen_file = (MPI_File)&seen_file;

static void note_comm(MPI_Comm *comm, int *code, ...) { seen_comm = *comm; }

static void note_file(MPI_File *file, int *code, ...) { seen_file = *file; }

static int note_deletion(MPI_Datatype type, int key, void *value, void *state)
{
    seen_type = type;
    return MPI_SUCCESS;
}

static void note_operand(void *in, void *inout, int *count, MPI_Datatype *type) { seen_type = *type; }

static void fortran_has_open_mpis_numbers(void)
{
    CHECK(MPI_Comm_c2f(WORLD) == 0 && MPI_Comm_f2c(1) == MPI_COMM_SELF);
    CHECK(MPI_Comm_f2c(2) == MPI_COMM_NULL && MPI_Request_f2c(0) == MPI_REQUEST_NULL);
    CHECK(MPI_Type_f2c(7) == MPI_INTEGER && MPI_Type_c2f(MPI_DOUBLE_PRECISION) == 17);
    CHECK(MPI_Op_f2c(3) == MPI_SUM && MPI_File_f2c(0) == MPI_FILE_NULL);
    CHECK(MPI_Message_f2c(1) == MPI_MESSAGE_NO_PROC && MPI_Info_f2c(1) == MPI_INFO_ENV);

    MPI_Comm copy;
    MPI_Request request;
    MPI_Status status;
    MPI_Fint words[MPI_F_STATUS_SIZE];
    MPI_Comm_dup(WORLD, &copy);
    CHECK(MPI_Comm_f2c(MPI_Comm_c2f(copy)) == copy);
    MPI_Irecv(words, 3, MPI_INT, previous, 5, copy, &request);
    CHECK(MPI_Request_f2c(MPI_Request_c2f(request)) == request);
    MPI_Send(&rank, 1, MPI_INT, next, 5, copy);
    MPI_Wait(&request, &status);
    CHECK(request == MPI_REQUEST_NULL && status._ucount == sizeof rank && !status._cancelled);
    MPI_Status_c2f(&status, words);
    CHECK(words[0] == previous && words[1] == 5);
    MPI_Comm_free(&copy);
    CHECK(copy == MPI_COMM_NULL);
}

static void callbacks_get_addresses(void)
{
    MPI_Errhandler handler;
    MPI_File file;
    MPI_Op op;
    int key, word = 0;
    MPI_Comm_create_errhandler(note_comm, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Errhandler_free(&handler);
    CHECK(MPI_Send(&word, 1, MPI_INT, ranks, 0, WORLD) == MPI_ERR_RANK);
    CHECK(seen_comm == WORLD);

    MPI_File_create_errhandler(note_file, &handler);
    MPI_File_set_errhandler(MPI_FILE_NULL, handler);
    MPI_Errhandler_free(&handler);
    MPI_File_open(MPI_COMM_SELF, "/nonexistent/file", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    CHECK(seen_file == MPI_FILE_NULL && file == MPI_FILE_NULL);

    MPI_Type_create_keyval(MPI_TYPE_DUP_FN, note_deletion, &key, NULL);
    MPI_Type_set_attr(MPI_SHORT, key, NULL);
    MPI_Type_delete_attr(MPI_SHORT, key);
    MPI_Type_free_keyval(&key);
    CHECK(seen_type == MPI_SHORT && key == MPI_KEYVAL_INVALID);

    MPI_Op_create(note_operand, 1, &op);
    MPI_Reduce_local(&rank, &word, 1, MPI_INT, op);
    MPI_Op_free(&op);
    CHECK(seen_type == MPI_INT);
}

static void other_pointers_are_never_read(void)
{
    int all[ranks];
    all[rank] = rank;
    MPI_Datatype garbage = (MPI_Datatype)0x12345678;
    CHECK(MPI_Allgather(MPI_IN_PLACE, 0, garbage, all, 1, MPI_INT, WORLD) == MPI_SUCCESS);
    CHECK(all[previous] == previous);
    CHECK(MPI_Send(all, 1, garbage, 0, 0, WORLD) == MPI_ERR_TYPE);
    CHECK(MPI_Barrier(NULL) == MPI_ERR_COMM);
}

static void split_by_its_own_kinds(void)
{
    MPI_Comm host;
    int members;
    MPI_Comm_split_type(WORLD, OMPI_COMM_TYPE_HOST, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &members);
    CHECK(members == ranks);
    MPI_Comm_free(&host);
}

int main(void)
{
    begin(MPI_THREAD_MULTIPLE);
    fortran_has_open_mpis_numbers();
    callbacks_get_addresses();
    other_pointers_are_never_read();
    split_by_its_own_kinds();
    return finish();
}
