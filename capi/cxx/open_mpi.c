/* What only Open MPI's header leaves to the library. */

void construct_comm(Object *self) { *self = (Object){VPTR_Comm, .comm = MPI_COMM_NULL}; }
void copy_comm(Object *self, const Object *other) { *self = (Object){VPTR_Comm, .comm = other->comm}; }

RETURNS_OBJECT(spawn_multiple_with_codes)
(Result result, const Object *self, int count, char **commands, char ***argvs, const int *maxprocs,
 const Object *infos, int root, int *codes)
{
    Object *children = place(result, VPTR_Intercomm);
    int rank = MPI_UNDEFINED;
    PMPI_Comm_rank(self->comm, &rank);
    int known = rank == root && infos ? count : 0;
    TEMPORARY(MPI_Info, handles, known);
    for (int i = 0; i < known; i++)
        handles[i] = infos[i].info;
    MPI_Comm_spawn_multiple(count, commands, argvs, maxprocs, infos ? handles : NULL, root,
                            self->comm, &children->comm, codes);
    return children;
}

RETURNS_OBJECT(spawn_multiple)
(Result result, const Object *self, int count, char **commands, char ***argvs, const int *maxprocs,
 const Object *infos, int root)
{
    return BODY_OF(spawn_multiple_with_codes)(result, self, count, commands, argvs, maxprocs, infos,
                                              root, MPI_ERRCODES_IGNORE);
}

/* The header's Op::Init creates an operation with the first function, then calls the second. */

void ompi_mpi_cxx_op_intercept(void *in, void *inout, int *count, MPI_Datatype *datatype)
{
    require(false, "were given no function for an operation; create it with MPI::Op::Init");
}

void ompi_op_set_cxx_callback(MPI_Op op, Reduction *function)
{
    MPIR_Op_set_function_x(op, function ? reduce : NULL, function);
}

#define KEYVAL(kind, Kind)                                                                         \
    int create_##kind##_keyval(MPI_Comm_copy_attr_function *c_copy,                                \
                               MPI_Comm_delete_attr_function *c_delete, CopyAttribute *copy,       \
                               DeleteAttribute *delete, void *state, int *keyval)                  \
    {                                                                                              \
        Keyval key = {wrap_##kind, copy, delete, state, c_copy, c_delete};                         \
        return CREATE_KEYVAL(Kind, key, keyval);                                                   \
    }

KEYVAL(comm, Comm)
KEYVAL(type, Type)
KEYVAL(win, Win)

#define DATAREP(name, Read, read_in, Write, write_in)                                              \
    void register_datarep_##name(const char *datarep, Read *read, Write *write, FileExtent *extent,\
                                 void *state)                                                      \
    {                                                                                              \
        add_datarep(datarep, (Datarep){{.read_in = read}, {.write_in = write}, extent, state});    \
    }

DATAREP(reading_in_c, MPI_Datarep_conversion_function, c, Convert, cxx)
DATAREP(writing_in_c, Convert, cxx, MPI_Datarep_conversion_function, c)
DATAREP(converting_in_c, MPI_Datarep_conversion_function, c, MPI_Datarep_conversion_function, c)
