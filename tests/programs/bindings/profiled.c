/* A program's own MPI_ function replaces the library's, and Trunkline's extensions answer. */
#include "check.h"

static int barriers;

int MPI_Barrier(MPI_Comm comm)
{
    barriers++;
    return PMPI_Barrier(comm);
}

int main(void)
{
    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    start();
    MPI_Barrier(MPI_COMM_WORLD);
    MPIX_Comm_get_transport(MPI_COMM_WORLD, right, text, &length);
    CHECK(strcmp(text, "sm") == 0 && length == 2);
    MPIX_Comm_explain_transport(MPI_COMM_WORLD, right, text, &length);
    CHECK(strstr(text, "sm") && strstr(text, "self"));
    finish();
    CHECK(barriers == 1);
}
