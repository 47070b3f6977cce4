/* soak FILE CYCLES SECONDS: repeats traffic and the life of every kind of object, for at least so
 * many cycles and seconds. After each cycle, every rank prints what it and the launcher hold. */
#include <unistd.h>

#include "traffic.h"

enum { OBJECTS = 8, PAUSE_MICROSECONDS = 200000 };

static void never_called(void *in, void *out, int *count, MPI_Datatype *type) { CHECK(0); }

static void use_communicator(void)
{
    MPI_Comm copy, grid;
    MPI_Request requests[2];
    int key, sum, got, cancelled;
    MPI_Comm_dup(WORLD, &copy);
    MPI_Cart_create(copy, 1, &ranks, (int[]){1}, 0, &grid);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(grid, key, &sum);

    MPI_Allreduce_init(&rank, &sum, 1, MPI_INT, MPI_SUM, grid, MPI_INFO_NULL, &requests[0]);
    MPI_Start(&requests[0]);
    MPI_Irecv(&got, 1, MPI_INT, previous, 0, copy, &requests[1]);
    MPI_Cancel(&requests[1]);
    MPI_Status statuses[2];
    MPI_Waitall(2, requests, statuses);
    MPI_Test_cancelled(&statuses[1], &cancelled);
    CHECK(cancelled && sum == ranks * (ranks - 1) / 2);
    MPI_Request_free(&requests[0]);

    MPI_Isend(&rank, 1, MPI_INT, next, 1, copy, &requests[0]);
    MPI_Request_free(&requests[0]);
    MPI_Recv(&got, 1, MPI_INT, previous, 1, copy, MPI_STATUS_IGNORE);
    CHECK(got == previous);

    MPI_Comm_free_keyval(&key);
    MPI_Comm_free(&grid);
    MPI_Comm_free(&copy);
}

static void use_local_objects(void)
{
    MPI_Info info;
    MPI_Op op;
    void *memory;
    MPI_Info_create(&info);
    MPI_Info_set(info, "key", "value");
    MPI_Op_create(never_called, 1, &op);
    MPI_Alloc_mem(1000, info, &memory);
    shape_free(shape_of((Layout){8, 8}, 1000));
    MPI_Free_mem(memory);
    MPI_Op_free(&op);
    MPI_Info_free(&info);
}

static void use_file(const char *path)
{
    enum { SIZE = 5000 };
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    const void *content = plan_content();
    unsigned char *read = blank(SIZE);
    MPI_File file;
    MPI_Request request;
    CHECK(MPI_File_open(WORLD, path, mode, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    MPI_File_write_ordered(file, content, SIZE, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_iread_at_all(file, rank * SIZE, read, SIZE, MPI_BYTE, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    SAME(read, content, SIZE);
    MPI_File_close(&file);
    free(read);
}

/* Fills the library's pool of buffers for early messages, which otherwise grows at random times. */
static void warm_up(void)
{
    enum { MESSAGES = 160, SIZE = 32 << 10 };
    MPI_Request requests[MESSAGES];
    unsigned char *room = blank(SIZE);
    for (int at = 0; at < MESSAGES; at++)
        MPI_Isend(pool, SIZE, MPI_BYTE, next, 0, WORLD, &requests[at]);
    MPI_Sendrecv(NULL, 0, MPI_BYTE, next, 1, NULL, 0, MPI_BYTE, previous, 1, WORLD, MPI_STATUS_IGNORE);
    for (int at = 0; at < MESSAGES; at++)
        MPI_Recv(room, SIZE, MPI_BYTE, previous, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
    MPI_Barrier(WORLD);
    free(room);
}

static void print_use(const char *who, int pid)
{
    char path[64];
    long pages, mappings = 0;
    sprintf(path, "/proc/%d/statm", pid);
    FILE *file = fopen(path, "r");
    CHECK(fscanf(file, "%*d %ld", &pages) == 1);
    fclose(file);

    sprintf(path, "/proc/%d/maps", pid);
    file = fopen(path, "r");
    for (int letter; (letter = getc(file)) != EOF;)
        mappings += letter == '\n';
    fclose(file);

    sprintf(path, "/proc/%d/fd", pid);
    long descriptors = entries_in(path);

    printf("%s resident KiB: %ld\n", who, pages * getpagesize() >> 10);
    printf("%s mappings: %ld\n%s descriptors: %ld\n", who, mappings, who, descriptors);
}

static void print_sample(void)
{
    char who[32];
    struct mallinfo2 heap = mallinfo2();
    sprintf(who, "rank %d", rank);
    printf("%s heap KiB: %zu\n", who, (heap.uordblks + heap.hblkhd) >> 10);
    print_use(who, getpid());
    if (rank == 0)
        print_use("launcher", getppid());
    fflush(stdout);
}

int main(int argc, char **argv)
{
    begin(MPI_THREAD_SINGLE);
    CHECK(argc == 4);
    model_begin(1);
    warm_up();
    double stop = MPI_Wtime() + atoi(argv[3]);
    for (int cycle = 1, goes_on = 1; goes_on; cycle++) {
        exchange_messages();
        run_collectives();
        access_window();
        use_file(argv[1]);
        for (int object = 0; object < OBJECTS; object++) {
            use_communicator();
            use_local_objects();
        }
        print_sample();
        if (cycle >= atoi(argv[2]) && MPI_Wtime() < stop)
            usleep(PAUSE_MICROSECONDS);
        goes_on = cycle < atoi(argv[2]) || MPI_Wtime() < stop;
        MPI_Bcast(&goes_on, 1, MPI_INT, 0, WORLD);
    }
    model_end();
    return end();
}
