/* Splitting three ranks by hardware, where ranks 0 and 1 share one processor. */
#define _GNU_SOURCE
#include <sched.h>

#include "cases.h"

/* Puts rank 2 on the last processor that the job may use, and tells whether that is another. */
static int bind_ranks(void)
{
    cpu_set_t set;
    int first = -1, last = -1;
    sched_getaffinity(0, sizeof set, &set);
    MPI_Allreduce(MPI_IN_PLACE, &set, sizeof set, MPI_BYTE, MPI_BOR, WORLD);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &set)) {
            first = first < 0 ? cpu : first;
            last = cpu;
        }
    }
    CPU_ZERO(&set);
    CPU_SET(rank < 2 ? first : last, &set);
    CHECK(sched_setaffinity(0, sizeof set, &set) == 0);
    return first != last;
}

/* The size of this rank's part, or 0. */
static int split(int type, MPI_Info info)
{
    MPI_Comm part;
    MPI_Comm_split_type(WORLD, type, 0, info, &part);
    return part == MPI_COMM_NULL ? 0 : sum_of_ones(part);
}

static int sharing(const char *resource)
{
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_hw_resource_type", resource);
    int guided = split(MPI_COMM_TYPE_HW_GUIDED, info);
    CHECK(split(MPI_COMM_TYPE_RESOURCE_GUIDED, info) == guided);
    MPI_Info_free(&info);
    return guided;
}

static void guided(void)
{
    int threads = bind_ranks() ? (rank < 2 ? 2 : 1) : 3;
    CHECK(sharing("hwloc://PU") == threads && sharing("hwthread") == threads);
    int core = sharing("hwloc://Core"), package = sharing("hwloc://Package");
    CHECK(threads <= core && core <= package && sharing("socket") == package);
    CHECK(sharing("hwloc://NUMANode") >= core);
    CHECK(sharing("mpi_shared_memory") == 3 && sharing("abacus") == 0);
}

static void unguided(void)
{
    char resource[64], confined[8];
    int apart = bind_ranks(), found, room = sizeof resource;
    MPI_Info info;
    MPI_Info_create(&info);
    int members = split(MPI_COMM_TYPE_HW_UNGUIDED, info);
    CHECK(members == (apart ? (rank < 2 ? 2 : 1) : 0));
    MPI_Info_get_string(info, "mpi_hw_resource_type", &room, resource, &found);
    CHECK(found == apart);
    if (found) {
        CHECK(sharing(resource) == members);
        MPI_Get_hw_resource_info(&info);
        room = sizeof confined;
        MPI_Info_get_string(info, resource, &room, confined, &found);
        CHECK(found && strcmp(confined, "true") == 0);
    }
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_MULTIPLE);
    CASE(guided)
    CASE(unguided)
    return MPI_Finalize();
}
