/* Constants such as MPI_IN_PLACE, which Fortran knows by their addresses in common blocks. */
#pragma once

#include <stdbool.h>

#include "mpi.h"

/* A module that was loaded with RTLD_LOCAL may have a block of its own. If that module brought in
   this library, `name` is the module's block; later modules use the library's, which is own_`name`. */
#define COMMON(name, members) \
    extern struct name { members } name; \
    extern struct name own_##name __attribute__((visibility("hidden")))
#define IN_BLOCK(block, member) (address == &block.member || address == &own_##block.member)
#define SENTINEL(name, test) static inline bool is_##name(const void *address) { return test; }

#ifdef OPEN_MPI

#include "../c/open_mpi_sentinels.h"

#define DECLARE(type, name, length)                    \
    COMMON(mpi_fortran_##name##_, type name[length];); \
    SENTINEL(name, IN_BLOCK(mpi_fortran_##name##_, name))
OPEN_MPI_SENTINELS(DECLARE)
SENTINEL(buffer_automatic, false)

#else

/* The blocks of shared.inc. */
COMMON(mpipriv1_, MPI_Fint bottom; MPI_Fint in_place; MPI_Fint status_ignore[MPI_F_STATUS_SIZE];);
COMMON(mpipriv2_, MPI_Fint statuses_ignore[MPI_F_STATUS_SIZE]; MPI_Fint errcodes_ignore;);
COMMON(mpiprivc_, char argvs_null; char argv_null;);
COMMON(mpifcmb5_, MPI_Fint unweighted;);
COMMON(mpifcmb9_, MPI_Fint weights_empty;);
COMMON(mpifcmba_, MPI_Fint buffer_automatic;);

/* MPICH's mpi_f08 has variables instead: four with names for C, and the rest in a module. */
#define BOUND_SENTINELS(each)                                                   \
    each(MPI_Fint, bottom, mpipriv1_, MPIR_F08_MPI_BOTTOM)                      \
    each(MPI_Fint, in_place, mpipriv1_, MPIR_F08_MPI_IN_PLACE)                  \
    each(MPI_Status, status_ignore, mpipriv1_, MPIR_F08_MPI_STATUS_IGNORE_OBJ)  \
    each(MPI_Status, statuses_ignore, mpipriv2_, MPIR_F08_MPI_STATUSES_IGNORE_OBJ)
#define MODULE_SENTINELS(each)                                                       \
    each(char, argv_null, mpiprivc_) each(char, argvs_null, mpiprivc_)               \
    each(MPI_Fint, errcodes_ignore, mpipriv2_) each(MPI_Fint, unweighted, mpifcmb5_) \
    each(MPI_Fint, weights_empty, mpifcmb9_) each(MPI_Fint, buffer_automatic, mpifcmba_)
#define GNU_VARIABLE(name) __mpi_f08_link_constants_MOD_mpi_##name
#define INTEL_VARIABLE(name) mpi_f08_link_constants_mp_mpi_##name##_

#define DECLARE_BOUND(type, name, block, variable) \
    extern type variable;                          \
    SENTINEL(name, IN_BLOCK(block, name) || address == &variable)
#define DECLARE_IN_MODULE(type, name, block)                                   \
    extern type GNU_VARIABLE(name), INTEL_VARIABLE(name);                      \
    SENTINEL(name, IN_BLOCK(block, name) || address == &GNU_VARIABLE(name) || \
                       address == &INTEL_VARIABLE(name))
BOUND_SENTINELS(DECLARE_BOUND)
MODULE_SENTINELS(DECLARE_IN_MODULE)

#endif

/* Each gives the C constant for a Fortran one; any other address stays as it is. */
static inline void *c_buffer(void *address)
{
    if (is_in_place(address)) return MPI_IN_PLACE;
    if (is_bottom(address)) return MPI_BOTTOM;
    return address;
}

static inline void *c_attached_buffer(void *address)
{
    return is_buffer_automatic(address) ? MPI_BUFFER_AUTOMATIC : c_buffer(address);
}

static inline void *c_statuses(void *address)
{
    if (is_status_ignore(address)) return MPI_STATUS_IGNORE;
    if (is_statuses_ignore(address)) return MPI_STATUSES_IGNORE;
    return address;
}

static inline void *c_integers(void *address)
{
    if (is_errcodes_ignore(address)) return MPI_ERRCODES_IGNORE;
    if (is_unweighted(address)) return MPI_UNWEIGHTED;
    if (is_weights_empty(address)) return MPI_WEIGHTS_EMPTY;
    return address;
}
