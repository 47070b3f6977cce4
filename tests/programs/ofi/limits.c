/* limits [LONGEST]: goes up to and past each limit of the fabric's tags, and of its messages if they
 * are LONGEST bytes at most. Prints the largest tag, and how many communicators it could make. */
#include "../check.h"

enum { ENOUGH = 10000 };

static void exchange(MPI_Comm comm, int tag)
{
    int got = -1;
    MPI_Status status;
    MPI_Sendrecv(&tag, 1, MPI_INT, next, tag, &got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm,
                 &status);
    CHECK(got == tag && status.MPI_TAG == tag && status.MPI_SOURCE == previous);
}

static int check_tags(void)
{
    int *most, is_set;
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &most, &is_set);
    exchange(WORLD, *most);
    if (*most < INT32_MAX) {
        int code = MPI_Send(NULL, 0, MPI_INT, next, *most + 1, WORLD);
        CHECK(class_of(code) == MPI_ERR_TAG && strstr(message_of(code), "MPI_TAG_UB"));
        code = MPI_Recv(NULL, 0, MPI_INT, previous, *most + 1, WORLD, MPI_STATUS_IGNORE);
        CHECK(class_of(code) == MPI_ERR_TAG);
    }
    return *most;
}

static int check_communicators(void)
{
    static MPI_Comm comms[ENOUGH];
    static MPI_Request sends[ENOUGH];
    static int numbers[ENOUGH];
    int count = 0, code = MPI_SUCCESS;
    while (count < ENOUGH && (code = MPI_Comm_dup(WORLD, &comms[count])) == MPI_SUCCESS)
        count++;
    if (count < ENOUGH) {
        CHECK(strstr(message_of(code), "the fabric's tags hold no more"));
        MPI_Comm_free(&comms[count - 1]);
        CHECK(MPI_Comm_dup(WORLD, &comms[count - 1]) == MPI_SUCCESS);
    }
    /* If two shared a context, the later one would get the earlier one's message. */
    for (int index = 0; index < count; index++) {
        numbers[index] = index;
        MPI_Isend(&numbers[index], 1, MPI_INT, next, 0, comms[index], &sends[index]);
    }
    for (int index = count - 1, got; index >= 0; index--) {
        MPI_Recv(&got, 1, MPI_INT, previous, 0, comms[index], MPI_STATUS_IGNORE);
        CHECK(got == index);
    }
    MPI_Waitall(count, sends, MPI_STATUSES_IGNORE);
    return count;
}

/* The receive's buffer may be longer than any message. */
static void check_length(int longest)
{
    char *bytes = calloc(longest + 1, 1), got = 1;
    int code = MPI_Send(bytes, longest + 1, MPI_CHAR, next, 0, WORLD);
    CHECK(code != MPI_SUCCESS && strstr(message_of(code), "the provider takes"));
    CHECK(!MPI_Sendrecv(&got, 1, MPI_CHAR, next, 0, bytes, longest + 1, MPI_CHAR, previous, 0, WORLD,
                        MPI_STATUS_IGNORE));
    CHECK(bytes[0] == 1);
    free(bytes);
}

int main(int count, char **arguments)
{
    begin(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int most = check_tags(), communicators = check_communicators();
    if (count > 1)
        check_length(atoi(arguments[1]));
    if (rank == 0)
        printf("tags up to %d, %d communicators\n", most, communicators);
    return end();
}
