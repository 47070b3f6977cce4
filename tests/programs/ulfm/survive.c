/* Usage: survive CASE VICTIM. The victim dies at some point of the case, and each survivor prints "ok".
 * It needs four ranks or more. */
#include "check.h"

#include <setjmp.h>

enum { LARGE = 1 << 20 };

static int victim;
static char *program;
/* The survivors, and this rank's neighbours among them. */
static MPI_Comm living;
static int after, before;

/* Nothing that was begun before this is disturbed. The victim may outlast the others' return. */
static void kill_victim(void)
{
    meet(WORLD);
    if (rank == victim)
        raise(SIGKILL);
}

static void await_news(void)
{
    while (failed_count(WORLD) == 0)
        usleep(500);
}

static void messages(void)
{
    static char room[LARGE + MPI_BSEND_OVERHEAD];
    unsigned char *data = patterned(LARGE, rank), *got = blank(LARGE);
    int word = 7, flag;
    MPI_Request requests[5];
    MPI_Message message;
    MPI_Buffer_attach(room, sizeof room);
    for (int to = 0; to < ranks && rank == victim; to++)
        MPI_Send(&word, 1, MPI_INT, to, 1, WORLD);
    MPI_Isend(data, LARGE, MPI_BYTE, victim, 2, WORLD, &requests[0]);
    MPI_Issend(&word, 1, MPI_INT, victim, 2, WORLD, &requests[1]);
    MPI_Irecv(got, LARGE, MPI_BYTE, victim, 3, WORLD, &requests[2]);
    MPI_Bsend(data, LARGE, MPI_BYTE, victim, 2, WORLD);
    if (rank != victim)
        MPI_Probe(victim, 1, WORLD, MPI_STATUS_IGNORE);
    kill_victim();
    FAILS(MPI_Recv(&word, 1, MPI_INT, victim, 0, WORLD, MPI_STATUS_IGNORE));
    /* What came before the death can still be received. */
    word = 0;
    WORKS(MPI_Recv(&word, 1, MPI_INT, victim, 1, WORLD, MPI_STATUS_IGNORE));
    CHECK(word == 7);
    /* Calls that only start something report nothing. */
    WORKS(MPI_Isend(&word, 1, MPI_INT, victim, 0, WORLD, &requests[3]));
    WORKS(MPI_Irecv(&word, 1, MPI_INT, victim, 0, WORLD, &requests[4]));
    for (int i = 0; i < LENGTH(requests); i++)
        FAILS(MPI_Wait(&requests[i], MPI_STATUS_IGNORE));
    FAILS(MPI_Send(&word, 1, MPI_INT, victim, 0, WORLD));
    FAILS(MPI_Probe(victim, 0, WORLD, MPI_STATUS_IGNORE));
    FAILS(MPI_Iprobe(victim, 0, WORLD, &flag, MPI_STATUS_IGNORE));
    FAILS(MPI_Mprobe(victim, 0, WORLD, &message, MPI_STATUS_IGNORE));
    FAILS(MPI_Sendrecv(&word, 1, MPI_INT, victim, 0, &flag, 1, MPI_INT, after, 9, WORLD, MPI_STATUS_IGNORE));
    WORKS(MPI_Recv_init(&word, 1, MPI_INT, victim, 0, WORLD, &requests[0]));
    WORKS(MPI_Psend_init(&word, 1, 1, MPI_INT, victim, 0, WORLD, MPI_INFO_NULL, &requests[1]));
    WORKS(MPI_Precv_init(&word, 1, 1, MPI_INT, victim, 0, WORLD, MPI_INFO_NULL, &requests[2]));
    WORKS(MPI_Startall(3, requests));
    WORKS(MPI_Pready(0, requests[1]));
    FAILS(MPI_Parrived(requests[2], 0, &flag));
    for (int i = 0; i < 3; i++) {
        FAILS(MPI_Wait(&requests[i], MPI_STATUS_IGNORE));
        MPI_Request_free(&requests[i]);
    }
    WORKS(MPI_Sendrecv(data, LARGE, MPI_BYTE, after, 4, got, LARGE, MPI_BYTE, before, 4, WORLD, MPI_STATUS_IGNORE));
    expect(got, LARGE, before);
}

