/* What the machine allows with no MPI: a cache line, and a polled loopback socket, bounced between
 * two pinned processes. Usage: floor MILLISECONDS. Prints "result NAME MICROSECONDS", one way. */
#define _GNU_SOURCE
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { BATCH = 256, STOP = 0 };

struct channel {
    const char *name;
    void (*send)(uint64_t);
    uint64_t (*receive)(uint64_t last_sent);
};

static _Atomic uint64_t *line;
static int connection;

static void require(bool condition, const char *what)
{
    if (!condition) {
        perror(what);
        exit(1);
    }
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void line_send(uint64_t value) { atomic_store_explicit(line, value, memory_order_release); }

static uint64_t line_receive(uint64_t last_sent)
{
    uint64_t value;
    while ((value = atomic_load_explicit(line, memory_order_acquire)) == last_sent) {
    }
    return value;
}

static void socket_send(uint64_t value)
{
    require(send(connection, &value, sizeof value, 0) == sizeof value, "send");
}

static uint64_t socket_receive(uint64_t last_sent)
{
    (void)last_sent;
    uint64_t value;
    ssize_t received;
    while ((received = recv(connection, &value, sizeof value, MSG_DONTWAIT)) < 0)
        require(errno == EAGAIN, "recv");
    require(received == sizeof value, "recv");
    return value;
}

static void echo(const struct channel *channel)
{
    uint64_t value = 1;
    while ((value = channel->receive(value)) != STOP)
        channel->send(++value);
}

static void measure(const struct channel *channel, double box)
{
    uint64_t value = 1;
    double seconds = 0;
    long trips = 0;
    for (int pass = 0; pass < 2; pass++) { /* the first warms up */
        double start = now();
        for (trips = 0; (seconds = now() - start) < (pass ? box : box / 4); trips += BATCH)
            for (int i = 0; i < BATCH; i++) {
                channel->send(++value);
                value = channel->receive(value);
            }
    }
    channel->send(STOP);
    printf("result %s %.6g\n", channel->name, seconds * 1e6 / trips / 2);
}

/* Binds to the `index`th processor that this process may use. */
static void pin(int index)
{
    cpu_set_t allowed, chosen;
    require(sched_getaffinity(0, sizeof allowed, &allowed) == 0, "sched_getaffinity");
    CPU_ZERO(&chosen);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && index-- == 0)
            CPU_SET(cpu, &chosen);
    require(sched_setaffinity(0, sizeof chosen, &chosen) == 0, "binding to two processors");
}

static void connect_pair(int ends[2])
{
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *generic = (struct sockaddr *)&address;
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    require(bind(listener, generic, length) == 0 && listen(listener, 1) == 0, "listen");
    require(getsockname(listener, generic, &length) == 0, "getsockname");
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    require(connect(ends[0], generic, length) == 0, "connect");
    ends[1] = accept(listener, NULL, NULL);
    for (int i = 0; i < 2; i++)
        require(setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "TCP_NODELAY");
}

int main(int argc, char **argv)
{
    const struct channel channels[] = {
        {"line", line_send, line_receive},
        {"socket", socket_send, socket_receive},
    };
    double box = (argc > 1 ? atof(argv[1]) : 40) / 1e3;
    int ends[2];
    connect_pair(ends);
    line = mmap(NULL, sizeof *line, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(line != MAP_FAILED, "mmap");
    *line = 1;

    pid_t child = fork();
    require(child >= 0, "fork");
    int side = child == 0;
    pin(side);
    connection = ends[side];
    for (size_t i = 0; i < sizeof channels / sizeof *channels; i++) {
        if (side == 0)
            measure(&channels[i], box);
        else
            echo(&channels[i]);
    }
    if (side == 0)
        wait(NULL);
    return 0;
}
