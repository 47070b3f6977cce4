/* Rank 1, on host1, loses a link while all ranks count in rank 0's memory. The loss comes at a later
 * request in each window, so that it strikes every step of the locks and updates.
 * Arguments: the fault, the first and the last request, and optionally "hint". The faults are:
 *   refuse  the adapter does not take the request
 *   break   the request arrives or not, as the noise has it, and its connection breaks
 *   cut     the same, but the first port stays silent for good */
#define _GNU_SOURCE
#include "../windows/counting.h"
#include "standin/standin.h"
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>

enum { ROUNDS = 2 };

static const char *fault;
static _Atomic int countdown;

/* It takes the place of the stand-in's own. */
int standin_post_send(struct ibv_qp *pair, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
    __typeof__(standin_post_send) *post_send = dlsym(RTLD_NEXT, "standin_post_send");
    if (pair->qp_type != IBV_QPT_RC || request->opcode == IBV_WR_SEND || --countdown != 0)
        return post_send(pair, request, bad);
    if (strcmp(fault, "refuse") == 0)
        return *bad = request, EIO;
    standin_control("cut host1/mlx5_0:1");
    int outcome = post_send(pair, request, bad);
    if (strcmp(fault, "break") == 0) {
        ibv_modify_qp(pair, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
        standin_control("mend host1");
    }
    return outcome;
}

int main(int argc, char **argv)
{
    fault = argv[1];
    begin(MPI_THREAD_SINGLE);
    if (argc > 4)
        hint_single_intrinsic();
    for (int request = atoi(argv[2]); request <= atoi(argv[3]); request++) {
        sprintf(situation, "after a fault at request %d", request);
        open_window(request % KINDS, WORLD, CELLS);
        countdown = rank == 1 ? request : 0;
        count(ROUNDS);
        CHECK(countdown <= 0);
        check_counts(ROUNDS * ranks);
        close_window(request % KINDS);
    }
    return end();
}
