/* Publishes a port under its own name, and withdraws it. */
#include <mpi.h>

int main(int argc, char **argv)
{
    char port[MPI_MAX_PORT_NAME];
    MPI_Init(&argc, &argv);
    MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Publish_name(port, MPI_INFO_NULL, port);
    MPI_Unpublish_name(port, MPI_INFO_NULL, port);
    return MPI_Finalize();
}
