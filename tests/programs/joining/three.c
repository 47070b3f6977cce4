/* A job spawns two others, which then meet although no port leads from one to the other. */
#include "joined.h"

static void meet_all(MPI_Comm group, MPI_Comm bridge, int other_leader, int high)
{
    MPI_Comm inter;
    int size;
    MPI_Intercomm_create(group, 0, bridge, other_leader, 0, &inter);
    MPI_Comm all = merge(inter, high);
    MPI_Comm_size(all, &size);
    CHECK(size == 2 + 3 + 1);
    exchange(all);
    MPI_Comm_disconnect(&all);
    MPI_Comm_disconnect(&inter);
}

static void be_parent(char *program)
{
    MPI_Comm first, second;
    int codes[3] = {-1, -1, -1}, counts[] = {1, 2};
    char *commands[] = {program, program};
    char *one[] = {"first", "0", NULL}, *two[] = {"first", "1", NULL}, **arguments[] = {one, two};
    MPI_Info infos[] = {MPI_INFO_NULL, MPI_INFO_NULL};

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int code = MPI_Comm_spawn("no-such-program", NULL, 1, MPI_INFO_NULL, 1, WORLD, &first, codes);
    CHECK(class_of(code) == MPI_ERR_SPAWN && (rank != 1 || codes[0] == MPI_ERR_SPAWN));
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);

    MPI_Comm_spawn_multiple(2, commands, arguments, counts, infos, 1, WORLD, &first, codes);
    CHECK(codes[0] == MPI_SUCCESS && codes[2] == MPI_SUCCESS);
    exchange(first);
    MPI_Comm family = merge(first, 0);
    MPI_Comm_spawn(program, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, WORLD, &second,
                   MPI_ERRCODES_IGNORE);
    meet_all(family, second, 0, 0);
    MPI_Comm_disconnect(&second);
    MPI_Comm_disconnect(&family);
    MPI_Comm_disconnect(&first);
}

static void be_first_child(MPI_Comm parent, int program)
{
    int *appnum, found;
    MPI_Comm_get_attr(WORLD, MPI_APPNUM, &appnum, &found);
    CHECK(found && *appnum == program && ranks == 3);
    exchange(parent);
    MPI_Comm family = merge(parent, 1);
    meet_all(family, MPI_COMM_NULL, 0, 0);
    MPI_Comm_disconnect(&family);
}

int main(int argc, char **argv)
{
    MPI_Comm parent, again;
    begin(MPI_THREAD_MULTIPLE);
    MPI_Comm_get_parent(&parent);
    if (parent == MPI_COMM_NULL) {
        be_parent(argv[0]);
        return end();
    }
    MPI_Comm_get_parent(&again);
    CHECK(again == parent);
    if (argc > 1)
        be_first_child(parent, atoi(argv[2]));
    else
        meet_all(WORLD, parent, 0, 1);
    MPI_Comm_disconnect(&parent);
    MPI_Comm_get_parent(&again);
    CHECK(again == MPI_COMM_NULL);
    return MPI_Finalize();
}
