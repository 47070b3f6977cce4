/* What sm does for a host with many ranks. The argument names the case. */
#include "../check.h"
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Known to Linux from 6.3 on. */
enum { GET_REGISTRATIONS = 1 << 9, REGISTER_GLOBAL_EXPEDITED = 1 << 2 };

/* Prints the policy of each segment that rank 0 maps: its own and that of rank 1. */
static void print_policies(void)
{
    char line[512], policy[64];
    MPI_Sendrecv_replace(line, 0, MPI_BYTE, next, 0, previous, 0, WORLD, MPI_STATUS_IGNORE);
    FILE *mappings = fopen("/proc/self/numa_maps", "r");
    CHECK(mappings);
    while (rank == 0 && fgets(line, sizeof line, mappings))
        if (strstr(line, "memfd:trunkline-") && sscanf(line, "%*x %63s", policy) == 1)
            puts(policy);
    fclose(mappings);
}

/* Prints whether the fences of other ranks interrupt this one. */
static void print_fences(void)
{
    for (int round = 0; round < 100; round++)
        MPI_Barrier(WORLD);
    long registered = syscall(SYS_membarrier, GET_REGISTRATIONS, 0, 0);
    if (rank == 0)
        puts(registered < 0 ? "unknown" : registered & REGISTER_GLOBAL_EXPEDITED ? "yes" : "no");
}

/* All send more than fits to a rank that is away, and so sleep until it reads. */
static void flood_one(void)
{
    enum { MESSAGES = 20, INTS = 4000 };
    static int data[INTS];
    if (rank == 0)
        usleep(300000);
    for (int message = 0; message < MESSAGES; message++) {
        data[0] = data[INTS - 1] = rank * MESSAGES + message;
        if (rank != 0)
            MPI_Send(data, INTS, MPI_INT, 0, 0, WORLD);
        for (int from = 1; rank == 0 && from < ranks; from++) {
            MPI_Recv(data, INTS, MPI_INT, from, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK(data[0] == from * MESSAGES + message && data[INTS - 1] == data[0]);
        }
    }
}

int main(int count, char **arguments)
{
    CHECK(count == 2);
    unsigned long first_node = 1;
    if (!strcmp(arguments[1], "interleaved"))
        CHECK(syscall(SYS_set_mempolicy, MPOL_INTERLEAVE, &first_node, 2) == 0);
    begin(MPI_THREAD_SINGLE);
    if (!strcmp(arguments[1], "flood"))
        flood_one();
    else if (!strcmp(arguments[1], "fences"))
        print_fences();
    else
        print_policies();
    return end();
}
