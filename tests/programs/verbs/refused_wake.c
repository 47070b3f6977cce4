/* Rank 0's adapter refuses the request that would wake rank 1 after a write into its ring. Rank 0
 * then has to answer a synchronous send, so its next frame is not the one that it wrote. */
#define _GNU_SOURCE
#include "../p2p/check.h"
#include "standin/standin.h"
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <unistd.h>

enum { WARM_UP = 100, ROUNDS = 3 };

static _Atomic int refuses;

/* It takes the place of the stand-in's own. */
int standin_post_send(struct ibv_qp *pair, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
    __typeof__(standin_post_send) *post_send = dlsym(RTLD_NEXT, "standin_post_send");
    if (pair->qp_type != IBV_QPT_RC || request->num_sge || !atomic_exchange(&refuses, 0))
        return post_send(pair, request, bad);
    /* Rank 1 has time to take the frame. */
    usleep(1200000);
    return *bad = request, EIO;
}

int main(void)
{
    begin(MPI_THREAD_SINGLE);
    for (int round = 0, word; round < WARM_UP + ROUNDS; round++) {
        MPI_Request requests[2];
        MPI_Status statuses[2];
        if (rank == 0 && round == WARM_UP) {
            CHECK(standin_counter("writes") > 0);
            usleep(200000);
            refuses = 1;
        }
        if (rank == 0)
            MPI_Isend(&round, 1, MPI_INT, 1, 0, WORLD, &requests[0]);
        else
            MPI_Issend(&round, 1, MPI_INT, 0, 0, WORLD, &requests[0]);
        MPI_Irecv(&word, 1, MPI_INT, 1 - rank, 0, WORLD, &requests[1]);
        MPI_Waitall(2, requests, statuses);
        CHECK(word == round);
    }
    return end();
}
