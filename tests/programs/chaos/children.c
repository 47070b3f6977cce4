/* children COMMAND: forks, and runs the command, between rounds of traffic and in mid-transfer. */
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "traffic.h"

static int inheritable_descriptors(void)
{
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    for (struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.' && !(fcntl(atoi(entry->d_name), F_GETFD) & FD_CLOEXEC);
    closedir(folder);
    return count;
}

static void traffic(void)
{
    for (int round = 0; round < 3; round++) {
        exchange_messages();
        run_collectives();
        access_window();
    }
}

static void expect_success(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* The child overwrites its copies of both buffers, and runs the library's exit handlers. */
static void fork_in_mid_transfer(const char *command)
{
    unsigned char *sent = patterned(MAX_SIZE, rank), *received = blank(MAX_SIZE);
    MPI_Request requests[2];
    MPI_Irecv(received, MAX_SIZE, MPI_BYTE, previous, 0, WORLD, &requests[0]);
    MPI_Isend(sent, MAX_SIZE, MPI_BYTE, next, 0, WORLD, &requests[1]);
    pid_t child = fork();
    if (child == 0) {
        explicit_bzero(sent, MAX_SIZE);
        explicit_bzero(received, MAX_SIZE);
        exit(0);
    }
    expect_success(child);
    CHECK(system(command) == 0);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    expect(received, MAX_SIZE, previous);
    free(sent);
    MPI_Barrier(WORLD);
}

int main(int argc, char **argv)
{
    int inheritable = inheritable_descriptors(), leash[2];
    begin(MPI_THREAD_SINGLE);
    model_begin(2);
    traffic();
    CHECK(inheritable_descriptors() <= inheritable);

    /* This child holds copies of all sockets and shared memory until after MPI_Finalize. */
    CHECK(pipe(leash) == 0);
    pid_t lingering = fork();
    if (lingering == 0) {
        close(leash[1]);
        exit(read(leash[0], leash, 1));
    }
    fork_in_mid_transfer(argv[1]);
    traffic();
    model_end();
    end();
    close(leash[1]);
    expect_success(lingering);
    return 0;
}
