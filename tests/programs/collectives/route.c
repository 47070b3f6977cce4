/* Shows which components run an allreduce. It prints the order in which the ranks are combined,
 * counting from 1, and whether any operand lay in shared memory. */
#include "check.h"

static int saw_shared;

static int is_shared(const void *address)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    unsigned long start, end;
    char permissions[5];
    int shared = 0;
    while (fscanf(maps, "%lx-%lx %4s%*[^\n]", &start, &end, permissions) == 3)
        if (start <= (unsigned long)address && (unsigned long)address < end)
            shared = permissions[3] == 's';
    fclose(maps);
    return shared;
}

/* Writes the left operand's digits before the right one's. */
static void join_digits(void *left, void *right, int *count, MPI_Datatype *type)
{
    CHECK(*count == 1 && *type == MPI_INT);
    int shifted = *(int *)left;
    for (int rest = *(int *)right; rest > 0; rest /= 10)
        shifted *= 10;
    *(int *)right += shifted;
    saw_shared |= is_shared(left);
}

int main(void)
{
    int order;
    MPI_Op op;
    begin(MPI_THREAD_SINGLE);
    /* Calling it commutative lets a component choose the order. */
    MPI_Op_create(join_digits, 1, &op);
    for (int call = 0, digit = rank + 1; call < 5; call++)
        MPI_Allreduce(&digit, &order, 1, MPI_INT, op, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &saw_shared, 1, MPI_INT, MPI_MAX, WORLD);
    if (rank == 0)
        printf("%d %s\n", order, saw_shared ? "shared" : "messages");
    MPI_Op_free(&op);
    return MPI_Finalize();
}
