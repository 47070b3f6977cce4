/* What a job costs besides its messages. Usage: footprint [start | idle | neighbours | alltoall].
 * `start` only starts and ends; the others print "result NAME VALUE". */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { IDLE_SECONDS = 3, BLOCK_INTS = 256, HALO_EXCHANGES = 100 };

static int rank, ranks, left, right;

static void require(int condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "rank %d: %s\n", rank, what);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

/* Processor time, of all threads, that rank 0 uses while it waits for rank 1. */
static void idle(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    clock_t start = clock();
    if (rank == 1) {
        sleep(IDLE_SECONDS);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    } else if (rank == 0) {
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        printf("result idle %g\n", (double)(clock() - start) / CLOCKS_PER_SEC);
    }
}

static void neighbours(void)
{
    int out[BLOCK_INTS] = {rank}, in[BLOCK_INTS];
    for (int i = 0; i < 2 * HALO_EXCHANGES; i++) {
        int to = i % 2 ? left : right, from = i % 2 ? right : left;
        MPI_Sendrecv(out, BLOCK_INTS, MPI_INT, to, 0, in, BLOCK_INTS, MPI_INT, from, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        require(in[0] == from, "wrong data from a neighbour");
    }
}

static void all_to_all(void)
{
    int count = ranks * BLOCK_INTS;
    int *out = malloc(count * sizeof *out), *in = malloc(count * sizeof *in);
    require(out && in, "out of memory");
    for (int i = 0; i < count; i++)
        out[i] = rank * count + i;
    MPI_Alltoall(out, BLOCK_INTS, MPI_INT, in, BLOCK_INTS, MPI_INT, MPI_COMM_WORLD);
    for (int i = 0; i < count; i++)
        require(in[i] == i / BLOCK_INTS * count + rank * BLOCK_INTS + i % BLOCK_INTS,
                "wrong data from the all-to-all");
    free(out);
    free(in);
}

/* Proportional set size: a shared page is divided among the processes that map it. */
static double own_mebibytes(void)
{
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    char line[256];
    double kibibytes = -1;
    while (file && kibibytes < 0 && fgets(line, sizeof line, file))
        sscanf(line, "Pss: %lf", &kibibytes);
    require(kibibytes >= 0, "cannot read /proc/self/smaps_rollup");
    fclose(file);
    return kibibytes / 1024;
}

/* A sum for rank 0, passed round the ring: a collective would make more connections. */
static double ring_sum(double own)
{
    double sum = 0;
    if (rank != 0)
        MPI_Recv(&sum, 1, MPI_DOUBLE, left, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    sum += own;
    MPI_Send(&sum, 1, MPI_DOUBLE, right, 1, MPI_COMM_WORLD);
    if (rank == 0)
        MPI_Recv(&sum, 1, MPI_DOUBLE, left, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return sum;
}

/* The laps before and after make every rank measure while all are done and none has ended. */
static void report_memory(const char *pattern)
{
    ring_sum(0);
    ring_sum(0);
    double total = ring_sum(own_mebibytes());
    ring_sum(0);
    if (rank == 0)
        printf("result %s %g\n", pattern, total / ranks);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    left = (rank + ranks - 1) % ranks;
    right = (rank + 1) % ranks;

    const char *pattern = argc > 1 ? argv[1] : "start";
    if (strcmp(pattern, "idle") == 0) {
        idle();
    } else if (strcmp(pattern, "neighbours") == 0) {
        neighbours();
        report_memory(pattern);
    } else if (strcmp(pattern, "alltoall") == 0) {
        all_to_all();
        report_memory(pattern);
    } else {
        require(strcmp(pattern, "start") == 0, "no such pattern");
    }
    MPI_Finalize();
    return 0;
}
