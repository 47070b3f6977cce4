/* The common blocks of sentinels.h. */
#define _GNU_SOURCE
#include "sentinels.h"

#include <dlfcn.h>

/* As initialised data, a block makes GNU ld give a module no block of its own. The alignment is
   the largest that gfortran asks for. */
#define DEFINE(name)                                                      \
    struct name own_##name __attribute__((section(".data"), aligned(64))); \
    extern struct name name __attribute__((alias("own_" #name)))

DEFINE(mpipriv1_);
DEFINE(mpipriv2_);
DEFINE(mpiprivc_);
DEFINE(mpifcmb5_);
DEFINE(mpifcmb9_);
DEFINE(mpifcmba_);

/* Modules from other linkers, or built against MPICH, have blocks all the same. The loader prefers
   this library's to theirs only once it is in the global scope. */
__attribute__((constructor)) static void publish_blocks(void)
{
    Dl_info library;
    if (dladdr(&own_mpipriv1_, &library))
        dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);

    MPI_F_STATUS_IGNORE = mpipriv1_.status_ignore;
    MPI_F_STATUSES_IGNORE = mpipriv2_.statuses_ignore;
    MPI_F08_STATUS_IGNORE = (MPI_F08_status *)MPI_F_STATUS_IGNORE;
    MPI_F08_STATUSES_IGNORE = (MPI_F08_status *)MPI_F_STATUSES_IGNORE;
}
