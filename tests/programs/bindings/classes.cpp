// The MPI:: classes, compiled against MPICH's, Intel's or Open MPI's header. It needs two ranks.
#include "check.h"
#include <complex>
#include <dlfcn.h>

using namespace MPI;

// Keeps the compiler from calling the header's method instead of the one in the virtual table.
template <class T> static T &opaque(const T &object)
{
    T *volatile pointer = const_cast<T *>(&object);
    return *pointer;
}

#undef WORLD
#define WORLD opaque(COMM_WORLD)
#define THROWS(error_class, call)                                                                  \
    do {                                                                                           \
        int thrown = SUCCESS;                                                                      \
        try {                                                                                      \
            call;                                                                                  \
        } catch (Exception exception) {                                                            \
            thrown = exception.Get_error_class();                                                  \
            CHECK(strlen(exception.Get_error_string()) > 0);                                       \
        }                                                                                          \
        CHECK(thrown == error_class);                                                              \
    } while (0)

static void messages()
{
    int got = -1, other = 1 - rank;
    Status status;
    Request request = WORLD.Irecv(&got, 1, INT, ANY_SOURCE, ANY_TAG);
    WORLD.Ssend(&rank, 1, INT, other, 7);
    opaque(request).Wait(status);
    CHECK(got == other && request == REQUEST_NULL && opaque(status).Get_count(INT) == 1);
    CHECK(opaque(status).Get_source() == other && opaque(status).Get_tag() == 7);

    Prequest send = WORLD.Send_init(&rank, 1, INT, other, 8);
    opaque(send).Start();
    WORLD.Probe(other, 8, status);
    CHECK(WORLD.Iprobe(other, 8) && !WORLD.Iprobe(other, 9) && !opaque(status).Is_cancelled());
    WORLD.Recv(&got, 1, INT, other, 8);
    while (!opaque(send).Test()) {}
    opaque(send).Free();

    static char space[1000];
    void *detached;
    Attach_buffer(space, sizeof space);
    WORLD.Bsend(&rank, 1, INT, other, 1);
    WORLD.Recv(&got, 1, INT, other, 1, status);
    CHECK(Detach_buffer(detached) == sizeof space && detached == space);
    WORLD.Sendrecv_replace(&got, 1, INT, other, 2, other, 2);
    CHECK(got == rank);
}

static void multiply(const void *in, void *inout, int count, const Datatype &type)
{
    CHECK(type == INT && opaque(type).Get_size() == sizeof(int));
    for (int i = 0; i < count; i++)
        ((int *)inout)[i] *= ((const int *)in)[i];
}

static void collectives()
{
    int own[2] = {rank + 2, rank + 5}, got[2];
    Op product;
    product.Init(multiply, false);
    CHECK(!opaque(product).Is_commutative() && opaque(SUM).Is_commutative());
    WORLD.Allreduce(own, got, 2, INT, product);
    CHECK(got[0] == 6 && got[1] == 30);
    opaque(product).Free();
    CHECK(product == OP_NULL);

    std::complex<double> number(1, rank);
    WORLD.Allreduce(IN_PLACE, &number, 1, DOUBLE_COMPLEX, SUM);
    CHECK(number == std::complex<double>(2, 1));
    bool any = rank == 1;
    WORLD.Allreduce(IN_PLACE, &any, 1, BOOL, LOR);
    int pair[2] = {rank, rank};
    WORLD.Allreduce(IN_PLACE, pair, 1, TWOINT, MAXLOC);
    CHECK(any && pair[1] == 1);

    int ones[2] = {1, 1}, places[2] = {0, sizeof(int)};
    Datatype types[2] = {INT, INT};
    WORLD.Alltoallw(own, ones, places, types, got, ones, places, types);
    CHECK(got[0] == (rank ? 5 : 2) && got[1] == got[0] + 1);
    WORLD.Scan(own, got, 1, INT, SUM);
    CHECK(got[0] == (rank ? 5 : 2));
}

static void datatypes()
{
    Datatype vector = opaque(INT).Create_vector(2, 1, 2), inner[1];
    opaque(vector).Commit();
    int integers[3], data[3] = {1, 2, 3}, got[2], position = 0, length;
    Aint addresses[1], lower, extent;
    opaque(vector).Get_extent(lower, extent);
    opaque(vector).Get_contents(3, 0, 1, integers, addresses, inner);
    CHECK(extent == 3 * sizeof(int) && integers[2] == 2 && inner[0] == INT);

    char packed[64], name[MPI_MAX_OBJECT_NAME];
    CHECK(opaque(vector).Pack_size(1, WORLD) >= 8);
    opaque(vector).Pack(data, 1, packed, sizeof packed, position, WORLD);
    position = 0;
    opaque(INT).Unpack(packed, sizeof packed, got, 2, position, WORLD);
    CHECK(got[0] == 1 && got[1] == 3);
    opaque(DOUBLE).Get_name(name, length);
    CHECK(strcmp(name, "MPI_DOUBLE") == 0 && Get_address(data + 1) - Get_address(data) == 4);
    opaque(vector).Free();
    CHECK(vector == DATATYPE_NULL);
}

