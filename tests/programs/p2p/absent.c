/* absent FILE [deadlock]: the last rank starts its part of each operation, and then computes until
 * all others have finished theirs, which they tell through FILE. So it needs the progress thread. */
#include "check.h"
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { LARGE = 3 << 20, WORDS = 50000, MANY = 40000 };

static _Atomic int *arrivals;
static int absent;
/* Every thread's stack must hold this too. */
__thread char private_arrays[4 << 20];

/* A barrier that makes no MPI call. */
static void meet(void)
{
    static int expected;
    expected += ranks;
    for (++*arrivals; *arrivals < expected;)
        if (rank != absent)
            usleep(100);
}

/* Ends the absent rank's request only after all others have ended theirs. */
static void finish(MPI_Request *request)
{
    if (rank != absent)
        MPI_Wait(request, MPI_STATUS_IGNORE);
    meet();
    MPI_Wait(request, MPI_STATUS_IGNORE);
}

static void transfer(int from, int to, int bytes, MPI_Datatype type, int count)
{
    MPI_Request request = MPI_REQUEST_NULL;
    unsigned char *data = rank == from ? patterned(bytes, 5) : blank(bytes);
    if (rank == from)
        MPI_Issend(data, count, type, to, 0, WORLD, &request);
    if (rank == to)
        MPI_Irecv(data, count, type, from, 0, WORLD, &request);
    finish(&request);
    rank == to ? expect(data, bytes, 5) : free(data);
}

static void unprotect(int signal, siginfo_t *fault, void *context)
{
    mprotect(fault->si_addr, 1, PROT_READ | PROT_WRITE);
}

/* Checkpointers and garbage collectors find the written pages in this way. */
static void protected_buffer(void)
{
    MPI_Request request = MPI_REQUEST_NULL;
    char *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct sigaction action = {.sa_sigaction = unprotect, .sa_flags = SA_SIGINFO | SA_RESETHAND};
    sigaction(SIGSEGV, &action, NULL);
    if (rank == absent)
        MPI_Irecv(page, 1, MPI_CHAR, 0, 0, WORLD, &request);
    meet();
    if (rank == 0)
        MPI_Issend("x", 1, MPI_CHAR, absent, 0, WORLD, &request);
    finish(&request);
    CHECK(rank != absent || *page == 'x');
}

static void messages(void)
{
    MPI_Datatype swapped;
    MPI_Type_indexed(2, (int[]){LARGE / 2, LARGE / 2}, (int[]){LARGE / 2, 0}, MPI_BYTE, &swapped);
    swapped = committed(swapped);
    for (int turn = 0; turn < 2; turn++) {
        int from = turn ? absent : 0, to = turn ? 0 : absent;
        transfer(from, to, 8, MPI_BYTE, 8);
        transfer(from, to, LARGE, MPI_BYTE, LARGE);
        transfer(from, to, LARGE, swapped, 1);
    }
    MPI_Type_free(&swapped);
}

