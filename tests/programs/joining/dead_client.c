/* dead_client [PORT]: the client dies once it has joined. Every collective call of the server's three
 * ranks that needs it must end, in an error at least where the result would hold its data. */
#include "joined.h"

#include <signal.h>

static void expect_death(int code) { CHECK(class_of(code) == MPI_ERR_PROC_ABORTED); }

static void call_collectives(MPI_Comm comm, int client)
{
    int one = 1, many[8] = {0}, room[8];
    MPI_Request request;
    MPI_Comm made;
    expect_death(MPI_Allreduce(&one, room, 1, MPI_INT, MPI_SUM, comm));
    expect_death(MPI_Barrier(comm));
    expect_death(MPI_Bcast(&one, 1, MPI_INT, client, comm));
    expect_death(MPI_Allgather(&one, 1, MPI_INT, room, 1, MPI_INT, comm));
    expect_death(MPI_Alltoall(many, 1, MPI_INT, room, 1, MPI_INT, comm));
    expect_death(MPI_Reduce_scatter_block(many, room, 1, MPI_INT, MPI_SUM, comm));
    MPI_Iallreduce(&one, room, 1, MPI_INT, MPI_SUM, comm, &request);
    expect_death(MPI_Wait(&request, MPI_STATUS_IGNORE));
    expect_death(MPI_Comm_dup(comm, &made));
    expect_death(MPI_Comm_split(comm, 0, 0, &made));
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    char port[MPI_MAX_PORT_NAME];
    int is_client = argc > 1, sum;
    if (!is_client)
        announce(port);
    MPI_Comm inter = is_client ? connect_to(argv[1], WORLD) : accept_at(port, WORLD);
    MPI_Comm merged = merge(inter, is_client), made;
    /* No server may still be merging when the client dies. */
    for (int server = 0; is_client && server < 3; server++)
        MPI_Recv(NULL, 0, MPI_BYTE, server, 0, inter, MPI_STATUS_IGNORE);
    if (is_client)
        raise(SIGKILL);
    MPI_Send(NULL, 0, MPI_BYTE, 0, 0, inter);

    call_collectives(inter, 0);
    call_collectives(merged, ranks);
    expect_death(MPI_Intercomm_merge(inter, 0, &made));
    expect_death(MPI_Dist_graph_create(merged, 1, &rank, (int[]){1}, &next, MPI_UNWEIGHTED,
                                       MPI_INFO_NULL, 0, &made));
    CHECK(MPI_Comm_disconnect(&merged) == MPI_SUCCESS && MPI_Comm_disconnect(&inter) == MPI_SUCCESS);
    CHECK(MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD) == MPI_SUCCESS && sum == 3);
    return end();
}