static void communicators()
{
    Group all = WORLD.Get_group(), own = opaque(all).Incl(1, &rank);
    CHECK(opaque(own).Get_size() == 1 && opaque(GROUP_EMPTY).Get_rank() == UNDEFINED);
    Intracomm alone = WORLD.Split(rank, 0), none = WORLD.Split(UNDEFINED, 0);
    CHECK(none == COMM_NULL && Comm::Get_parent() == COMM_NULL);
    Intercomm bridge = opaque(alone).Create_intercomm(0, WORLD, 1 - rank, 3);
    CHECK(opaque(bridge).Is_inter() && opaque(bridge).Get_remote_size() == 1);
    Intracomm reversed = opaque(bridge).Merge(rank == 0);
    CHECK(opaque(reversed).Get_rank() == 1 - rank);

    int dimensions[2] = {0, 1}, place[2], from, to;
    bool periods[2] = {true, false}, wraps[2] = {false, true};
    Compute_dims(2, 2, dimensions);
    Cartcomm grid = WORLD.Create_cart(2, dimensions, periods, false);
    opaque(grid).Get_topo(2, dimensions, wraps, place);
    opaque(grid).Shift(0, 1, from, to);
    CHECK(wraps[0] && !wraps[1] && place[0] == rank && to == 1 - rank);
    Cartcomm row = opaque(grid).Sub(periods);
    CHECK(opaque(row).Get_dim() == 1 && opaque(row).Map(1, dimensions, periods) == rank);
    int ends[2] = {1, 2}, edges[2] = {1, 0};
    Graphcomm graph = WORLD.Create_graph(2, ends, edges, false);
    CHECK(opaque(graph).Get_neighbors_count(rank) == 1 && opaque(graph).Get_topology() == GRAPH);

    Comm &clone = opaque<Comm>(grid).Clone();
    CHECK(dynamic_cast<Cartcomm *>(&clone) && !dynamic_cast<Intercomm *>(&clone));
    CHECK(Comm::Compare(clone, grid) == CONGRUENT);
    clone.Free();
    delete &clone;
    Comm &second = WORLD.Clone();
    CHECK(dynamic_cast<Intracomm *>(&second) && second.Get_size() == 2);
    second.Free();
    delete &second;
}

static int copy(const Comm &comm, int, void *state, void *value, void *copied, bool &flag)
{
    CHECK(comm.Get_size() == 2);
    ++*(int *)state;
    *(void **)copied = value;
    flag = true;
    return SUCCESS;
}

static int forget(Comm &, int, void *, void *state)
{
    *(int *)state += 10;
    return SUCCESS;
}

// The headers disagree on whether the value is constant.
template <class Value>
static int keep_to_type(const Datatype &, int, void *, Value *, void *, bool &flag)
{
    flag = false;
    return SUCCESS;
}

static int forget_type(Datatype &, int, void *value, void *)
{
    *(int *)value = 0;
    return SUCCESS;
}

static void attributes()
{
    int calls = 0, value = 5, *found = NULL;
    int key = Comm::Create_keyval(copy, forget, &calls);
    WORLD.Set_attr(key, &value);
    Intracomm twin = WORLD.Dup();
    CHECK(opaque(twin).Get_attr(key, &found) && found == &value);
    opaque(twin).Free();
    WORLD.Delete_attr(key);
    CHECK(calls == 21 && !WORLD.Get_attr(key, &found));
    CHECK(WORLD.Get_attr(TAG_UB, &found) && *found >= 32767);

    Datatype pair = opaque(INT).Create_contiguous(2);
    opaque(pair).Set_attr(Datatype::Create_keyval(keep_to_type, forget_type, 0), &value);
    opaque(pair).Free();
    CHECK(value == 0);
}

static int query(void *, Status &status)
{
    status.Set_elements(BYTE, 3);
    status.Set_cancelled(false);
    return SUCCESS;
}

static int release(void *state)
{
    *(bool *)state = true;
    return SUCCESS;
}

static int cancel(void *, bool) { return SUCCESS; }

