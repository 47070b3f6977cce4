/* Objects that the program frees while something still uses them. */
#include "cases.h"

static int deletions;

static int count_on_comm(MPI_Comm comm, int key, void *value, void *state)
{
    deletions++;
    return MPI_Comm_free_keyval(&key);
}

static int count_on_type(MPI_Datatype type, int key, void *value, void *state)
{
    deletions++;
    return MPI_SUCCESS;
}

static int count_on_window(MPI_Win window, int key, void *value, void *state)
{
    deletions++;
    return MPI_SUCCESS;
}

static void keys(void)
{
    int made[3], key[3], fresh, found, *value;
    MPI_Comm comm, copy;
    MPI_Datatype type;
    MPI_Win window;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_dup(MPI_INT, &type);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, count_on_comm, &made[0], NULL);
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, count_on_type, &made[1], NULL);
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, count_on_window, &made[2], NULL);
    memcpy(key, made, sizeof key);
    MPI_Comm_set_attr(comm, key[0], &rank);
    MPI_Type_set_attr(type, key[1], &ranks);
    MPI_Win_set_attr(window, key[2], &previous);
    MPI_Comm_free_keyval(&made[0]);
    MPI_Type_free_keyval(&made[1]);
    MPI_Win_free_keyval(&made[2]);

    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &fresh, NULL);
    CHECK(fresh != key[0] && fresh != key[1] && fresh != key[2]);
    MPI_Comm_dup(comm, &copy);
    MPI_Comm_free(&comm);
    CHECK(MPI_Comm_get_attr(copy, key[0], &value, &found) == 0 && found && value == &rank);
    CHECK(MPI_Type_get_attr(type, key[1], &value, &found) == 0 && found && value == &ranks);
    CHECK(MPI_Win_get_attr(window, key[2], &value, &found) == 0 && found && value == &previous);
    MPI_Comm_delete_attr(copy, key[0]);
    MPI_Type_free(&type);
    MPI_Win_free(&window);
    CHECK(deletions == 4);
    CHECK(class_of(MPI_Comm_get_attr(copy, key[0], &value, &found)) == MPI_ERR_KEYVAL);
}

static int width_key;

/* Adds rows whose width is an attribute of their datatype. */
static void add_rows(void *in, void *inout, int *rows, MPI_Datatype *type)
{
    int bytes, found, *width;
    MPI_Type_size(*type, &bytes);
    MPI_Type_get_attr(*type, width_key, &width, &found);
    CHECK(found && bytes == *width * (int)sizeof(int));
    for (int i = 0; i < *rows * *width; i++)
        ((int *)inout)[i] += ((int *)in)[i];
}