static void wildcards(void)
{
    int words[3], flag, index, count;
    MPI_Request requests[3];
    MPI_Status statuses[3];
    MPI_Group acknowledged;
    MPI_Irecv(&words[0], 1, MPI_INT, before, 0, WORLD, &requests[0]);
    MPI_Irecv(&words[1], 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &requests[1]);
    kill_victim();
    CHECK(class_of(MPI_Waitall(2, requests, statuses)) == MPI_ERR_IN_STATUS);
    CHECK(class_of(statuses[0].MPI_ERROR) == MPI_ERR_PENDING);
    CHECK(class_of(statuses[1].MPI_ERROR) == MPIX_ERR_PROC_FAILED_PENDING);
    CHECK(class_of(MPI_Testall(2, requests, &flag, statuses)) == MPI_ERR_IN_STATUS && !flag);
    CHECK(class_of(MPI_Test(&requests[1], &flag, statuses)) == MPIX_ERR_PROC_FAILED_PENDING && !flag);
    CHECK(class_of(MPI_Waitany(2, requests, &index, statuses)) == MPIX_ERR_PROC_FAILED_PENDING && index == 1);
    FAILS(MPI_Recv(&flag, 1, MPI_INT, MPI_ANY_SOURCE, 2, WORLD, MPI_STATUS_IGNORE));
    FAILS(MPI_Probe(MPI_ANY_SOURCE, 2, WORLD, MPI_STATUS_IGNORE));
    WORKS(MPI_Irecv(&words[2], 1, MPI_INT, MPI_ANY_SOURCE, 2, WORLD, &requests[2]));
    CHECK(class_of(MPI_Wait(&requests[2], statuses)) == MPIX_ERR_PROC_FAILED_PENDING);
    MPI_Cancel(&requests[2]);
    WORKS(MPI_Wait(&requests[2], statuses));
    MPI_Test_cancelled(statuses, &flag);
    CHECK(flag);

    flag = 1;
    FAILS(MPIX_Comm_agree(WORLD, &flag));
    WORKS(MPIX_Comm_ack_failed(WORLD, 0, &count));
    CHECK(count == 0);
    WORKS(rank % 2 ? MPIX_Comm_failure_ack(WORLD) : MPIX_Comm_ack_failed(WORLD, ranks, &count));
    MPIX_Comm_failure_get_acked(WORLD, &acknowledged);
    MPI_Group_size(acknowledged, &count);
    CHECK(count == 1);
    MPI_Group_free(&acknowledged);
    WORKS(MPI_Testall(2, requests, &flag, statuses));
    CHECK(!flag);
    flag = ~(1 << rank);
    WORKS(MPIX_Comm_iagree(WORLD, &flag, &requests[2]));
    WORKS(MPI_Wait(&requests[2], MPI_STATUS_IGNORE));
    CHECK(flag == (-(1 << ranks) | 1 << victim));
    MPI_Send(&rank, 1, MPI_INT, after, 0, WORLD);
    MPI_Send(&rank, 1, MPI_INT, after, 1, WORLD);
    WORKS(MPI_Waitall(2, requests, statuses));
    CHECK(words[0] == before && words[1] == before && statuses[1].MPI_SOURCE == before);
}