/* More than a ring or a window of credit holds. */
static void backlog(void)
{
    static MPI_Request requests[MANY];
    static int numbers[MANY];
    for (int i = 0; i < MANY; i++) {
        numbers[i] = rank == absent ? i : -1;
        if (rank == absent)
            MPI_Isend(&numbers[i], 1, MPI_INT, 0, 0, WORLD, &requests[i]);
    }
    meet();
    for (int i = 0; i < MANY && rank == 0; i++) {
        MPI_Recv(&numbers[i], 1, MPI_INT, absent, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(numbers[i] == i);
    }
    meet();
    MPI_Waitall(rank == absent ? MANY : 0, requests, MPI_STATUSES_IGNORE);
}

static int terms[WORDS], sums[WORDS];

static void set_terms(int round)
{
    for (int i = 0; i < WORDS; i++)
        terms[i] = i + round, sums[i] = -1;
}

static void check_sums(int round)
{
    for (int i = 0; i < WORDS; i++)
        CHECK(sums[i] == ranks * (i + round));
}

/* Enough of them that the later ones use shared memory. */
static void collectives(void)
{
    MPI_Request request, persistent;
    MPI_Comm copy;
    MPI_Allreduce_init(terms, sums, WORDS, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &persistent);
    for (int round = 0; round < 16; round++) {
        set_terms(round);
        MPI_Iallreduce(terms, sums, WORDS, MPI_INT, MPI_SUM, WORLD, &request);
        finish(&request);
        check_sums(round);
        MPI_Ibcast(sums, WORDS, MPI_INT, round % ranks, WORLD, &request);
        finish(&request);
        check_sums(round);
        MPI_Ibarrier(WORLD, &request);
        finish(&request);
    }
    set_terms(0);
    MPI_Start(&persistent);
    finish(&persistent);
    check_sums(0);
    MPI_Request_free(&persistent);
    MPI_Comm_idup(WORLD, &copy, &request);
    finish(&request);
    MPI_Comm_free(&copy);
}

static void window(void)
{
    MPI_Win window;
    int one = 1, before;
    set_terms(0);
    sums[0] = 0;
    MPI_Win_create(sums, sizeof sums, sizeof *sums, MPI_INFO_NULL, WORLD, &window);
    if (rank != absent) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, absent, 0, window);
        MPI_Fetch_and_op(&one, &before, MPI_INT, absent, 0, MPI_SUM, window);
        MPI_Accumulate(terms, WORDS - 1, MPI_INT, absent, 1, WORDS - 1, MPI_INT, MPI_SUM, window);
        MPI_Win_unlock(absent, window);
    }
    meet();
    MPI_Win_free(&window);
    for (int i = 0; i < WORDS && rank == absent; i++)
        CHECK(sums[i] == (i ? absent * (i - 1) - 1 : absent));
}

static void lost_connection(void)
{
    for (int fd = 3, protocol; fd < 256 && rank == 0; fd++) {
        struct sockaddr_storage peer;
        if (getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof protocol}) == 0 &&
            protocol == IPPROTO_TCP && getpeername(fd, (void *)&peer, &(socklen_t){sizeof peer}) == 0)
            shutdown(fd, SHUT_RDWR);
    }
    transfer(0, absent, LARGE, MPI_BYTE, LARGE);
}

static pthread_t main_thread;

static void add(void *in, void *inout, int *count, MPI_Datatype *type)
{
    CHECK(*type == MPI_INT && pthread_equal(pthread_self(), main_thread));
    for (int i = 0; i < *count; i++)
        ((int *)inout)[i] += ((int *)in)[i];
}

static void compute(double seconds)
{
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;)
        ;
}

/* The ranks return at any moment of the thread's work, and only they run their own function. */
static void coming_and_going(void)
{
    MPI_Op own;
    MPI_Op_create(add, 1, &own);
    unsigned seed = rank;
    for (int round = 0; round < 100; round++) {
        MPI_Request requests[3];
        unsigned char *out = patterned(LARGE / 8, round), *in = blank(LARGE / 8);
        set_terms(round);
        MPI_Irecv(in, LARGE / 8, MPI_BYTE, previous, 0, WORLD, &requests[0]);
        MPI_Isend(out, LARGE / 8, MPI_BYTE, next, 0, WORLD, &requests[1]);
        MPI_Iallreduce(terms, sums, WORDS, MPI_INT, round % 4 ? MPI_SUM : own, WORLD, &requests[2]);
        compute(rand_r(&seed) % (round % 2 ? 1000 : 12000) * 1e-6);
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
        check_sums(round);
        expect(in, LARGE / 8, round);
        free(out);
    }
    MPI_Op_free(&own);
}

int main(int argc, char **argv)
{
    int file = open(argv[1], O_RDWR | O_CREAT, 0600);
    CHECK(file >= 0 && ftruncate(file, sizeof *arrivals) == 0);
    arrivals = mmap(NULL, sizeof *arrivals, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    main_thread = pthread_self();
    begin(MPI_THREAD_SINGLE);
    absent = ranks - 1;
    messages();
    if (argc > 2) {
        compute(0.05);
        MPI_Recv(NULL, 0, MPI_BYTE, next, 1, WORLD, MPI_STATUS_IGNORE);
    }
    run(protected_buffer);
    run(backlog);
    run(collectives);
    run(window);
    run(coming_and_going);
    run(lost_connection);
    return end();
}