static void reductions(void)
{
    int width = 3, once[3] = {1, 2, 3}, row[3] = {1, 2, 3}, sums[3];
    MPI_Comm comm;
    MPI_Datatype type, other;
    MPI_Op op;
    MPI_Request requests[2];
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, count_on_type, &width_key, NULL);
    MPI_Type_contiguous(width, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Type_set_attr(type, width_key, &width);
    MPI_Op_create(add_rows, 1, &op);
    MPI_Allreduce_init(row, sums, 1, type, op, comm, MPI_INFO_NULL, &requests[0]);
    /* Each rank starts only when the one before has freed everything. */
    MPI_Recv(NULL, 0, MPI_INT, rank ? previous : MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Iallreduce(MPI_IN_PLACE, once, 1, type, op, comm, &requests[1]);
    MPI_Type_free(&type);
    MPI_Op_free(&op);
    MPI_Comm_free(&comm);
    MPI_Type_contiguous(9, MPI_DOUBLE, &other);
    MPI_Send(NULL, 0, MPI_INT, next ? next : MPI_PROC_NULL, 0, WORLD);

    MPI_Start(&requests[0]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(once[2] == 3 * ranks && sums[2] == 3 * ranks && deletions == 0);
    MPI_Request_free(&requests[0]);
    CHECK(deletions == 1);
}

/* Takes the handles and contexts that the freed objects may have left. */
static void churn(void)
{
    for (int i = 0; i < 100; i++) {
        MPI_Comm comm;
        MPI_Datatype type;
        MPI_Comm_dup(MPI_COMM_SELF, &comm);
        MPI_Type_vector(7, 2, 5, MPI_CHAR, &type);
        MPI_Type_free(&type);
        MPI_Comm_free(&comm);
    }
}

static void messages(void)
{
    int sent[3] = {rank, -1, rank}, got[4][3] = {{0}};
    MPI_Comm comm;
    MPI_Datatype ends;
    MPI_Message message;
    MPI_Request requests[7];
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_vector(2, 1, 2, MPI_INT, &ends);
    MPI_Type_commit(&ends);
    MPI_Recv_init(got[0], 1, ends, previous, 0, comm, &requests[0]);
    MPI_Send_init(sent, 1, ends, next, 0, comm, &requests[1]);
    MPI_Precv_init(got[1], 1, 1, ends, previous, 1, comm, MPI_INFO_NULL, &requests[2]);
    MPI_Psend_init(sent, 1, 1, ends, next, 1, comm, MPI_INFO_NULL, &requests[3]);
    MPI_Irecv(got[2], 1, ends, previous, 2, comm, &requests[4]);
    MPI_Send_init(sent, 1, ends, next, 2, comm, &requests[5]);
    MPI_Issend(sent, 1, ends, next, 3, comm, &requests[6]);
    MPI_Mprobe(previous, 3, comm, &message, MPI_STATUS_IGNORE);
    MPI_Type_free(&ends);
    MPI_Comm_free(&comm);
    churn();

    MPI_Startall(4, requests);
    MPI_Start(&requests[5]);
    MPI_Pready(0, requests[3]);
    MPI_Mrecv(got[3], 2, MPI_INT, &message, MPI_STATUS_IGNORE);
    MPI_Waitall(7, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < 3; i++)
        CHECK(got[i][0] == previous && got[i][1] == 0 && got[i][2] == previous);
    CHECK(got[3][0] == previous && got[3][1] == previous);
}

static void constructors(void)
{
    int found, length = 8, members;
    char value[8];
    MPI_Comm parent, variable, child;
    MPI_Group group;
    MPI_Info info;
    MPI_Request request;
    MPI_Comm_group(WORLD, &group);
    MPI_Comm_create(WORLD, group, &parent);
    MPI_Group_free(&group);
    MPI_Comm_group(parent, &group);
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_assert_no_any_tag", "true");
    MPI_Comm_idup_with_info(parent, info, &variable, &request);
    child = variable;
    MPI_Comm_set_errhandler(child, MPI_ERRORS_RETURN);
    MPI_Info_free(&info);
    MPI_Comm_free(&parent);
    churn();
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    MPI_Group_size(group, &members);
    CHECK(members == ranks && sum_of_ones(child) == ranks);
    CHECK(MPI_Send(NULL, 0, MPI_INT, ranks, 0, child) == MPI_ERR_RANK);
    MPI_Comm_get_info(child, &info);
    MPI_Info_get_string(info, "mpi_assert_no_any_tag", &length, value, &found);
    CHECK(found && strcmp(value, "true") == 0);
}

static void failed_idup(void)
{
    int key;
    MPI_Comm copy;
    MPI_Request request;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_create_keyval(refuse_copy, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(WORLD, key, NULL);
    CHECK(MPI_Comm_idup(WORLD, &copy, &request) == MPI_SUCCESS);
    CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_ERR_OTHER);
    CHECK(MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN) == MPI_ERR_COMM);
}

static int handled;

static void note_class(MPI_Comm *comm, int *code, ...)
{
    handled = class_of(*code);
}

static void handlers(void)
{
    int two[2] = {0}, room;
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Request request;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_errhandler(note_class, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    MPI_Irecv(&room, 1, MPI_INT, previous, 0, comm, &request);
    MPI_Send(two, 2, MPI_INT, next, 0, comm);
    MPI_Comm_free(&comm);
    CHECK(class_of(MPI_Wait(&request, MPI_STATUS_IGNORE)) == MPI_ERR_TRUNCATE);
    CHECK(handled == MPI_ERR_TRUNCATE);
}

static int delete_newest_first(MPI_Comm comm, int key, void *value, void *expected)
{
    CHECK((long)value == --*(long *)expected);
    return MPI_SUCCESS;
}

/* More keys than the first segments of a table of handles hold. */
static void many_attributes(void)
{
    enum { KEYS = 20000 };
    static int keys[KEYS];
    long expected = KEYS;
    MPI_Comm comm, copy;
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    for (long i = 0; i < KEYS; i++) {
        MPI_Comm_create_keyval(MPI_COMM_DUP_FN, delete_newest_first, &keys[i], &expected);
        MPI_Comm_set_attr(comm, keys[i], (void *)i);
    }
    MPI_Comm_dup(comm, &copy);
    MPI_Comm_free(&comm);
    CHECK(expected == 0);
    for (long i = 0, value; i < KEYS; i++) {
        int found;
        MPI_Comm_get_attr(copy, keys[i], &value, &found);
        CHECK(found && value == i);
    }
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_MULTIPLE);
    CASE(keys)
    CASE(reductions)
    CASE(messages)
    CASE(constructors)
    CASE(failed_idup)
    CASE(handlers)
    CASE(many_attributes)
    return MPI_Finalize();
}
