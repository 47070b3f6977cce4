/* Datatypes, groups, attributes, info objects and names. */
#include "check.h"

static void datatypes(void)
{
    int matrix[6] = {0, 1, 2, 3, 4, 5}, packed[2], position = 0, integers[3], counts[3], combiner;
    MPI_Datatype column, old;
    MPI_Type_vector(2, 1, 3, MPI_INT, &column);
    MPI_Type_commit(&column);
    MPI_Pack(matrix + 1, 1, column, packed, sizeof packed, &position, WORLD);
    CHECK(position == sizeof packed && packed[0] == 1 && packed[1] == 4);

    MPI_Type_get_envelope(column, &counts[0], &counts[1], &counts[2], &combiner);
    CHECK(combiner == MPI_COMBINER_VECTOR && counts[0] == 3 && counts[1] == 0 && counts[2] == 1);
    MPI_Type_get_contents(column, 3, 0, 1, integers, NULL, &old);
    CHECK(integers[0] == 2 && integers[1] == 1 && integers[2] == 3 && old == MPI_INT);
#ifndef OPEN_MPI
    CHECK(MPI_Type_fromint(MPI_Type_toint(column)) == column);
#endif
    MPI_Type_free(&column);
    CHECK(column == MPI_DATATYPE_NULL);

#ifndef OPEN_MPI
    MPI_Count bytes;
    MPI_Type_contiguous_c((MPI_Count)1 << 33, MPI_SHORT, &column);
    MPI_Type_size_c(column, &bytes);
    MPI_Type_size(column, &position);
    CHECK(bytes == (MPI_Count)1 << 34 && position == MPI_UNDEFINED);
    MPI_Type_free(&column);
#endif

    unsigned char external[4];
    MPI_Aint at = 0;
    MPI_Pack_external("external32", matrix + 5, 1, MPI_INT, external, 4, &at);
    CHECK(at == 4 && external[0] == 0 && external[3] == 5);
}

static void groups(void)
{
    MPI_Group world, none;
    int result, everybody[1][3] = {{0, ranks - 1, 1}}, asked[2] = {0, MPI_PROC_NULL}, found[2];
    MPI_Comm_group(WORLD, &world);
    MPI_Group_range_excl(world, 1, everybody, &none);
    MPI_Group_compare(none, MPI_GROUP_EMPTY, &result);
    CHECK(result == MPI_IDENT);
    MPI_Group_translate_ranks(world, 2, asked, none, found);
    CHECK(found[0] == MPI_UNDEFINED && found[1] == MPI_PROC_NULL);
    MPI_Group_free(&none);
    MPI_Group_free(&world);

    MPI_Comm nobody;
    MPI_Comm_split(WORLD, MPI_UNDEFINED, 0, &nobody);
    CHECK(nobody == MPI_COMM_NULL);
}

static MPI_Comm deleted_from;

static int note_deletion(MPI_Comm comm, int keyval, void *value, void *deletions)
{
    deleted_from = comm;
    ++*(int *)deletions;
    return MPI_SUCCESS;
}

static void attributes(void)
{
    int key, flag, deletions = 0, *value;
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &value, &flag);
    CHECK(flag && *value >= 32767);

    MPI_Comm copy;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, note_deletion, &key, &deletions);
    MPI_Comm_set_attr(WORLD, key, &rank);
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_get_attr(copy, key, &value, &flag);
    CHECK(flag && value == &rank);
    MPI_Comm freed = copy;
    MPI_Comm_free(&copy);
    CHECK(deletions == 1 && deleted_from == freed);
    MPI_Comm_delete_attr(WORLD, key);
    CHECK(deletions == 2 && deleted_from == WORLD);
    MPI_Comm_free_keyval(&key);
    CHECK(key == MPI_KEYVAL_INVALID);
}

static void text(void)
{
    char value[MPI_MAX_LIBRARY_VERSION_STRING];
    int length = 3, flag;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "colour", "green");
    MPI_Info_get_string(info, "colour", &length, value, &flag);
    CHECK(flag && length == 6 && strcmp(value, "gr") == 0);
    MPI_Info_free(&info);

    MPI_Type_get_name(MPI_UINT16_T, value, &length);
    CHECK(strcmp(value, "MPI_UINT16_T") == 0 && length == 12);
    MPI_Comm_get_name(WORLD, value, &length);
    CHECK(strcmp(value, "MPI_COMM_WORLD") == 0);
    MPI_Get_library_version(value, &length);
    CHECK(strstr(value, "Trunkline"));
}

static void sessions(void)
{
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    int members;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_size(comm, &members);
    CHECK(members == ranks);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
}

int main(void)
{
    begin(MPI_THREAD_MULTIPLE);
    datatypes();
    groups();
    attributes();
    text();
    sessions();
    return finish();
}
