/* Times cases: PROGRAM [multiple] MILLISECONDS NAME[/VARIANT]:BYTES...
 * "multiple" asks for MPI_THREAD_MULTIPLE.
 * Prints "library VERSION", then "result NAME:BYTES MICROSECONDS" for each. With two ranks,
 * a cache line's microseconds before and after the case follow. */
#include "bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PAGE = 4096 };

static const char *current_case = "start";

void fail(const char *what)
{
    fprintf(stderr, "%s: %s\n", current_case, what);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

/* Not MPI_Wtime: every library is timed by the same clock. */
double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static char *allocate(size_t bytes)
{
    char *buffer = aligned_alloc(PAGE, (bytes / PAGE + 1) * PAGE);
    if (!buffer)
        fail("out of memory");
    return memset(buffer, 1, bytes);
}

/* The seconds that the slowest rank takes. */
static double time_iterations(const struct benchmark *benchmark, struct run *run, long iterations)
{
    MPI_Barrier(MPI_COMM_WORLD);
    double start = now();
    for (long i = 0; i < iterations; i++, run->iteration++)
        benchmark->iterate(run);
    double own = now() - start, slowest;
    MPI_Allreduce(&own, &slowest, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return slowest;
}

static void check_thoroughly(const struct benchmark *benchmark, struct run *run)
{
    run->thorough = true;
    benchmark->iterate(run);
    run->iteration++;
    run->thorough = false;
}

/* Seconds for one iteration, from a run of about `box` seconds. Finding its length warms up. */
static double measure(const struct benchmark *benchmark, struct run *run, double box)
{
    long iterations = 1;
    double seconds;
    while ((seconds = time_iterations(benchmark, run, iterations)) < box / 8)
        iterations *= 3;
    do {
        iterations = iterations * box / seconds + 1;
        seconds = time_iterations(benchmark, run, iterations);
    } while (seconds < box / 2);
    return seconds / iterations;
}

static const struct benchmark *parse_case(const char *text, struct run *run)
{
    static const struct benchmark *const families[] = {local_calls, messages, datatypes, collectives,
                                                       windows,  files,     NULL};
    static char name[64];
    if (sscanf(text, "%63[^:]:%zu", name, &run->bytes) != 2 || run->bytes % 8 ||
        run->bytes > 1 << 30)
        fail("expected NAME:BYTES, with a multiple of 8 bytes up to 1 GiB");
    char *slash = strchr(name, '/');
    run->variant = slash ? slash + 1 : "";
    if (slash)
        *slash = 0;
    for (const struct benchmark *const *family = families; *family; family++)
        for (const struct benchmark *it = *family; it->name; it++)
            if (strcmp(it->name, name) == 0 && (run->bytes > 0) == (it->buffers > 0))
                return it;
    fail("no such case");
}

static void run_case(struct run run, double box)
{
    const struct benchmark *benchmark = parse_case(current_case, &run);
    size_t bytes = run.bytes * benchmark->buffers * (benchmark->buffers_per_rank ? run.ranks : 1);
    run.out = allocate(bytes);
    run.in = allocate(bytes);
    if (benchmark->prepare)
        benchmark->prepare(&run);

    check_thoroughly(benchmark, &run);
    double before = run.ranks == 2 ? line_time(&run) : 0;
    double seconds = measure(benchmark, &run, box);
    double after = run.ranks == 2 ? line_time(&run) : 0;
    check_thoroughly(benchmark, &run);

    if (benchmark->finish)
        benchmark->finish(&run);
    MPI_Barrier(MPI_COMM_WORLD);
    free(run.out);
    free(run.in);
    if (run.rank == 0) {
        printf("result %s %.6g", current_case, seconds * 1e6 / benchmark->operations);
        printf(run.ranks == 2 ? " %.3g %.3g\n" : "\n", before, after);
    }
    fflush(stdout);
}

int main(int argc, char **argv)
{
    struct run run = {0};
    int level = argc > 1 && strcmp(argv[1], "multiple") == 0 ? MPI_THREAD_MULTIPLE
                                                             : MPI_THREAD_SINGLE;
    int provided;
    MPI_Init_thread(&argc, &argv, level, &provided);
    if (provided < level)
        fail("the library lacks the thread level");
    if (level == MPI_THREAD_MULTIPLE)
        argc--, argv++;
    MPI_Comm_rank(MPI_COMM_WORLD, &run.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &run.ranks);
    double box = argc > 1 ? atof(argv[1]) / 1e3 : 0;
    if (box <= 0 || run.ranks % 2)
        fail("expected an even number of ranks, and the arguments MILLISECONDS NAME:BYTES...");

    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    if (run.rank == 0)
        printf("library %.*s\n", (int)strcspn(version, ",\n"), version);

    if (run.ranks == 2)
        share_line(&run);
    for (int i = 2; i < argc; i++) {
        current_case = argv[i];
        run_case(run, box);
    }
    MPI_Finalize();
    return 0;
}
