/* The methods that both libraries have and that do not follow from a C function's row. */

void do_nothing(void) {}

void delete_object(Object *self)
{
    require_runtime();
    operator_delete(self);
}

Object *clone_comm(const Object *self)
{
    Object clone = *self;
    if (self->comm != MPI_COMM_NULL)
        CHECKED(MPI_Comm_dup(self->comm, &clone.comm));
    require_runtime();
    return memcpy(operator_new(sizeof clone), &clone, sizeof clone);
}

void unpack(const Object *self, const void *inbuf, int insize, void *outbuf, int outcount,
            int *position, const Object *comm)
{
    CHECKED(MPI_Unpack(inbuf, insize, position, outbuf, outcount, self->datatype, comm->comm));
}

static MPI_Datatype *unwrap_types(MPI_Datatype *handles, const Object *types, int count)
{
    for (int i = 0; types && i < count; i++)
        handles[i] = types[i].datatype;
    return types ? handles : NULL;
}

void get_contents(const Object *self, int max_integers, int max_addresses, int max_types,
                  int *integers, MPI_Aint *addresses, Object *types)
{
    TEMPORARY(MPI_Datatype, handles, max_types);
    CHECKED(MPI_Type_get_contents(self->datatype, max_integers, max_addresses, max_types, integers,
                                  addresses, unwrap_types(handles, types, max_types)));
    for (int i = 0; types && i < max_types; i++)
        types[i].datatype = handles[i];
}

void alltoallw(const Object *self, const void *sendbuf, const int *sendcounts, const int *sdispls,
               const Object *sendtypes, void *recvbuf, const int *recvcounts, const int *rdispls,
               const Object *recvtypes)
{
    int is_inter = 0, peers = 0;
    CHECKED(PMPI_Comm_test_inter(self->comm, &is_inter));
    (is_inter ? PMPI_Comm_remote_size : PMPI_Comm_size)(self->comm, &peers);
    TEMPORARY(MPI_Datatype, sent, peers);
    TEMPORARY(MPI_Datatype, received, peers);
    CHECKED(MPI_Alltoallw(sendbuf, sendcounts, sdispls,
                          unwrap_types(sent, sendbuf == MPI_IN_PLACE ? NULL : sendtypes, peers),
                          recvbuf, recvcounts, rdispls, unwrap_types(received, recvtypes, peers),
                          self->comm));
}

static int *widen(int *flags, const bool *bools, int count)
{
    for (int i = 0; bools && i < count; i++)
        flags[i] = bools[i];
    return bools ? flags : NULL;
}

static int dimensions_of(const Object *cart)
{
    int count = 0;
    CHECKED(PMPI_Cartdim_get(cart->comm, &count));
    return count;
}

RETURNS_OBJECT(create_cart)
(Result result, const Object *self, int ndims, const int *dims, const bool *periods, bool reorder)
{
    Object *cart = place(result, VPTR_Cartcomm);
    TEMPORARY(int, flags, ndims);
    CHECKED(MPI_Cart_create(self->comm, ndims, dims, widen(flags, periods, ndims), reorder,
                            &cart->comm));
    return cart;
}

RETURNS_OBJECT(sub_cart)(Result result, const Object *self, const bool *remain)
{
    Object *cart = place(result, VPTR_Cartcomm);
    int ndims = dimensions_of(self);
    TEMPORARY(int, flags, ndims);
    CHECKED(MPI_Cart_sub(self->comm, widen(flags, remain, ndims), &cart->comm));
    return cart;
}

int map_cart(const Object *self, int ndims, const int *dims, const bool *periods)
{
    int rank = MPI_UNDEFINED;
    TEMPORARY(int, flags, ndims);
    CHECKED(MPI_Cart_map(self->comm, ndims, dims, widen(flags, periods, ndims), &rank));
    return rank;
}

void get_cart(const Object *self, int maxdims, int *dims, bool *periods, int *coords)
{
    TEMPORARY(int, flags, maxdims);
    CHECKED(MPI_Cart_get(self->comm, maxdims, dims, periods ? flags : NULL, coords));
    for (int i = 0; periods && i < maxdims; i++)
        periods[i] = flags[i];
}
