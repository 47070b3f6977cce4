/* The common blocks and variables of sentinels.h. */
#define _GNU_SOURCE
#include "sentinels.h"

#include <dlfcn.h>

/* As initialised data, a block makes GNU ld give a module no block of its own. The alignment is
   the largest that gfortran asks for. */
#define DEFINE(name)                                                      \
    struct name own_##name __attribute__((section(".data"), aligned(64))); \
    extern struct name name __attribute__((alias("own_" #name)));

#ifdef OPEN_MPI

#define DEFINE_BLOCK(type, name, length) DEFINE(mpi_fortran_##name##_)
OPEN_MPI_SENTINELS(DEFINE_BLOCK)

#else

DEFINE(mpipriv1_)
DEFINE(mpipriv2_)
DEFINE(mpiprivc_)
DEFINE(mpifcmb5_)
DEFINE(mpifcmb9_)
DEFINE(mpifcmba_)

#define DEFINE_BOUND(type, name, block, variable) type variable;
#define DEFINE_IN_MODULE(type, name, block) type GNU_VARIABLE(name), INTEL_VARIABLE(name);
BOUND_SENTINELS(DEFINE_BOUND)
MODULE_SENTINELS(DEFINE_IN_MODULE)

/* Profilers written in C learn the addresses from these, once they have called mpirinitf_. */
void *MPIR_F_MPI_BOTTOM = &mpipriv1_.bottom, *MPIR_F_MPI_IN_PLACE = &mpipriv1_.in_place;
void *MPIR_F_MPI_UNWEIGHTED = &mpifcmb5_, *MPIR_F_MPI_WEIGHTS_EMPTY = &mpifcmb9_;
int MPIR_F_NeedInit;

void mpirinitf_(void)
{
}

__attribute__((constructor)) static void tell_c_of_ignored_statuses(void)
{
    MPI_F_STATUS_IGNORE = mpipriv1_.status_ignore;
    MPI_F_STATUSES_IGNORE = mpipriv2_.statuses_ignore;
    MPI_F08_STATUS_IGNORE = (MPI_F08_status *)MPI_F_STATUS_IGNORE;
    MPI_F08_STATUSES_IGNORE = (MPI_F08_status *)MPI_F_STATUSES_IGNORE;
}

#endif

/* Modules from other linkers, or built against another MPI, have blocks all the same. The loader
   prefers this library's to theirs only once it is in the global scope. */
__attribute__((constructor)) static void publish_blocks(void)
{
    Dl_info library;
    if (dladdr(publish_blocks, &library))
        dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
}
