/* What only MPICH's header leaves to the library. */

void *alloc_mem(MPI_Aint size, const Object *info)
{
    void *memory = NULL;
    CHECKED(MPI_Alloc_mem(size, info->info, &memory));
    return memory;
}

void call_world_errhandler(int code) { CHECKED(MPI_Comm_call_errhandler(MPI_COMM_WORLD, code)); }

#define KEYVAL(kind, Kind)                                                                         \
    int create_##kind##_keyval(CopyAttribute *copy, DeleteAttribute *delete, void *state)          \
    {                                                                                              \
        int keyval;                                                                                \
        Keyval key = {wrap_##kind, copy, delete, state};                                           \
        CHECKED(CREATE_KEYVAL(Kind, key, &keyval));                                                \
        return keyval;                                                                             \
    }

KEYVAL(comm, Comm)
KEYVAL(type, Type)
KEYVAL(win, Win)

/* Unlike the standard's, this method is not static, and also sets the object that it is called on. */
RETURNS_OBJECT(start_grequest)
(Result result, Object *self, void *query, void *free, void *cancel, void *state)
{
    require_runtime();
    Grequest *callbacks = operator_new(sizeof *callbacks);
    *callbacks = (Grequest){state, query, free, cancel};
    CHECKED(MPI_Grequest_start(query ? query_grequest : NULL, free ? free_grequest : NULL,
                               cancel ? cancel_grequest : NULL, callbacks, &self->request));
    Object *request = place(result, VPTR_Grequest);
    request->request = self->request;
    return request;
}
