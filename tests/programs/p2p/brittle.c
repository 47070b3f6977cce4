/* What a program sees of the faults of the mtl in plugins/brittle.c. */
#include "check.h"

enum { WORKS, FAILS, BREAKS };

static int says(int code, const char *phrase)
{
    return code != MPI_SUCCESS && strstr(message_of(code), phrase);
}

static int send_with(int tag) { return MPI_Send(NULL, 0, MPI_BYTE, 0, tag, WORLD); }

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Request pending;
    int found;
    MPI_Irecv(NULL, 0, MPI_BYTE, 0, 0, WORLD, &pending);

    CHECK(says(send_with(FAILS), "the fabric failed a message"));
    CHECK(send_with(WORKS) == MPI_SUCCESS);
    CHECK(MPI_Iprobe(0, 0, WORLD, &found, MPI_STATUS_IGNORE) == MPI_SUCCESS && !found);
    CHECK(MPI_Test(&pending, &found, MPI_STATUS_IGNORE) == MPI_SUCCESS && !found);

    const char *cause = "the card is gone";
    CHECK(says(send_with(BREAKS), cause));
    CHECK(says(MPI_Wait(&pending, MPI_STATUS_IGNORE), cause));
    CHECK(says(send_with(WORKS), cause));
    CHECK(says(MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE), cause));
    CHECK(says(MPI_Probe(0, 0, WORLD, MPI_STATUS_IGNORE), cause));
    return end();
}