/* Every collective and constructor must end with the class `wanted`. */
static void all_collectives(MPI_Comm comm, int wanted)
{
    int in[64] = {0}, out[64], one = 1;
    MPI_Comm made;
    MPI_Group group;
    MPI_Request request;
    MPI_Win window;
    MPI_Comm_group(comm, &group);
#define ENDS(call) CHECK(class_of(call) == wanted)
    ENDS(MPI_Barrier(comm));
    ENDS(MPI_Bcast(in, 1, MPI_INT, 1, comm));
    ENDS(MPI_Reduce(in, out, 1, MPI_INT, MPI_SUM, 1, comm));
    ENDS(MPI_Allreduce(in, out, 1, MPI_INT, MPI_SUM, comm));
    ENDS(MPI_Reduce_scatter_block(in, out, 1, MPI_INT, MPI_SUM, comm));
    ENDS(MPI_Scan(in, out, 1, MPI_INT, MPI_SUM, comm));
    ENDS(MPI_Gather(in, 1, MPI_INT, out, 1, MPI_INT, 1, comm));
    ENDS(MPI_Scatter(in, 1, MPI_INT, out, 1, MPI_INT, 1, comm));
    ENDS(MPI_Allgather(in, 1, MPI_INT, out, 1, MPI_INT, comm));
    ENDS(MPI_Alltoall(in, 1, MPI_INT, out, 1, MPI_INT, comm));
    WORKS(MPI_Iallreduce(in, out, 1, MPI_INT, MPI_SUM, comm, &request));
    ENDS(MPI_Wait(&request, MPI_STATUS_IGNORE));
    WORKS(MPI_Barrier_init(comm, MPI_INFO_NULL, &request));
    WORKS(MPI_Start(&request));
    ENDS(MPI_Wait(&request, MPI_STATUS_IGNORE));
    MPI_Request_free(&request);
    ENDS(MPI_Comm_dup(comm, &made));
    WORKS(MPI_Comm_idup(comm, &made, &request));
    ENDS(MPI_Wait(&request, MPI_STATUS_IGNORE));
    ENDS(MPI_Comm_split(comm, rank % 2, 0, &made));
    ENDS(MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &made));
    ENDS(MPI_Comm_create(comm, group, &made));
    ENDS(MPI_Comm_create_group(comm, group, 0, &made));
    ENDS(MPI_Cart_create(comm, 1, &ranks, &one, 0, &made));
    ENDS(MPI_Dist_graph_create(comm, 1, &rank, &one, &next, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &made));
    ENDS(MPI_Win_create(in, sizeof in, 1, MPI_INFO_NULL, comm, &window));
    MPI_Group_free(&group);
}

static void collectives(void)
{
    int count = 1;
    MPI_Comm half, joined, shrunk;
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    for (int i = 0; i < 200; i++)
        MPI_Barrier(WORLD);
    kill_victim();
    all_collectives(WORLD, MPIX_ERR_PROC_FAILED);
    FAILS(MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 0, &joined));
    WORKS(MPI_Barrier(living));
#ifdef TRUNKLINE
    MPI_Request request;
    WORKS(MPIX_Comm_ishrink(WORLD, &shrunk, &request));
    WORKS(MPI_Wait(&request, MPI_STATUS_IGNORE));
#else
    WORKS(MPIX_Comm_shrink(WORLD, &shrunk));
#endif
    WORKS(MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, shrunk));
    CHECK(count == ranks - 1 && failed_count(shrunk) == 0);
    MPI_Comm_compare(shrunk, living, &count);
    CHECK(count == MPI_CONGRUENT);
    WORKS(MPI_Comm_free(&half));
}

