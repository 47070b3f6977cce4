/* Two jobs of one process each join over a socket, which they can use afterwards. */
#include "joined.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void)
{
    int ends[2], status = 0;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0)
        return 1;
    int is_child = fork() == 0, own = ends[is_child];
    close(ends[!is_child]);
    begin(MPI_THREAD_SINGLE);

    MPI_Comm inter;
    char byte;
    MPI_Comm_join(own, &inter);
    CHECK(write(own, "!", 1) == 1 && read(own, &byte, 1) == 1 && byte == '!');
    exchange(inter);
    expect_transport(inter, 0, "sm");
    MPI_Comm_disconnect(&inter);
    end();
    if (!is_child)
        wait(&status);
    return status != 0;
}
