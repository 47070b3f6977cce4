/* MCA parameters as control variables, and what the library says about Fortran. */
#include "check.h"

static MPI_T_cvar_handle open_variable(const char *name, MPI_Datatype expected)
{
    int index, count;
    MPI_Datatype datatype;
    MPI_T_cvar_handle handle;
    CHECK(MPI_T_cvar_get_index(name, &index) == MPI_SUCCESS);
    MPI_T_cvar_get_info(index, NULL, NULL, NULL, &datatype, NULL, NULL, NULL, NULL, NULL);
    CHECK(datatype == expected);
    CHECK(MPI_T_cvar_handle_alloc(index, NULL, &handle, &count) == MPI_SUCCESS);
    CHECK(count == (expected == MPI_CHAR ? 4096 : 1));
    return handle;
}

static void every_variable_is_in_one_category(void)
{
    int variables, categories, seen = 0, indices[1000];
    MPI_T_cvar_get_num(&variables);
    MPI_T_category_get_num(&categories);
    for (int category = 0; category < categories; category++) {
        char framework[64], name[256];
        int length = sizeof framework, members, found;
        MPI_T_category_get_info(category, framework, &length, NULL, NULL, &members, NULL, NULL);
        CHECK(length == (int)strlen(framework) + 1);
        CHECK(MPI_T_category_get_cvars(category, 1000, indices) == MPI_SUCCESS);
        for (int i = 0; i < members; i++, seen++) {
            length = sizeof name;
            MPI_T_cvar_get_info(indices[i], name, &length, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
            CHECK(strncmp(name, framework, strlen(framework)) == 0);
            CHECK(MPI_T_cvar_get_index(name, &found) == MPI_SUCCESS && found == indices[i]);
        }
    }
    CHECK(variables > 20 && seen == variables);
}

static void mistakes_are_returned(void)
{
    int number;
    MPI_T_cvar_handle handle;
    MPI_T_pvar_session session;
    CHECK(MPI_T_cvar_get_index("pigeon", &number) == MPI_T_ERR_INVALID_NAME);
    CHECK(MPI_T_cvar_handle_alloc(-1, NULL, &handle, &number) == MPI_T_ERR_INVALID_INDEX);
    CHECK(MPI_T_cvar_read(MPI_T_CVAR_HANDLE_NULL, &number) == MPI_T_ERR_INVALID_HANDLE);
    CHECK(MPI_T_cvar_get_num(NULL) == MPI_T_ERR_INVALID);
#ifndef OPEN_MPI
    CHECK(MPI_T_event_get_index("pigeon", &number) == MPI_T_ERR_INVALID_NAME);
#endif
    CHECK(MPI_T_pvar_session_create(&session) == MPI_SUCCESS);
    CHECK(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES) == MPI_SUCCESS);
    CHECK(MPI_T_pvar_session_free(&session) == MPI_SUCCESS);
    CHECK(MPI_T_pvar_session_free(&session) == MPI_T_ERR_INVALID_SESSION);
}

static void fortran_is_described(void)
{
#ifndef OPEN_MPI
    int yes = -1, no = -1, is_set, length = 8;
    char value[8];
    MPI_Info info;
    MPI_Abi_get_fortran_booleans(sizeof yes, &yes, &no, &is_set);
    CHECK(is_set && yes == 1 && no == 0);
    MPI_Abi_get_fortran_info(&info);
    int major, minor;
    MPI_Abi_get_version(&major, &minor);
    CHECK((info == MPI_INFO_NULL) == (major < 0));
    if (info == MPI_INFO_NULL)
        return;
    MPI_Info_get_string(info, "mpi_integer_size", &length, value, &is_set);
    CHECK(is_set && strcmp(value, "4") == 0);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK(MPI_Abi_set_fortran_info(info) == MPI_ERR_ABI);
    MPI_Info_free(&info);
#endif
}

int main(void)
{
    int number;
    char text[4096];
    unsigned long long microseconds = 1234;
    CHECK(MPI_T_cvar_get_num(&number) == MPI_T_ERR_NOT_INITIALIZED);
    CHECK(MPI_T_init_thread(MPI_THREAD_SINGLE, &number) == MPI_SUCCESS);
    MPI_T_cvar_handle spin = open_variable("mpi_spin_time", MPI_UNSIGNED_LONG_LONG);
    MPI_T_cvar_handle transports = open_variable("btl", MPI_CHAR);
    CHECK(MPI_T_cvar_write(spin, &microseconds) == MPI_SUCCESS);
    CHECK(MPI_T_cvar_write(transports, "self,sm,tcp") == MPI_SUCCESS);

    begin(MPI_THREAD_MULTIPLE);
    MPI_Barrier(WORLD);
    microseconds = 0;
    CHECK(MPI_T_cvar_read(spin, &microseconds) == MPI_SUCCESS && microseconds == 1234);
    CHECK(MPI_T_cvar_read(transports, text) == MPI_SUCCESS && strcmp(text, "self,sm,tcp") == 0);
    CHECK(MPI_T_cvar_write(spin, &microseconds) == MPI_T_ERR_CVAR_SET_NOT_NOW);
    CHECK(MPI_T_cvar_handle_free(&spin) == MPI_SUCCESS && spin == MPI_T_CVAR_HANDLE_NULL);
    every_variable_is_in_one_category();
    mistakes_are_returned();
    fortran_is_described();
    CHECK(MPI_T_finalize() == MPI_SUCCESS);
    CHECK(MPI_T_finalize() == MPI_T_ERR_NOT_INITIALIZED);
    return finish();
}