/* Nobody dies. */
static void revocation(void)
{
    unsigned char *data = patterned(LARGE, rank);
    int word = 0, flag;
    MPI_Comm comm, copy, shrunk;
    MPI_Request requests[5];
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_dup(comm, &copy);
    MPI_Irecv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, &requests[0]);
    MPI_Issend(data, LARGE, MPI_BYTE, next, 1, comm, &requests[1]);
    MPI_Precv_init(&word, 1, 1, MPI_INT, next, 0, comm, MPI_INFO_NULL, &requests[2]);
    MPI_Start(&requests[2]);
    MPIX_Comm_is_revoked(comm, &flag);
    CHECK(!flag);
    MPI_Barrier(copy);
    if (rank == victim) {
        usleep(20000);
        WORKS(MPIX_Comm_revoke(comm));
    }
    IS_REVOKED(rank % 2 ? MPI_Barrier(comm) : MPI_Recv(&flag, 1, MPI_INT, next, 2, comm, MPI_STATUS_IGNORE));
    MPIX_Comm_is_revoked(comm, &flag);
    CHECK(flag);
    WORKS(MPI_Isend(&word, 1, MPI_INT, next, 0, comm, &requests[3]));
    WORKS(MPI_Irecv(&word, 1, MPI_INT, next, 0, comm, &requests[4]));
    for (int i = 0; i < LENGTH(requests); i++)
        IS_REVOKED(MPI_Wait(&requests[i], MPI_STATUS_IGNORE));
    MPI_Request_free(&requests[2]);
    IS_REVOKED(MPI_Send(&word, 1, MPI_INT, next, 0, comm));
    CHECK(strstr(message_of(MPI_Iprobe(next, 1, comm, &flag, MPI_STATUS_IGNORE)), "revoked"));
    all_collectives(comm, MPIX_ERR_REVOKED);
    WORKS(MPI_Barrier(copy));
    flag = 1;
    WORKS(MPIX_Comm_agree(comm, &flag));
    WORKS(MPIX_Comm_shrink(comm, &shrunk));
    CHECK(size_of(shrunk) == ranks);
    WORKS(MPI_Comm_free(&comm));
    WORKS(MPI_Barrier(shrunk));
}

/* The others free a communicator while they wait for the victim, which revokes it instead of answering.
 * The second time they have agreed on it, and so remember it. */
static void freed(void)
{
    for (int has_agreed = 0; has_agreed < 2; has_agreed++) {
        int word = 0;
        MPI_Comm comm;
        MPI_Request requests[2];
        MPI_Comm_dup(WORLD, &comm);
        if (has_agreed)
            WORKS(MPIX_Comm_agree(comm, &word));
        if (rank != victim) {
            MPI_Irecv(&word, 1, MPI_INT, victim, 0, comm, &requests[0]);
            MPI_Issend(&rank, 1, MPI_INT, victim, 0, comm, &requests[1]);
            MPI_Comm_free(&comm);
        }
        MPI_Barrier(WORLD);
        if (rank == victim) {
            WORKS(MPIX_Comm_revoke(comm));
            MPI_Comm_free(&comm);
        } else {
            IS_REVOKED(MPI_Wait(&requests[0], MPI_STATUS_IGNORE));
            IS_REVOKED(MPI_Wait(&requests[1], MPI_STATUS_IGNORE));
        }
        /* Its id comes round again, and must be of use. */
        for (int i = 0; i < 100; i++) {
            WORKS(MPI_Comm_dup(WORLD, &comm));
            WORKS(MPI_Barrier(comm));
            MPI_Comm_free(&comm);
        }
    }
}

static void intercommunicators(void)
{
    int flag = ~(1 << rank), wanted = ~0, count = 1, remote;
    MPI_Comm half, inter, shrunk, merged;
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 0, &inter);
    kill_victim();
    FAILS(MPI_Barrier(inter));
    FAILS(MPI_Intercomm_merge(inter, 0, &merged));
    FAILS(MPIX_Comm_agree(inter, &flag));
    for (int other = 1 - rank % 2; other < ranks; other += 2)
        wanted &= other == victim ? ~0 : ~(1 << other);
    CHECK(flag == wanted && failed_count(inter) == 1);
    WORKS(MPIX_Comm_shrink(inter, &shrunk));
    MPI_Comm_remote_size(shrunk, &remote);
    CHECK(remote + size_of(shrunk) == ranks - 1);
    WORKS(MPI_Allreduce(&count, &flag, 1, MPI_INT, MPI_SUM, shrunk));
    CHECK(flag == remote);
    WORKS(MPI_Intercomm_merge(shrunk, 0, &merged));
    WORKS(MPI_Barrier(merged));
    WORKS(MPI_Comm_disconnect(&inter));
}

