/* Calling a program's C++ callbacks, which take objects where C's take handles. */

/* The handles of communicators, datatypes and windows have one C type in each library. */
typedef MPI_Comm Handle;
typedef Object Wrap(Handle handle);

static Object wrap_type(Handle type) { return (Object){VPTR_Datatype, .datatype = type}; }
static Object wrap_win(Handle win) { return (Object){VPTR_Win, .win = win}; }
static Object wrap_file(MPI_File file) { return (Object){VPTR_File, .file = file}; }

static Object wrap_comm(Handle comm)
{
    int is_inter = 0, topology = MPI_UNDEFINED;
    PMPI_Comm_test_inter(comm, &is_inter);
    PMPI_Topo_test(comm, &topology);
    const void *vptr = is_inter                ? VPTR_Intercomm
                       : topology == MPI_CART  ? VPTR_Cartcomm
                       : topology == MPI_GRAPH ? VPTR_Graphcomm
                                               : VPTR_Intracomm;
    return (Object){vptr, .comm = comm};
}

static void *keep(const void *state, size_t size) { return memcpy(allocate(1, size), state, size); }

/* Reductions */

typedef void Reduction(const void *in, void *inout, int count, const Object *type);

static void reduce(void *in, void *inout, MPI_Count count, MPI_Datatype datatype, void *function)
{
    require(count == (int)count, "cannot give an operation more elements than an int can count");
    Object type = wrap_type(datatype);
    ((Reduction *)function)(in, inout, count, &type);
}

void init_op(Object *self, Reduction *function, bool commute)
{
    CHECKED(MPIX_Op_create_x(function ? reduce : NULL, NULL, commute, function, &self->op));
}

/* Error handlers */

typedef void Errhandler(Object *owner, int *code, ...);

#define ERRHANDLER(kind, Kind)                                                                     \
    static void handle_##kind##_error(MPI_##Kind handle, int code, void *function)                 \
    {                                                                                              \
        Object owner = wrap_##kind(handle);                                                        \
        ((Errhandler *)function)(&owner, &code);                                                   \
    }                                                                                              \
    RETURNS_OBJECT(create_##kind##_errhandler)(Result result, Errhandler *function)                \
    {                                                                                              \
        Object *handler = place(result, VPTR_Errhandler);                                          \
        CHECKED(MPIX_##Kind##_create_errhandler_x(function ? handle_##kind##_error : NULL, NULL,   \
                                                  function, &handler->errhandler));                \
        return handler;                                                                            \
    }

ERRHANDLER(comm, Comm)
ERRHANDLER(file, File)
ERRHANDLER(win, Win)

/* Attributes */

typedef int CopyAttribute(const Object *owner, int keyval, void *state, void *value, void *copy,
                          bool *flag);
typedef int DeleteAttribute(Object *owner, int keyval, void *value, void *state);

/* C has no call for the end of a key, so this stays allocated. Open MPI allows C's callbacks too. */
typedef struct {
    Wrap *wrap;
    CopyAttribute *copy;
    DeleteAttribute *delete;
    void *state;
    MPI_Comm_copy_attr_function *c_copy;
    MPI_Comm_delete_attr_function *c_delete;
} Keyval;

static int copy_attribute(Handle handle, int keyval, void *state, void *value, void *copy, int *flag)
{
    const Keyval *key = state;
    if (key->c_copy)
        return key->c_copy(handle, keyval, key->state, value, copy, flag);
    Object owner = key->wrap(handle);
    bool copied = false;
    int code = key->copy ? key->copy(&owner, keyval, key->state, value, copy, &copied) : 0;
    *flag = copied;
    return code;
}

static int delete_attribute(Handle handle, int keyval, void *value, void *state)
{
    const Keyval *key = state;
    if (key->c_delete)
        return key->c_delete(handle, keyval, value, key->state);
    Object owner = key->wrap(handle);
    return key->delete ? key->delete(&owner, keyval, value, key->state) : 0;
}

#define CREATE_KEYVAL(Kind, key, keyval)                                                           \
    MPI_##Kind##_create_keyval(copy_attribute, delete_attribute, keyval, keep(&key, sizeof key))

/* Generalized requests */

/* Open MPI's header makes this with `new`. */
typedef struct {
    void *state;
    int (*query)(void *state, Status *status);
    int (*free)(void *state);
    int (*cancel)(void *state, bool complete);
} Grequest;

int query_grequest(void *state, MPI_Status *status)
{
    const Grequest *request = state;
    Status object = {VPTR_Status, *status};
    int code = request->query(request->state, &object);
    *status = object.status;
    return code;
}

int free_grequest(void *state)
{
    Grequest request = *(Grequest *)state;
    delete_object(state);
    return request.free(request.state);
}

int cancel_grequest(void *state, int complete)
{
    const Grequest *request = state;
    return request->cancel(request->state, complete);
}

/* Data representations */

#ifdef FOR_OPEN_MPI
typedef void DatarepResult;
#define CODE_OF(call) (call, MPI_SUCCESS)
#else
typedef int DatarepResult;
#define CODE_OF(call) call
#endif

typedef DatarepResult Convert(void *memory, Object *type, int count, void *file,
                              MPI_Offset position, void *state);
typedef DatarepResult FileExtent(const Object *type, MPI_Aint *extent, void *state);

/* One direction, in C++ or, under Open MPI, in C. */
typedef struct {
    Convert *cxx;
    MPI_Datarep_conversion_function *c;
} Conversion;

typedef struct {
    Conversion read, write;
    FileExtent *extent;
    void *state;
} Datarep;

#define CONVERSION(direction)                                                                      \
    static int convert_##direction(void *memory, MPI_Datatype datatype, int count, void *file,     \
                                   MPI_Offset position, void *state)                               \
    {                                                                                              \
        const Datarep *datarep = state;                                                            \
        Object type = wrap_type(datatype);                                                         \
        if (datarep->direction.c)                                                                  \
            return datarep->direction.c(memory, datatype, count, file, position, datarep->state);  \
        return CODE_OF(                                                                            \
            datarep->direction.cxx(memory, &type, count, file, position, datarep->state));         \
    }

CONVERSION(read)
CONVERSION(write)

static int file_extent(MPI_Datatype datatype, MPI_Aint *extent, void *state)
{
    const Datarep *datarep = state;
    Object type = wrap_type(datatype);
    return CODE_OF(datarep->extent(&type, extent, datarep->state));
}

static void add_datarep(const char *name, Datarep it)
{
    CHECKED(MPI_Register_datarep(name, it.read.cxx || it.read.c ? convert_read : NULL,
                                 it.write.cxx || it.write.c ? convert_write : NULL,
                                 it.extent ? file_extent : NULL, keep(&it, sizeof it)));
}

void register_datarep(const char *name, Convert *read, Convert *write, FileExtent *extent,
                      void *state)
{
    add_datarep(name, (Datarep){{read}, {write}, extent, state});
}
