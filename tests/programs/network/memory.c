/* Measures the memory of ranks that each have 26 neighbours and 100 communicators, while they exchange
 * halos and after they have stopped. With "grid" the halos are the faces, edges and corners of a cube.
 * With "equal" all 26 have the same size, from 8 bytes to 1 MiB.
 *
 * Prints the largest figures of any rank in KiB: its memory at its peak and when idle, and the same
 * for its segment of sm alone. Its memory is its proportional set size, with its own segment counted
 * in full in place of its share of all segments, and without the halos themselves. */
#include "../check.h"
#include <dirent.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NEIGHBOURS = 26, COMMUNICATORS = 100, LARGEST = 1 << 20, PATIENCE = 60 };

struct usage {
    long all, segment;
};

static char *halos;
static const size_t HALO_BYTES = (size_t)(NEIGHBOURS + 1) * LARGEST;

/* The first memory that a rank shares is its segment. */
static int is_segment(const char *name)
{
    return strstr(name, "memfd:trunkline-") && strstr(name, "-1 (deleted)");
}

static struct usage measure(void)
{
    struct usage usage = {0, 0};
    char line[512];
    DIR *files = opendir("/proc/self/fd");
    for (struct dirent *file; (file = readdir(files));) {
        struct stat status;
        memset(line, 0, sizeof line);
        if (readlinkat(dirfd(files), file->d_name, line, sizeof line - 1) > 0 && is_segment(line) &&
            fstatat(dirfd(files), file->d_name, &status, 0) == 0)
            usage.all = usage.segment = status.st_blocks / 2;
    }
    closedir(files);

    FILE *mappings = fopen("/proc/self/smaps", "r");
    for (int counts = 0; fgets(line, sizeof line, mappings);) {
        unsigned long start, end;
        long size;
        if (sscanf(line, "%lx-%lx ", &start, &end) == 2)
            counts = !is_segment(line) && start != (unsigned long)halos;
        else if (counts && sscanf(line, "Pss: %ld", &size) == 1)
            usage.all += size;
    }
    fclose(mappings);
    return usage;
}

/* Both directions between two ranks have the same length, and none is longer than a rank's own. */
static int halo_length(int is_grid, int step, int peer)
{
    int sizes[] = {8, 512, 4 << 10, 16 << 10, 64 << 10, 128 << 10, 256 << 10, LARGEST};
    int edges[] = {1, 8, 16, 32, 64, 128, 180, 360}, bytes = sizeof(double);
    for (int axis = 1, shared = 0; axis < 27; axis *= 3)
        if (rank / axis % 3 == peer / axis % 3 && ++shared <= 2)
            bytes *= edges[step];
    return is_grid ? bytes : sizes[step];
}

static void exchange(MPI_Comm comm, int is_grid, int step, char round)
{
    MPI_Request requests[2 * NEIGHBOURS];
    char *own = halos + (size_t)rank * LARGEST;
    memset(own, round + rank, halo_length(is_grid, step, rank));
    for (int index = 0; index < 2 * NEIGHBOURS; index++) {
        int peer = (rank + 1 + index % NEIGHBOURS) % ranks, length = halo_length(is_grid, step, peer);
        if (index < NEIGHBOURS)
            MPI_Irecv(halos + (size_t)peer * LARGEST, length, MPI_BYTE, peer, 0, comm, &requests[index]);
        else
            MPI_Isend(own, length, MPI_BYTE, peer, 0, comm, &requests[index]);
    }
    for (int index = 0; index < 2 * NEIGHBOURS; index++)
        MPI_Wait(&requests[index], MPI_STATUS_IGNORE);
    for (int peer = 0; peer < ranks; peer++) {
        char *halo = halos + (size_t)peer * LARGEST;
        CHECK(halo[0] == (char)(round + peer) && !memcmp(halo, halo + 1, halo_length(is_grid, step, peer) - 1));
    }
}

int main(int count, char **arguments)
{
    begin(MPI_THREAD_SINGLE);
    CHECK(count == 2 && ranks == NEIGHBOURS + 1);
    int is_grid = !strcmp(arguments[1], "grid");
    /* Shared memory is a mapping of its own, which the kernel joins with no other. */
    halos = mmap(NULL, HALO_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(halos != MAP_FAILED);
    MPI_Comm comms[COMMUNICATORS];
    for (int index = 0; index < COMMUNICATORS; index++)
        MPI_Comm_dup(WORLD, &comms[index]);

    struct usage peak = {0, 0}, now;
    for (int step = 0, round = 0; step < 8; step++) {
        /* Many short halos go all round the rings, as a few long ones do. */
        for (int left = step < 4 ? 40 : step < 7 ? 6 : 2; left > 0; left--, round++)
            exchange(comms[round % COMMUNICATORS], is_grid, step, round);
        now = measure();
        peak.all = now.all > peak.all ? now.all : peak.all;
        peak.segment = now.segment > peak.segment ? now.segment : peak.segment;
    }

    /* The ranks stay outside MPI until their memory has not shrunk for some seconds. */
    long least = now.all;
    for (int steady = 0, waited = 0; steady < 4 && waited < PATIENCE; waited++) {
        sleep(1);
        now = measure();
        steady = now.all < least - 64 ? 0 : steady + 1;
        least = now.all < least ? now.all : least;
    }
    long own[] = {peak.all, now.all, peak.segment, now.segment}, most[4];
    MPI_Reduce(own, most, 4, MPI_LONG, MPI_MAX, 0, WORLD);
    exchange(WORLD, is_grid, 3, 0);
    if (rank == 0)
        printf("%ld %ld %ld %ld\n", most[0], most[1], most[2], most[3]);
    MPI_Finalize();
    return 0;
}