static void generalized_requests()
{
    bool released = false;
    Status status;
    Grequest request = Grequest().Start(query, release, cancel, &released);
    CHECK(!opaque(request).Test());
    opaque(request).Complete();
    opaque(request).Wait(status);
    CHECK(released && status.Get_count(BYTE) == 3);
}

static void windows_and_files()
{
    int *cell = (int *)Alloc_mem(sizeof *cell, INFO_NULL), got[2];
    Win window = Win::Create(cell, sizeof *cell, 1, INFO_NULL, WORLD);
    opaque(window).Fence(0);
    opaque(window).Put(&rank, 1, INT, 1 - rank, 0, 1, INT);
    opaque(window).Fence(MODE_NOSUCCEED);
    CHECK(*cell == 1 - rank);
    opaque(window).Set_errhandler(ERRORS_THROW_EXCEPTIONS);
    THROWS(ERR_RANK, opaque(window).Lock(LOCK_SHARED, 9, 0));
    opaque(window).Free();
    Free_mem(cell);

    char value[8];
    Info info = Info::Create();
    opaque(info).Set("key", "value");
    CHECK(opaque(info).Get("key", 7, value) && strcmp(value, "value") == 0);
    File file = File::Open(WORLD, "numbers", MODE_CREATE | MODE_RDWR, info);
    opaque(file).Set_view(0, INT, INT, "native", info);
    opaque(file).Set_atomicity(true);
    opaque(file).Write_at_all(rank, &rank, 1, INT);
    WORLD.Barrier();
    opaque(file).Read_at(0, got, 2, INT);
    CHECK(got[0] == 0 && got[1] == 1 && opaque(file).Get_size() == sizeof got);
    opaque(file).Set_errhandler(ERRORS_THROW_EXCEPTIONS);
    THROWS(ERR_COUNT, opaque(file).Read_at(0, got, -1, INT));
    opaque(file).Close();
    CHECK(file == FILE_NULL);
    opaque(info).Free();
}

static int handled;

static void note(Comm &comm, int *code, ...)
{
    CHECK(comm == COMM_WORLD && comm.Get_size() == 2);
    handled = Get_error_class(*code);
}

static void errors()
{
    Errhandler handler = Comm::Create_errhandler(note);
    WORLD.Set_errhandler(handler);
    opaque(handler).Free();
    WORLD.Send(&rank, 1, INT, 9, 0);
    CHECK(handled == ERR_RANK);

    WORLD.Set_errhandler(ERRORS_THROW_EXCEPTIONS);
    opaque(COMM_SELF).Set_errhandler(ERRORS_THROW_EXCEPTIONS);
    THROWS(ERR_RANK, WORLD.Send(&rank, 1, INT, 9, 0));
    THROWS(ERR_TAG, WORLD.Comm::Send(&rank, 1, INT, 0, -5));
    THROWS(ERR_COUNT, opaque(INT).Create_contiguous(-1));
    THROWS(ERR_COUNT, INT.Datatype::Create_contiguous(-1));
    THROWS(ERR_OTHER, WORLD.Call_errhandler(ERR_OTHER));
    THROWS(SUCCESS, WORLD.Barrier());
    Intracomm heir = WORLD.Dup();
    THROWS(ERR_ROOT, opaque(heir).Bcast(&rank, 1, INT, 9));

    // Libraries save a handler, set their own, and restore and free the saved one.
    for (int i = 0; i < 3; i++) {
        Errhandler saved = WORLD.Get_errhandler();
        CHECK(saved == ERRORS_THROW_EXCEPTIONS);
        WORLD.Set_errhandler(ERRORS_RETURN);
        THROWS(SUCCESS, WORLD.Send(&rank, 1, INT, 9, 0));
        WORLD.Set_errhandler(saved);
        saved.Free();
    }
    THROWS(ERR_RANK, WORLD.Send(&rank, 1, INT, 9, 0));
}

int main(int argc, char **argv)
{
    CHECK(!Is_initialized() && Init_thread(argc, argv, THREAD_FUNNELED) >= THREAD_FUNNELED);
    rank = WORLD.Get_rank();
    CHECK(WORLD.Get_size() == 2 && Is_thread_main() && Wtick() > 0);
    messages();
    collectives();
    datatypes();
    communicators();
    attributes();
    generalized_requests();
    windows_and_files();
    errors();
    Finalize();
    CHECK(Is_finalized());

    // The test checks whose C++ library this was.
    Dl_info library;
    CHECK(dladdr(dlsym(RTLD_NEXT, "_ZN3MPI10COMM_WORLDE"), &library));
    puts(library.dli_fname);
}
