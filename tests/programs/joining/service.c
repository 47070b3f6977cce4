/* A server that answers clients in turn, and those clients.
 *   service serve CLIENTS NAME      prints its port, and how many clients it lost
 *   service call VISITS NAME
 *   service die HOW NAME
 *   service refuse PORT             expects errors */
#include "joined.h"

#include <malloc.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>

enum { SMALL = 4000, LARGE = 1 << 22, LAST = 1, WARM_UP = 400 };

struct usage {
    size_t descriptors, shared_mappings, heap;
};

static struct usage measure(void)
{
    struct usage usage = {.heap = mallinfo2().uordblks};
    usage.descriptors = entries_in("/proc/self/fd");
    char line[4096];
    FILE *mappings = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, mappings))
        usage.shared_mappings += strstr(line, "memfd:") != NULL;
    fclose(mappings);
    return usage;
}

/* Receives until the last message and acknowledges it. Returns whether the client lived. */
static int answer(MPI_Comm client, unsigned char *room)
{
    MPI_Status status;
    do {
        int code = MPI_Recv(room, LARGE, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, client, &status);
        if (code != MPI_SUCCESS) {
            CHECK(class_of(code) == MPI_ERR_PROC_ABORTED);
            return 0;
        }
    } while (status.MPI_TAG != LAST);
    CHECK(MPI_Send(room, SMALL, MPI_BYTE, 0, 0, client) == MPI_SUCCESS);
    return 1;
}

static void serve(int clients, const char *name)
{
    char port[MPI_MAX_PORT_NAME];
    unsigned char *room = blank(LARGE);
    struct usage warm = {0};
    int lost = 0;
    MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Publish_name(name, MPI_INFO_NULL, port);
    puts(port);
    fflush(stdout);
    struct usage idle = measure();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int served = 0; served < clients; served++) {
        MPI_Comm client = accept_at(port, WORLD);
        lost += !answer(client, room);
        CHECK(MPI_Comm_disconnect(&client) == MPI_SUCCESS);
        if (served == WARM_UP)
            warm = measure();
    }
    MPI_Unpublish_name(name, MPI_INFO_NULL, port);
    MPI_Close_port(port);
    struct usage after = measure();
    CHECK(after.descriptors < idle.descriptors && after.shared_mappings == idle.shared_mappings);
    CHECK(clients <= WARM_UP || after.heap < warm.heap + 16384);
    printf("lost %d\n", lost);
}

static MPI_Comm find(const char *name)
{
    char port[MPI_MAX_PORT_NAME];
    MPI_Lookup_name(name, MPI_INFO_NULL, port);
    return connect_to(port, WORLD);
}

static void call(const char *name, unsigned seed)
{
    MPI_Comm server = find(name);
    unsigned char *out = patterned(SMALL, seed), *in = blank(SMALL);
    /* Enough for a ring of its own, which it must give back. */
    for (int i = 0; i < 20; i++)
        MPI_Send(out, 8, MPI_BYTE, 0, 0, server);
    MPI_Sendrecv(out, SMALL, MPI_BYTE, 0, LAST, in, SMALL, MPI_BYTE, 0, 0, server,
                 MPI_STATUS_IGNORE);
    expect(in, SMALL, seed);
    free(out);
    MPI_Comm_disconnect(&server);
}

/* Sending from unreadable memory ends a process halfway through its write to shared memory. */
static void die(const char *how, const char *name)
{
    MPI_Comm server = find(name);
    MPI_Request request;
    unsigned char *data = blank(LARGE);
    if (strcmp(how, "killed") == 0) {
        MPI_Ssend(data, LARGE, MPI_BYTE, 0, 0, server);
        MPI_Isend(data, LARGE, MPI_BYTE, 0, 0, server, &request);
        raise(SIGKILL);
    }
    for (int i = 0; i < 100 && strcmp(how, "in-ring") == 0; i++)
        MPI_Send(data, 8, MPI_BYTE, 0, 0, server);
    prctl(PR_SET_DUMPABLE, 0);
    data = mmap(NULL, SMALL, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MPI_Send(data, SMALL, MPI_BYTE, 0, 0, server);
    CHECK(!"the send survived");
}

static int class_of_connect(const char *port, MPI_Info info)
{
    MPI_Comm inter;
    return class_of(MPI_Comm_connect(port, info, 0, WORLD, &inter));
}

static void refuse(char *stale)
{
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm inter;
    MPI_Info hurry;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK(class_of_connect(stale, MPI_INFO_NULL) == MPI_ERR_PORT);
    CHECK(class_of_connect("", MPI_INFO_NULL) == MPI_ERR_PORT);
    CHECK(class_of(MPI_Comm_accept(stale, MPI_INFO_NULL, 0, WORLD, &inter)) == MPI_ERR_PORT);
    CHECK(class_of(MPI_Comm_connect(stale, MPI_INFO_NULL, ranks, WORLD, &inter)) == MPI_ERR_ROOT);
    CHECK(class_of(MPI_Lookup_name(stale, MPI_INFO_NULL, port)) == MPI_ERR_NAME);
    CHECK(class_of(MPI_Unpublish_name(stale, MPI_INFO_NULL, stale)) == MPI_ERR_SERVICE);

    MPI_Open_port(MPI_INFO_NULL, port);
    CHECK(MPI_Publish_name(port, MPI_INFO_NULL, port) == MPI_SUCCESS);
    CHECK(class_of(MPI_Publish_name(port, MPI_INFO_NULL, port)) == MPI_ERR_SERVICE);
    MPI_Info_create(&hurry);
    MPI_Info_set(hurry, "timeout", "0.1");
    CHECK(class_of_connect(port, hurry) == MPI_ERR_PORT);
    CHECK(class_of(MPI_Comm_accept(port, hurry, 0, WORLD, &inter)) == MPI_ERR_PORT);
    port[20] ^= 1;
    CHECK(class_of_connect(port, MPI_INFO_NULL) == MPI_ERR_PORT);
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SINGLE);
    if (strcmp(argv[1], "serve") == 0)
        serve(atoi(argv[2]), argv[3]);
    else if (strcmp(argv[1], "die") == 0)
        die(argv[2], argv[3]);
    else if (strcmp(argv[1], "refuse") == 0)
        refuse(argv[2]);
    else
        for (int visit = 0; visit < atoi(argv[2]); visit++)
            call(argv[3], visit);
    return end();
}
