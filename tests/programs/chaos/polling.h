/* A token goes round the ranks, each of which awaits it in a loop of calls that never block. */

enum Loop { PROBING, TESTING, TESTING_SOME, ASKING, OWN_WINDOW, LOOPS };

static void poll_for_message(enum Loop loop, int size, const void *content)
{
    unsigned char *room = blank(size);
    MPI_Request request;
    int done = 0, index;
    while (loop == PROBING && !done)
        MPI_Iprobe(previous, TAGS, WORLD, &done, MPI_STATUS_IGNORE);
    MPI_Irecv(room, size, MPI_BYTE, previous, TAGS, WORLD, &request);
    while (!done) {
        if (loop == TESTING)
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        else if (loop == TESTING_SOME)
            MPI_Testsome(1, &request, &done, &index, MPI_STATUSES_IGNORE);
        else
            MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    SAME(room, content, size);
    free(room);
}

/* As in a queue lock, each rank looks only at its own memory. */
static void pass_through_window(void)
{
    int own = 0, *flag = &own, seen = 0;
    MPI_Win window;
    if (plan(2))
        MPI_Win_allocate(sizeof own, sizeof own, MPI_INFO_NULL, WORLD, &flag, &window);
    else
        MPI_Win_create(flag, sizeof own, sizeof own, MPI_INFO_NULL, WORLD, &window);
    *flag = 0;
    MPI_Win_lock_all(0, window);
    MPI_Barrier(WORLD);
    while (rank != 0 && !seen) {
        MPI_Fetch_and_op(NULL, &seen, MPI_INT, rank, 0, MPI_NO_OP, window);
        MPI_Win_flush(rank, window);
    }
    CHECK(seen++ == rank);
    dawdle();
    MPI_Accumulate(&seen, 1, MPI_INT, next, 0, 1, MPI_INT, MPI_REPLACE, window);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

static void pass_token(void)
{
    enum Loop loop = plan(LOOPS);
    if (loop == OWN_WINDOW)
        return pass_through_window();
    int size = plan_size(MAX_POWER - 3);
    const void *content = plan_content();
    /* Keeps the token from the wildcards of an earlier round. */
    MPI_Barrier(WORLD);
    if (rank != 0)
        poll_for_message(loop, size, content);
    dawdle();
    MPI_Ssend(content, size, MPI_BYTE, next, TAGS, WORLD);
    if (rank == 0)
        poll_for_message(loop, size, content);
}
