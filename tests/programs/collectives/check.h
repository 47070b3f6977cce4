/* What the collective tests share: recognisable data, and one call in any of its three forms. */
#include "../check.h"

enum { UNTOUCHED = -1 };
enum form { BLOCKING, NON_BLOCKING, PERSISTENT, FORMS };

/* Calls MPI_<Name>, MPI_I<name> or MPI_<Name>_init, as the program's variable `form` says, to its end. */
#define COLLECTIVE(Name, name, ...)                                                                \
    do {                                                                                           \
        MPI_Request request = MPI_REQUEST_NULL;                                                    \
        if (form == BLOCKING) {                                                                    \
            MPI_##Name(__VA_ARGS__);                                                               \
        } else if (form == NON_BLOCKING) {                                                         \
            MPI_I##name(__VA_ARGS__, &request);                                                    \
            MPI_Wait(&request, MPI_STATUS_IGNORE);                                                 \
        } else {                                                                                   \
            MPI_##Name##_init(__VA_ARGS__, MPI_INFO_NULL, &request);                               \
            MPI_Start(&request);                                                                   \
            MPI_Wait(&request, MPI_STATUS_IGNORE);                                                 \
            MPI_Request_free(&request);                                                            \
        }                                                                                          \
    } while (0)

/* Counts the cases, so that data left over from an earlier one is wrong. */
static int case_number;

/* The element at `index` of the block that goes `from` one rank `to` another. */
static inline int datum(int from, int to, int index)
{
    return (from * 1009 + to * 101 + index * 7 + case_number * 13) % 100003;
}

/* Room for `count` ints and a guard, all untouched. */
static inline int *fresh(int count)
{
    int *ints = malloc((count + 1) * sizeof *ints);
    for (int i = 0; i <= count; i++)
        ints[i] = UNTOUCHED;
    return ints;
}

/* Frees what `fresh` gave, checking its guard. */
static inline void release(int *ints, int count)
{
    CHECK(ints[count] == UNTOUCHED);
    free(ints);
}

static inline void fill(int *block, int count, int stride, int from, int to)
{
    for (int i = 0; i < count; i++)
        block[i * stride] = datum(from, to, i);
}

/* Whether `block` is as `fill` leaves it, gaps included. */
static inline int holds(const int *block, int count, int stride, int from, int to)
{
    for (int i = 0; i < count * stride; i++)
        if (block[i] != (i % stride ? UNTOUCHED : datum(from, to, i / stride)))
            return 0;
    return 1;
}
