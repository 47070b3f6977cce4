/* Rank 0 waits in MPI, rank 1 computes, rank 2 waits in epoll_wait, which a stop would interrupt,
   and rank 3 waits on two threads. SIGUSR1 ends it all. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

static volatile sig_atomic_t is_over;

static void end(int signal)
{
    is_over = 1;
}

static void *listen(void *unused)
{
    MPI_Recv(NULL, 0, MPI_INT, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* listen */
    return NULL;
}

static void compute(void)
{
    while (!is_over) {} /* compute */
}

int main(void)
{
    int rank, level;
    pthread_t thread;
    signal(SIGUSR1, end);
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    printf("rank %d: pid %d on\n", rank, getpid());
    fflush(stdout);
    if (rank == 1) {
        compute(); /* main */
        MPI_Send(NULL, 0, MPI_INT, 3, 1, MPI_COMM_WORLD);
    }
    if (rank == 2)
        epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, -1); /* epoll */
    if (rank == 2 && !is_over)
        return 1;
    if (rank == 3)
        pthread_create(&thread, NULL, listen, NULL);
    MPI_Barrier(MPI_COMM_WORLD); /* barrier */
    if (rank == 3)
        pthread_join(thread, NULL);
    return MPI_Finalize();
}