static void windows(void)
{
    static long own[2][2];
    long *allocated, word = rank + 10;
    MPI_Win all[3];
    MPI_Group group, one;
    MPI_Win_create(own[0], sizeof own[0], sizeof word, MPI_INFO_NULL, WORLD, &all[0]);
    MPI_Win_allocate(sizeof own[0], sizeof word, MPI_INFO_NULL, WORLD, &allocated, &all[1]);
    MPI_Win_allocate(sizeof own[0], sizeof word, MPI_INFO_NULL, WORLD, &allocated, &all[2]);
    for (int i = 0; i < LENGTH(all); i++)
        MPI_Win_set_errhandler(all[i], MPI_ERRORS_RETURN);
    int hostage = (victim + 1) % ranks;
    if (rank == victim)
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, hostage, 0, all[2]);
    kill_victim();
    FAILS(MPI_Win_lock(MPI_LOCK_SHARED, hostage, 0, all[2]));
    MPI_Comm_group(WORLD, &group);
    MPI_Group_incl(group, 1, &after, &one);
    for (int i = 0; i < 2; i++) {
        long back = 0;
        FAILS(MPI_Win_fence(MPI_MODE_NOSUCCEED, all[i]));
        FAILS(MPI_Win_lock(MPI_LOCK_SHARED, victim, 0, all[i]));
        FAILS(MPI_Win_start(one, 0, all[i]));
        WORKS(MPI_Win_post(one, 0, all[i]));
        FAILS(MPI_Win_wait(all[i]));
        /* The living can still reach each other. */
        WORKS(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, after, 0, all[i]));
        MPI_Put(&word, 1, MPI_LONG, after, 1, 1, MPI_LONG, all[i]);
        WORKS(MPI_Win_flush(after, all[i]));
        MPI_Get(&back, 1, MPI_LONG, after, 1, 1, MPI_LONG, all[i]);
        WORKS(MPI_Win_unlock(after, all[i]));
        CHECK(back == word);
    }
    /* One rank frees them with a lock held, while the others wait elsewhere. */
    meet(WORLD);
    if (rank == hostage)
        WORKS(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, all[1]));
    for (int i = 0; i < LENGTH(all) && rank == hostage; i++)
        FAILS(MPI_Win_free(&all[i]));
    meet(WORLD);
    if (rank != hostage)
        FAILS(MPI_Win_lock(MPI_LOCK_SHARED, hostage, 0, all[1]));
    for (int i = 0; i < LENGTH(all) && rank != hostage; i++)
        FAILS(MPI_Win_free(&all[i]));
    CHECK(all[0] == MPI_WIN_NULL);
}

