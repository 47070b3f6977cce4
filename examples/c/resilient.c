/* A solver that outlives its ranks: heat spreads round a ring of cells, of which each rank owns a band.
 *
 * Every so many steps, each rank keeps a checkpoint of its band and gives a copy to its right
 * neighbour. When a rank dies, all go back to the checkpoint, and that neighbour adds the copy to its
 * own band. The answer is the same to the last bit.
 *
 *     mpicc -O2 resilient.c -o resilient
 *     mpirun --with-ft ulfm -n 4 ./resilient [RANK:STEP]...
 *
 * Each argument makes a rank kill itself at a step. You can also kill one from outside.
 */
#include <mpi.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

enum { CELLS = 4096, STEPS = 2000, STEPS_PER_CHECKPOINT = 100 };

/* Cells that follow each other round the ring. `heat[0]` and `heat[count + 1]` are the neighbours'. */
struct band {
    int first, count;
    double heat[CELLS + 2];
};

struct checkpoint {
    int step;
    struct band own, left;
    /* The answer so far, which does not depend on how the cells are divided. */
    double peak;
    uint64_t checksum;
};

static int fatal_step = -1;

static int neighbour(MPI_Comm comm, int direction)
{
    int rank, ranks;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    return (rank + direction + ranks) % ranks;
}

/* Sends in one direction, and receives from the other. Like all below, it returns whether it worked. */
static int shift(MPI_Comm comm, int direction, const void *out, void *in, int bytes)
{
    return MPI_Sendrecv(out, bytes, MPI_BYTE, neighbour(comm, direction), 0, in, bytes, MPI_BYTE,
                        neighbour(comm, -direction), 0, comm, MPI_STATUS_IGNORE) == MPI_SUCCESS;
}

static void initialise(struct band *band, int rank, int ranks)
{
    band->first = rank * CELLS / ranks;
    band->count = (rank + 1) * CELLS / ranks - band->first;
    for (int i = 0; i < band->count; i++)
        band->heat[i + 1] = (band->first + i) % 257 == 0 ? 1000 : 0;
}

/* Takes this rank's band from the checkpoint, and before it that of a left neighbour which has died. */
static int restore(MPI_Comm comm, const struct checkpoint *saved, struct band *band)
{
    int own_end = (saved->own.first + saved->own.count) % CELLS, left_end;
    if (!shift(comm, +1, &own_end, &left_end, sizeof left_end))
        return 0;
    *band = saved->own;
    if (left_end == saved->own.first)
        return 1;
    if (left_end != saved->left.first) {
        fprintf(stderr, "two neighbours have died at once, and a band is lost\n");
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    *band = saved->left;
    memcpy(&band->heat[band->count + 1], &saved->own.heat[1], saved->own.count * sizeof(double));
    band->count += saved->own.count;
    return 1;
}

static int advance(MPI_Comm comm, struct band *band, int first_step)
{
    double *heat = band->heat;
    for (int step = first_step; step < first_step + STEPS_PER_CHECKPOINT; step++) {
        if (step == fatal_step)
            raise(SIGKILL);
        if (!shift(comm, +1, &heat[band->count], &heat[0], sizeof *heat) ||
            !shift(comm, -1, &heat[1], &heat[band->count + 1], sizeof *heat))
            return 0;
        double before = heat[0];
        for (int i = 1; i <= band->count; i++) {
            double old = heat[i];
            heat[i] = (before + 2 * old + heat[i + 1]) / 4;
            before = old;
        }
    }
    return 1;
}

/* Completes a checkpoint that has this rank's band. */
static int share(MPI_Comm comm, struct checkpoint *next)
{
    next->peak = next->checksum = 0;
    for (int i = 1; i <= next->own.count; i++) {
        uint64_t bits;
        memcpy(&bits, &next->own.heat[i], sizeof bits);
        next->checksum += bits;
        next->peak = next->own.heat[i] > next->peak ? next->own.heat[i] : next->peak;
    }
    return shift(comm, +1, &next->own, &next->left, sizeof next->own) &&
           MPI_Allreduce(MPI_IN_PLACE, &next->peak, 1, MPI_DOUBLE, MPI_MAX, comm) == MPI_SUCCESS &&
           MPI_Allreduce(MPI_IN_PLACE, &next->checksum, 1, MPI_UINT64_T, MPI_SUM, comm) == MPI_SUCCESS;
}

int main(int argc, char **argv)
{
    static struct checkpoint saved, next;
    MPI_Comm comm;
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int i = 1; i < argc; i++) {
        int victim, step;
        if (sscanf(argv[i], "%d:%d", &victim, &step) != 2) {
            fprintf(stderr, "\"%s\" is not RANK:STEP; write 2:950, for example\n", argv[i]);
            MPI_Abort(MPI_COMM_WORLD, 2);
        }
        fatal_step = victim == rank ? step : fatal_step;
    }
    initialise(&saved.own, rank, ranks);
    initialise(&saved.left, neighbour(MPI_COMM_WORLD, -1), ranks);

    /* The default handler would end the job. New communicators inherit this one. */
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    /* Unlike a duplicate, this succeeds on all ranks even if one is dying. */
    MPIX_Comm_shrink(MPI_COMM_WORLD, &comm);

    while (saved.step < STEPS) {
        next.step = saved.step + STEPS_PER_CHECKPOINT;
        int worked = restore(comm, &saved, &next.own) && advance(comm, &next.own, saved.step) &&
                     share(comm, &next);
        /* Other ranks may be waiting for this one, and know of no death. */
        if (!worked)
            MPIX_Comm_revoke(comm);
        /* All ranks take the new checkpoint, or none does. */
        if (MPIX_Comm_agree(comm, &worked) == MPI_SUCCESS && worked) {
            saved = next;
        } else {
            MPI_Comm broken = comm;
            MPIX_Comm_shrink(broken, &comm);
            MPI_Comm_free(&broken);
        }
    }

    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    if (rank == 0)
        printf("peak %.15g, checksum %016llx\nranks left: %d\n", saved.peak,
               (unsigned long long)saved.checksum, ranks);
    MPI_Comm_free(&comm);
    MPI_Finalize();
    return 0;
}
