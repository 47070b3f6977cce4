/* Rank 0 loops on a call that need not wait, and must serve rank 1 meanwhile. The loop ends only once
 * rank 1's synchronous send has been matched, which rank 1 tells through a file mapped by both. */
#include "check.h"
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

static int word, other, flag;
static MPI_Request idle, finished, nothing = MPI_REQUEST_NULL;

static void barrier(void) { MPI_Barrier(MPI_COMM_SELF); }

static void allreduce(void) { MPI_Allreduce(&word, &other, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF); }

static void ibcast(void)
{
    MPI_Request request;
    MPI_Ibcast(&word, 1, MPI_INT, 0, MPI_COMM_SELF, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void to_self(void)
{
    MPI_Send(&word, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
    MPI_Recv(&word, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
}

static void send_to_nobody(void) { MPI_Send(&word, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD); }

static void receive_from_nobody(void)
{
    MPI_Recv(&word, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE);
}

static void probe_nobody(void) { MPI_Iprobe(MPI_PROC_NULL, 0, WORLD, &flag, MPI_STATUS_IGNORE); }

static void probe_kept(void) { MPI_Probe(0, 1, MPI_COMM_SELF, MPI_STATUS_IGNORE); }

static void iprobe_kept(void) { MPI_Iprobe(0, 1, MPI_COMM_SELF, &flag, MPI_STATUS_IGNORE); }

static void test_null(void) { MPI_Test(&nothing, &flag, MPI_STATUS_IGNORE); }

static void test_inactive(void) { MPI_Test(&idle, &flag, MPI_STATUS_IGNORE); }

static void wait_for_none(void) { MPI_Waitall(0, NULL, MPI_STATUSES_IGNORE); }

static void test_all_null(void) { MPI_Testall(1, &nothing, &flag, MPI_STATUSES_IGNORE); }

static void wait_any_null(void) { MPI_Waitany(1, &nothing, &flag, MPI_STATUS_IGNORE); }

static void ask_finished(void) { MPI_Request_get_status(finished, &flag, MPI_STATUS_IGNORE); }

static void duplicate(void)
{
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_SELF, &copy);
    MPI_Comm_free(&copy);
}

#define NAMED(call) {#call, call}

static const struct {
    const char *name;
    void (*call)(void);
} loops[] = {
    NAMED(barrier),        NAMED(allreduce),           NAMED(ibcast),        NAMED(to_self),
    NAMED(send_to_nobody), NAMED(receive_from_nobody), NAMED(probe_nobody),  NAMED(probe_kept),
    NAMED(iprobe_kept),    NAMED(test_null),           NAMED(test_inactive), NAMED(wait_for_none),
    NAMED(test_all_null),  NAMED(wait_any_null),       NAMED(ask_finished),  NAMED(duplicate),
};

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SINGLE);
    CHECK(argc == 2 && ranks == 2);
    int file = open(argv[1], O_RDWR | O_CREAT, 0600);
    CHECK(file >= 0 && ftruncate(file, 2 * sizeof(atomic_int)) == 0);
    atomic_int *begun = mmap(NULL, 2 * sizeof *begun, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    atomic_int *served = begun + 1;
    MPI_Recv_init(&word, 1, MPI_INT, 0, 2, MPI_COMM_SELF, &idle);
    MPI_Isend(&rank, 1, MPI_INT, 0, 1, MPI_COMM_SELF, &finished);
    MPI_Barrier(WORLD);

    for (int number = 1; number <= LENGTH(loops); number++) {
        if (rank == 0) {
            MPI_Request request;
            MPI_Irecv(NULL, 0, MPI_BYTE, 1, 0, WORLD, &request);
            *begun = number;
            for (double start = MPI_Wtime(); *served != number; loops[number - 1].call())
                if (MPI_Wtime() > start + 20)
                    fail(loops[number - 1].name, __FILE__, __LINE__);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else {
            while (*begun != number)
                usleep(100);
            MPI_Ssend(NULL, 0, MPI_BYTE, 0, 0, WORLD);
            *served = number;
        }
    }
    MPI_Recv(&word, 1, MPI_INT, 0, 1, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    MPI_Wait(&finished, MPI_STATUS_IGNORE);
    MPI_Request_free(&idle);
    return end();
}