/* A rank may hear that the first has freed the window before the launcher tells it why. */
static void fences(void)
{
    long *own;
    MPI_Win window;
    MPI_Win_allocate(sizeof *own, sizeof *own, MPI_INFO_NULL, WORLD, &own, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    kill_victim();
    FAILS(MPI_Win_fence(0, window));
    FAILS(MPI_Win_free(&window));
}

/* A program that polls a dead rank's memory must hear of the death, however it completes its reads. */
static void polling(void)
{
    long *own, word;
    MPI_Win window;
    MPI_Request request;
    MPI_Win_allocate(sizeof word, sizeof word, MPI_INFO_NULL, WORLD, &own, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, window);
    kill_victim();
    await_news();
    WORKS(MPI_Get(&word, 1, MPI_LONG, after, 0, 1, MPI_LONG, window));
    WORKS(MPI_Win_flush_all(window));
#define READ_FAILS(call) MPI_Get(&word, 1, MPI_LONG, victim, 0, 1, MPI_LONG, window), FAILS(call)
    READ_FAILS(MPI_Win_flush_all(window));
    READ_FAILS(MPI_Win_flush_local_all(window));
    READ_FAILS(MPI_Win_flush_local(victim, window));
    WORKS(MPI_Rget(&word, 1, MPI_LONG, victim, 0, 1, MPI_LONG, window, &request));
    FAILS(MPI_Wait(&request, MPI_STATUS_IGNORE));
    READ_FAILS(MPI_Win_unlock_all(window));
    meet(WORLD);
    FAILS(MPI_Win_free(&window));
}

/* The roots wait for a job that never comes, while the other ranks have left the call. */
static void ports(void)
{
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm inter;
    int root = (victim + 1) % ranks;
    MPI_Open_port(MPI_INFO_NULL, port);
    kill_victim();
    FAILS(MPI_Comm_accept(port, MPI_INFO_NULL, root, WORLD, &inter));
    FAILS(MPI_Comm_connect(port, MPI_INFO_NULL, root, WORLD, &inter));
    if (rank == root)
        MPIX_Comm_revoke(living);
    IS_REVOKED(MPI_Comm_accept(port, MPI_INFO_NULL, 1, living, &inter));
}

static jmp_buf recovered;

static void jump(MPI_Comm *comm, int *code, ...)
{
    MPIX_Comm_revoke(*comm);
    longjmp(recovered, class_of(*code));
}

static void long_jump(void)
{
    MPI_Errhandler handler;
    MPI_Request request;
    kill_victim();
    MPI_Comm_create_errhandler(jump, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Irecv(NULL, 0, MPI_INT, victim, 0, WORLD, &request);
    switch (setjmp(recovered)) {
    case MPIX_ERR_PROC_FAILED:
    case MPIX_ERR_REVOKED:
        break;
    case 0:
        MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
        /* fall through */
    default:
        CHECK(!"the handler gets the request's class");
    }
    WORKS(MPI_Exscan(&rank, &next, 1, MPI_INT, MPI_SUM, living));
}

/* The survivors end when the test says so. */
static void outlast(void)
{
    kill_victim();
    await_news();
    if (rank == 0) {
        puts("waiting");
        fflush(stdout);
    }
    while (access("go", F_OK) != 0)
        usleep(1000);
}

static void files(void)
{
    int word = rank, back = -1;
    MPI_File file, other;
    MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    WORKS(MPI_File_write_shared(file, &word, 1, MPI_INT, MPI_STATUS_IGNORE));
    kill_victim();
    FAILS(MPI_File_write_at_all(file, 4 * rank, &word, 1, MPI_INT, MPI_STATUS_IGNORE));
    FAILS(MPI_File_write_ordered(file, &word, 1, MPI_INT, MPI_STATUS_IGNORE));
    FAILS(MPI_File_sync(file));
    FAILS(MPI_File_open(WORLD, "data", MPI_MODE_RDONLY, MPI_INFO_NULL, &other));
    WORKS(MPI_File_write_shared(file, &word, 1, MPI_INT, MPI_STATUS_IGNORE));
    WORKS(MPI_File_write_at(file, 1000 + 4 * rank, &word, 1, MPI_INT, MPI_STATUS_IGNORE));
    meet(WORLD);
    FAILS(MPI_File_close(&file));
    CHECK(file == MPI_FILE_NULL);
    WORKS(MPI_File_open(living, "data", MPI_MODE_RDONLY | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
    WORKS(MPI_File_read_at_all(file, 1000 + 4 * rank, &back, 1, MPI_INT, MPI_STATUS_IGNORE));
    CHECK(back == rank);
    WORKS(MPI_File_close(&file));
}

/* The survivors and a replacement, which has the rank `place`. Then that dies too. */
static void merge_and_lose(MPI_Comm inter, int place)
{
    int count = 1, is_new = place == victim, own;
    MPI_Comm merged, whole, shrunk;
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
    WORKS(MPI_Intercomm_merge(inter, is_new, &merged));
    WORKS(MPI_Comm_split(merged, 0, place, &whole));
    WORKS(MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, whole));
    MPI_Comm_rank(whole, &own);
    CHECK(own == place && count == size_of(whole));
    meet(whole);
    if (is_new)
        MPI_Abort(MPI_COMM_SELF, 3);
    FAILS(MPI_Barrier(whole));
    WORKS(MPIX_Comm_shrink(whole, &shrunk));
    CHECK(size_of(shrunk) == ranks - 1);
    WORKS(MPI_Barrier(shrunk));
}

static void replacement(void)
{
    char number[16], *stillborn[] = {"before_init", "0", NULL}, *arguments[] = {"child", number, NULL};
    MPI_Comm shrunk, inter;
    snprintf(number, sizeof number, "%d", victim);
    kill_victim();
    await_news();
    WORKS(MPIX_Comm_shrink(WORLD, &shrunk));
    CHECK(MPI_Comm_spawn(program, stillborn, 2, MPI_INFO_NULL, 0, shrunk, &inter, MPI_ERRCODES_IGNORE));
    WORKS(MPI_Comm_spawn(program, arguments, 1, MPI_INFO_NULL, 0, shrunk, &inter, MPI_ERRCODES_IGNORE));
    merge_and_lose(inter, rank);
}

static void child(void)
{
    MPI_Comm parents;
    MPI_Comm_get_parent(&parents);
    merge_and_lose(parents, victim);
}

static void before_init(void) { FAILS(MPI_Barrier(WORLD)); }

static void in_finalize(void)
{
    if (rank == victim) {
        usleep(100000);
        raise(SIGKILL);
    }
}

static void abort_alone(void)
{
    if (rank == victim)
        MPI_Abort(MPI_COMM_SELF, 3);
    FAILS(MPI_Barrier(WORLD));
}

/* The test lets the victim go on. */
static void stopped(void)
{
    if (rank == victim) {
        printf("stopping %d\n", getpid());
        fflush(stdout);
        raise(SIGSTOP);
    }
    unsigned char *data = blank(LARGE);
    WORKS(MPI_Bcast(data, LARGE, MPI_BYTE, 0, WORLD));
    WORKS(MPI_Barrier(WORLD));
    CHECK(failed_count(WORLD) == 0);
}

static void crash(void)
{
    if (rank == victim)
        *(volatile int *)NULL = 0;
    FAILS(MPI_Barrier(WORLD));
}

static void all_die(void) { raise(SIGKILL); }

static void fatal_handler(void)
{
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    if (rank == victim)
        raise(SIGKILL);
    MPI_Barrier(WORLD);
}

static void deadlock(void)
{
    kill_victim();
    MPI_Recv(NULL, 0, MPI_INT, after, 0, WORLD, MPI_STATUS_IGNORE);
}

#define CASE(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(void);
} CASES[] = {CASE(messages), CASE(wildcards),   CASE(collectives),   CASE(revocation),
             CASE(windows),  CASE(files),       CASE(replacement),   CASE(intercommunicators),
             CASE(child),    CASE(before_init), CASE(in_finalize),   CASE(abort_alone),
             CASE(stopped),  CASE(all_die),     CASE(fatal_handler), CASE(deadlock),
             CASE(crash),    CASE(polling),     CASE(ports),         CASE(long_jump),
             CASE(outlast),  CASE(fences),      CASE(freed)};

int main(int argc, char **argv)
{
    int index = 0, *is_on, found;
    MPI_Group group, others;
    while (strcmp(CASES[index].name, argv[1]) != 0)
        index++;
    program = argv[0];
    victim = atoi(argv[2]);
    if (CASES[index].run == before_init && atoi(getenv("PMI_RANK")) == victim) {
        /* An odd rank dies when the others wait in MPI_Init already. */
        usleep(victim % 2 * 200000);
        raise(SIGKILL);
    }
    begin(getenv("THREADS") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_get_attr(WORLD, MPI_FT, &is_on, &found);
    CHECK(found && *is_on == !getenv("MORTAL"));
    after = next == victim ? (next + 1) % ranks : next;
    before = previous == victim ? (previous + ranks - 1) % ranks : previous;
    if (rank != victim && victim < ranks && ranks > 1 && CASES[index].run != all_die) {
        MPI_Comm_group(WORLD, &group);
        MPI_Group_excl(group, 1, &victim, &others);
        WORKS(MPI_Comm_create_group(WORLD, others, 0, &living));
    }
    CASES[index].run();
    WORKS(MPI_Finalize());
    puts("ok");
    return 0;
}
