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
    begin(MPI_THREAD_MULTIPLE);
    MPI_Barrier(WORLD);
    MPIX_Comm_get_transport(WORLD, next, text, &length);
    CHECK(strcmp(text, "sm") == 0 && length == 2);
    MPIX_Comm_explain_transport(WORLD, next, text, &length);
    CHECK(strstr(text, "sm") && strstr(text, "self"));
    finish();
    CHECK(barriers == 1);
}
