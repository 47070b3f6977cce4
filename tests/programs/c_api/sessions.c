/* MPI before MPI_Init and after MPI_Finalize. */
#include "cases.h"

static MPI_Comm open_session(MPI_Session *session)
{
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session);
    MPI_Group_from_session_pset(*session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "trunkline.test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    return comm;
}

/* Uses every way in which data moves, and frees the session. */
static void use_up(MPI_Session session, MPI_Comm comm)
{
    enum { LARGE = 1 << 18 };
    static int data[LARGE];
    int cell = -1;
    MPI_Win window;
    form_ring(comm);
    for (int i = 0; i < 50; i++)
        CHECK(sum_of_ones(comm) == ranks);
    data[LARGE - 1] = rank;
    MPI_Sendrecv_replace(data, LARGE, MPI_INT, next, 0, previous, 0, comm, MPI_STATUS_IGNORE);
    MPI_Win_create(&cell, sizeof cell, 1, MPI_INFO_NULL, comm, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&rank, 1, MPI_INT, next, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK(data[LARGE - 1] == previous && cell == previous);
    MPI_Win_free(&window);
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
}

static void whole_session(void)
{
    MPI_Session session;
    MPI_Comm comm = open_session(&session);
    use_up(session, comm);
}

/* It leaves a communicator, a window and a receive behind, as careless programs do. */
static void whole_world(void)
{
    MPI_Comm comm;
    MPI_Request request;
    MPI_Win window;
    MPI_Init(NULL, NULL);
    MPI_Comm_dup(WORLD, &comm);
    MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &window);
    MPI_Irecv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, comm, &request);
    sum_of_ones(comm);
    MPI_Finalize();
}

static void after_the_world(void)
{
    int finalized;
    whole_world();
    whole_session();
    whole_session();
    MPI_Finalized(&finalized);
    CHECK(finalized);
}

static void around_the_world(void)
{
    whole_session();
    whole_world();
    whole_session();
}

static void across_finalize(void)
{
    MPI_Session session;
    MPI_Comm comm = open_session(&session);
    whole_world();
    use_up(session, comm);
    whole_session();
}

static void only_one_returns(void)
{
    begin(MPI_THREAD_MULTIPLE);
    MPI_Finalize();
    if (rank == 0)
        whole_session();
}

static void describe(char *text)
{
    char *words[] = {"solver", "-v", "mesh", NULL}, key[MPI_MAX_INFO_KEY + 1];
    int keys, found;
    MPI_Info info;
    MPI_Info_create_env(3, words, &info);
    MPI_Info_get_nkeys(info, &keys);
    for (int i = 0; i < keys; i++) {
        int room = MPI_MAX_INFO_VAL;
        MPI_Info_get_nthkey(info, i, key);
        text += sprintf(text, " %s=", key);
        MPI_Info_get_string(info, key, &room, text, &found);
        text += room - 1;
    }
    MPI_Info_free(&info);
}

static void environment(void)
{
    static char before[1 << 14], during[1 << 14], after[1 << 14];
    describe(before);
    begin(MPI_THREAD_MULTIPLE);
    describe(during);
    MPI_Finalize();
    describe(after);
    CHECK(strstr(before, "command=solver argv=-v mesh maxprocs=3 "));
    CHECK(strcmp(before, during) == 0 && strcmp(before, after) == 0);
}

int main(int argc, char **argv)
{
    CASE(after_the_world)
    CASE(around_the_world)
    CASE(across_finalize)
    CASE(only_one_returns)
    CASE(environment)
    return 0;
}
