/* Calls whose figures the tests know. A comment marks each line that they look for. */
#include "../check.h"
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

static double values[1000];

static void halo(MPI_Comm comm)
{
    MPI_Request requests[2];
    MPI_Irecv(values + 100, 100, MPI_DOUBLE, previous, 0, comm, &requests[0]);
    MPI_Isend(values, 100, MPI_DOUBLE, next, 0, comm, &requests[1]); /* send */
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);                       /* wait */
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
}

static void solve(const char *name)
{
    MPI_Comm named, unnamed;
    MPI_File file;
    MPI_Comm_dup(WORLD, &named);
    MPI_Comm_set_name(named, name);
    MPI_Comm_split(WORLD, rank, 0, &unnamed); /* split */
    for (int step = 0; step < 1000; step++) {
        halo(named);
        MPI_Allreduce(MPI_IN_PLACE, values, 3, MPI_DOUBLE, MPI_SUM, WORLD); /* residual */
    }
    MPI_Allreduce(MPI_IN_PLACE, values, 5, MPI_INT, MPI_MAX, unnamed); /* alone */
    if (rank == 0) {
        usleep(400000);
        MPI_Send(values, 7, MPI_INT, 1, 0, WORLD);
    } else if (rank == 1) {
        MPI_Recv(values, 1000, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE); /* late */
    }
    MPI_File_open(WORLD, "out", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, rank * 8000, values, 1000, MPI_DOUBLE, MPI_STATUS_IGNORE); /* write */
    MPI_File_close(&file);
}

static void phases(void)
{
    for (int step = 0; step < 10; step++)
        halo(WORLD);
    MPI_Barrier(WORLD);
    if (rank == 77)
        sleep(2);
    MPI_Barrier(WORLD);
}

/* The sender is there first, so all of the receiver's time goes into the transfer. */
static void bulk(void)
{
    enum { SIZE = 64 << 20 };
    char *data = calloc(SIZE, 1);
    if (rank == 0) {
        MPI_Send(data, SIZE, MPI_BYTE, 1, 0, WORLD);
    } else {
        MPI_Probe(0, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(data, SIZE, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE); /* bulk */
    }
}

/* Rank 1 is in a receive when rank 0 ends the job, or outstays the time limit. */
static void fail_by(const char *how)
{
    MPI_Barrier(WORLD);
    if (rank == 1)
        MPI_Recv(values, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE); /* forever */
    sleep(strcmp(how, "hang") == 0 ? 100 : 1);
    if (strcmp(how, "abort") == 0)
        MPI_Abort(WORLD, 7);
    raise(SIGKILL);
}

static void *use_new_communicator(void *step)
{
    char name[32];
    MPI_Comm comm;
    sprintf(name, "step %ld", (long)step);
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    MPI_Comm_set_name(comm, name);
    for (int i = 0; i < 10; i++)
        MPI_Barrier(comm);
    MPI_Comm_free(&comm);
    return NULL;
}

/* Each step has a thread and a name of its own. */
static void long_life(void)
{
    struct rusage early, late;
    for (long step = 0; step < 2000; step++) {
        pthread_t thread;
        if (step == 400)
            getrusage(RUSAGE_SELF, &early);
        CHECK(pthread_create(&thread, NULL, use_new_communicator, (void *)step) == 0);
        pthread_join(thread, NULL);
    }
    getrusage(RUSAGE_SELF, &late);
    CHECK(late.ru_maxrss - early.ru_maxrss < 512);
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SERIALIZED);
    if (strcmp(argv[1], "solve") == 0)
        solve(argv[2]);
    else if (strcmp(argv[1], "phases") == 0)
        phases();
    else if (strcmp(argv[1], "bulk") == 0)
        bulk();
    else if (strcmp(argv[1], "long") == 0)
        long_life();
    else
        fail_by(argv[1]);
    return end();
}
