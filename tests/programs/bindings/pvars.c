/* The traffic counters as performance variables. */
#include "check.h"

#include <unistd.h>

#define MESSAGES MPI_T_PVAR_CLASS_COUNTER
#define BYTES MPI_T_PVAR_CLASS_AGGREGATE
#define OK(call) CHECK((call) == MPI_SUCCESS)

typedef unsigned long long figure;
static MPI_T_pvar_session session;

static MPI_T_pvar_handle start(const char *name, int class, int expected)
{
    int index, count;
    MPI_T_pvar_handle handle;
    OK(MPI_T_pvar_get_index(name, class, &index));
    OK(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count));
    OK(MPI_T_pvar_start(session, handle));
    CHECK(count == expected);
    return handle;
}

static figure value(MPI_T_pvar_handle handle, int index)
{
    figure values[64];
    OK(MPI_T_pvar_read(session, handle, values));
    return values[index];
}

static void pass_on(int bytes)
{
    static char out[1 << 20], in[1 << 20];
    MPI_Sendrecv(out, bytes, MPI_CHAR, next, 0, in, bytes, MPI_CHAR, previous, 0, WORLD, MPI_STATUS_IGNORE);
}

static void all_are_described(void)
{
    int count, category, members, indices[64];
    OK(MPI_T_pvar_get_num(&count));
    OK(MPI_T_category_get_index("traffic", &category));
    OK(MPI_T_category_get_info(category, NULL, NULL, NULL, NULL, NULL, &members, NULL));
    OK(MPI_T_category_get_pvars(category, 64, indices));
    CHECK(count == 11 && members == count);
    for (int i = 0; i < count; i++) {
        char name[64];
        int length = sizeof name, help = 0, class, binding, continuous, found;
        MPI_Datatype type;
        OK(MPI_T_pvar_get_info(indices[i], name, &length, NULL, &class, &type, NULL, NULL, &help,
                               &binding, NULL, &continuous, NULL));
        CHECK(type == (class == MPI_T_PVAR_CLASS_TIMER ? MPI_DOUBLE : MPI_UNSIGNED_LONG_LONG));
        CHECK(help > 20 && binding == MPI_T_BIND_NO_OBJECT && !continuous);
        CHECK(MPI_T_pvar_get_index(name, class, &found) == MPI_SUCCESS && found == i);
        CHECK(MPI_T_pvar_get_index(name, MPI_T_PVAR_CLASS_STATE, &found) == MPI_T_ERR_INVALID_NAME);
    }
}

static void messages_are_counted(void)
{
    MPI_T_pvar_handle bytes = start("traffic_bytes_sent", BYTES, 1);
    MPI_T_pvar_handle peers = start("traffic_messages_sent_by_peer", MESSAGES, ranks);
    MPI_T_pvar_handle sizes = start("traffic_messages_by_size", MESSAGES, 64);
    pass_on(8), pass_on(7), pass_on(1 << 20);
    CHECK(value(bytes, 0) == 15 + (1 << 20) && value(sizes, 4) == 2 && value(sizes, 21) == 1);
    for (int peer = 0; peer < ranks; peer++)
        CHECK(value(peers, peer) == (peer == next ? 3 : 0));

    figure taken, written = 100;
    OK(MPI_T_pvar_stop(session, bytes));
    pass_on(1);
    CHECK(value(bytes, 0) == 15 + (1 << 20) && value(peers, next) == 4);
    OK(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES));
    pass_on(2);
    OK(MPI_T_pvar_readreset(session, bytes, &taken));
    pass_on(3);
    CHECK(taken == 17 + (1 << 20) && value(bytes, 0) == 3);
    OK(MPI_T_pvar_write(session, bytes, &written));
    OK(MPI_T_pvar_reset(session, peers));
    pass_on(4);
    CHECK(value(bytes, 0) == 104 && value(peers, next) == 1);

    MPI_T_pvar_handle freed = bytes;
    CHECK(MPI_T_pvar_handle_free(session, &bytes) == MPI_SUCCESS && bytes == MPI_T_PVAR_HANDLE_NULL);
    CHECK(MPI_T_pvar_read(session, freed, &taken) == MPI_T_ERR_INVALID_HANDLE);
    CHECK(MPI_T_pvar_read(session, MPI_T_PVAR_ALL_HANDLES, &taken) == MPI_T_ERR_INVALID_HANDLE);
    CHECK(MPI_T_pvar_read(MPI_T_PVAR_SESSION_NULL, peers, &taken) == MPI_T_ERR_INVALID_SESSION);
    CHECK(MPI_T_pvar_read(session, peers, NULL) == MPI_T_ERR_INVALID);
}

static void reads_are_counted(void)
{
    char *base, copy[40];
    MPI_Win window;
    MPI_Win_allocate(sizeof copy, 1, MPI_INFO_NULL, WORLD, &base, &window);
    MPI_Win_lock_all(0, window);
    MPI_T_pvar_handle fetched = start("traffic_bytes_fetched_by_peer", BYTES, ranks);
    MPI_Get(copy, sizeof copy, MPI_CHAR, next, 0, sizeof copy, MPI_CHAR, window);
    MPI_Win_unlock_all(window);
    CHECK(value(fetched, next) == sizeof copy);
    MPI_Win_free(&window);
}

static void waits_are_timed(void)
{
    double seconds = 0, began = MPI_Wtime();
    MPI_T_pvar_handle waited = start("traffic_wait_time", MPI_T_PVAR_CLASS_TIMER, 1);
    /* On a loaded host, a round may pass in which rank 0 is the late one. */
    for (int is_done = ranks == 1; !is_done; MPI_Bcast(&is_done, 1, MPI_INT, 0, WORLD)) {
        usleep(rank == 0 ? 0 : 20000);
        MPI_Barrier(WORLD);
        OK(MPI_T_pvar_read(session, waited, &seconds));
        is_done = seconds > 0.01;
    }
    CHECK(seconds <= MPI_Wtime() - began);
}

int main(void)
{
    int number;
    MPI_T_pvar_handle early = MPI_T_PVAR_HANDLE_NULL;
    CHECK(MPI_T_pvar_get_num(&number) == MPI_T_ERR_NOT_INITIALIZED);
    OK(MPI_T_init_thread(MPI_THREAD_SINGLE, &number));
    OK(MPI_T_pvar_session_create(&session));
    CHECK(MPI_T_pvar_handle_alloc(session, -1, NULL, &early, &number) == MPI_T_ERR_INVALID_INDEX);
    OK(MPI_T_pvar_get_index("traffic_bytes_sent_by_peer", BYTES, &number));
    CHECK(MPI_T_pvar_handle_alloc(session, number, NULL, &early, &number) != MPI_SUCCESS);
    /* One rank asks before MPI starts, and the others when they have already communicated. */
    if (atoi(getenv("PMI_RANK")) == 0)
        early = start("traffic_bytes_sent", BYTES, 1);
    begin(MPI_THREAD_SINGLE);
    pass_on(1000);
    CHECK(rank != 0 || value(early, 0) >= 1000);
    all_are_described();
    messages_are_counted();
    reads_are_counted();
    waits_are_timed();
    OK(MPI_T_finalize());
    return finish();
}
