/* A client joins three ranks, and dies while it shares windows with them. With no argument this is
 * the server; the client's is the port. */
#include "windows.h"
#include <signal.h>
#include <sys/mman.h>

enum { CLIENT = 3, ROUNDS = 20 };
/* What the client holds of a window when it dies. */
enum use { NOTHING, EXCLUSIVE, SHARED, UPDATE, USES };

#define WORKS(call) CHECK((call) == MPI_SUCCESS)
#define FAILS(call) CHECK(class_of(call) == MPI_ERR_PROC_ABORTED)

static void die(int cause)
{
    (void)cause;
    raise(SIGKILL);
}

/* Its operand cannot be read, so it dies inside the update. */
static void die_updating(void)
{
    signal(SIGSEGV, die);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
    void *unreadable = mmap(NULL, sizeof(int), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MPI_Accumulate(unreadable, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, win);
}

static void take_turns(int target)
{
    for (int round = 0; round < ROUNDS; round++) {
        WORKS(MPI_Win_lock(round % 3 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, target, 0, win));
        add(1, target, 0);
        usleep(300);
        WORKS(MPI_Win_unlock(target, win));
    }
    MPI_Barrier(WORLD);
    CHECK(rank != target || cells[0] == ranks * ROUNDS);
}

static MPI_Group group_of(int first, int second)
{
    MPI_Group all, pair;
    MPI_Win_get_group(win, &all);
    MPI_Group_incl(all, 2, (int[]){first, second}, &pair);
    return pair;
}

static void active_epochs_fail(void)
{
    FAILS(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    WORKS(MPI_Win_post(group_of(CLIENT, previous), 0, win));
    FAILS(MPI_Win_start(group_of(CLIENT, next), 0, win));
    FAILS(MPI_Win_wait(win));
}

static void each_request_fails(void)
{
    int got[2];
    MPI_Request requests[2];
    WORKS(MPI_Win_lock(MPI_LOCK_SHARED, CLIENT, MPI_MODE_NOCHECK, win));
    for (int i = 0; i < 2; i++)
        WORKS(MPI_Rget(&got[i], 1, MPI_INT, CLIENT, 0, 1, MPI_INT, win, &requests[i]));
    for (int i = 0; i < 2; i++)
        FAILS(MPI_Wait(&requests[i], MPI_STATUS_IGNORE));
    FAILS(MPI_Win_unlock(CLIENT, win));
}

static void survive(enum use use, int is_mapped)
{
    int one = 1, before;
    if (use == EXCLUSIVE) {
        FAILS(MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win));
        FAILS(MPI_Win_lock_all(0, win));
        take_turns(0);
    } else if (use == SHARED) {
        FAILS(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win));
        WORKS(MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win));
        WORKS(MPI_Win_unlock(1, win));
    } else if (use == UPDATE && is_mapped) {
        WORKS(MPI_Win_lock_all(0, win));
        FAILS(MPI_Fetch_and_op(&one, &before, MPI_INT, 0, 0, MPI_SUM, win));
        add(1, 1, 0);
        WORKS(MPI_Win_unlock_all(win));
    } else if (use == NOTHING) {
        take_turns(0);
        active_epochs_fail();
        if (!is_mapped)
            each_request_fails();
    }
    FAILS(MPI_Win_free(&win));
    CHECK(win == MPI_WIN_NULL);
}

int main(int argc, char **argv)
{
    char port[MPI_MAX_PORT_NAME];
    int is_client = argc > 1, *memories[KINDS][USES];
    MPI_Win windows[KINDS][USES];
    begin(MPI_THREAD_SINGLE);
    if (!is_client)
        announce(port);
    MPI_Comm inter = is_client ? connect_to(argv[1], WORLD) : accept_at(port, WORLD);
    MPI_Comm all = merge(inter, is_client);
    const char *transport = transport_to(inter, 0);
    for (enum kind kind = 0; kind < KINDS; kind++)
        for (enum use use = 0; use < USES; use++) {
            open_window(kind, all, 1);
            MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
            if (is_client && (use == EXCLUSIVE || use == SHARED))
                MPI_Win_lock(use == SHARED ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, 1, 0, win);
            windows[kind][use] = win, memories[kind][use] = cells;
        }
    /* It dies only once every survivor is past the last collective. */
    for (int peer = 0; is_client && peer < CLIENT; peer++)
        MPI_Recv(NULL, 0, MPI_INT, peer, 0, inter, MPI_STATUS_IGNORE);
    if (is_client)
        die_updating();
    MPI_Send(NULL, 0, MPI_INT, 0, 0, inter);

    /* These waits begin before the death is known. */
    MPI_Barrier(WORLD);
    FAILS(rank == 0 ? MPI_Win_fence(MPI_MODE_NOSUCCEED, windows[CREATE][UPDATE])
                    : MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, windows[rank - 1][EXCLUSIVE]));
    for (enum kind kind = 0; kind < KINDS; kind++)
        for (enum use use = 0; use < USES; use++) {
            win = windows[kind][use], cells = memories[kind][use];
            survive(use, kind == ALLOCATE && strcmp(transport, "sm") == 0);
        }
    MPI_Comm_disconnect(&all);
    MPI_Comm_disconnect(&inter);
    return end();
}
