/* MPI_Op_create of mpi_f08: see convert.h. */
#define _GNU_SOURCE
#include "convert.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

/* Whether the file that holds `procedure` knows a module of MPI's by Intel's name for it. */
static bool is_from_intels_compiler(void *procedure)
{
    Dl_info info;
    struct link_map *file;
    if (!dladdr1(procedure, &info, (void **)&file, RTLD_DL_LINKMAP))
        return false;
    const char *names = NULL, mark[] = "_mp_mpi_";
    size_t length = 0;
    for (ElfW(Dyn) *entry = file->l_ld; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_STRTAB)
            names = (const char *)entry->d_un.d_ptr;
        if (entry->d_tag == DT_STRSZ)
            length = entry->d_un.d_val;
    }
    /* Some loaders leave the entry relative to the file. */
    if ((ElfW(Addr))names < file->l_addr)
        names += file->l_addr;
    return memmem(names, length, mark, strlen(mark));
}

/* A default integer is the low half of `count`, on little-endian machines. */
static void call_by_reference(void *in, void *inout, MPI_Count count, MPI_Datatype datatype,
                              void *state)
{
    void (*procedure)(void **, void **, MPI_Count *, MPI_Datatype *) = state;
    procedure(&in, &inout, &count, &datatype);
}

#define CREATE(name, function)                                                                \
    int name(int create(function *, int, MPI_Op *), void *procedure, int commute, MPI_Op *op) \
    {                                                                                         \
        if (!is_from_intels_compiler(procedure))                                              \
            return create(procedure, commute, op);                                            \
        return PMPIX_Op_create_x(call_by_reference, NULL, commute, procedure, op);            \
    }
CREATE(create_f08_op, MPI_User_function)
CREATE(create_f08_op_c, MPI_User_function_c)
