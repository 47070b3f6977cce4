/* The common blocks of Open MPI's Fortran sentinels, each with its type, name and length. */
#define OPEN_MPI_SENTINELS(each)                                                \
    each(char, argv_null, 1) each(char, argvs_null, 1) each(int, bottom, 1)     \
    each(int, errcodes_ignore, 1) each(int, in_place, 1)                        \
    each(int, status_ignore, 6) each(int, statuses_ignore, 6)                   \
    each(int, unweighted, 1) each(int, weights_empty, 1)
