/* Constants such as MPI_IN_PLACE, which Fortran knows by their addresses in common blocks. */
#pragma once

#include "mpi.h"

/* A module that was loaded with RTLD_LOCAL may have a block of its own. If that module brought in
   this library, `name` is the module's block; later modules use the library's, which is own_`name`. */
#define COMMON(name, members) \
    extern struct name { members } name; \
    extern struct name own_##name __attribute__((visibility("hidden")))
#define IS(address, block, member) \
    ((void *)(address) == &block.member || (void *)(address) == &own_##block.member)

/* The blocks of shared.inc. */
COMMON(mpipriv1_, MPI_Fint bottom; MPI_Fint in_place; MPI_Fint status_ignore[MPI_F_STATUS_SIZE];);
COMMON(mpipriv2_, MPI_Fint statuses_ignore[MPI_F_STATUS_SIZE]; MPI_Fint errcodes_ignore;);
COMMON(mpiprivc_, char argvs_null; char argv_null;);
COMMON(mpifcmb5_, MPI_Fint unweighted;);
COMMON(mpifcmb9_, MPI_Fint weights_empty;);
COMMON(mpifcmba_, MPI_Fint buffer_automatic;);

/* Each gives the C constant for a Fortran one; any other address stays as it is. */
static inline void *c_buffer(void *address)
{
    if (IS(address, mpipriv1_, in_place)) return MPI_IN_PLACE;
    if (IS(address, mpipriv1_, bottom)) return MPI_BOTTOM;
    if (IS(address, mpifcmba_, buffer_automatic)) return MPI_BUFFER_AUTOMATIC;
    return address;
}

static inline void *c_statuses(void *address)
{
    if (IS(address, mpipriv1_, status_ignore)) return MPI_STATUS_IGNORE;
    if (IS(address, mpipriv2_, statuses_ignore)) return MPI_STATUSES_IGNORE;
    return address;
}

static inline void *c_integers(void *address)
{
    if (IS(address, mpipriv2_, errcodes_ignore)) return MPI_ERRCODES_IGNORE;
    if (IS(address, mpifcmb5_, unweighted)) return MPI_UNWEIGHTED;
    if (IS(address, mpifcmb9_, weights_empty)) return MPI_WEIGHTS_EMPTY;
    return address;
}
