/* File pointers, data representations, atomic mode and the errors of MPI-IO. */
#include "../bindings/check.h"

#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

static MPI_File open_scratch(void) {
    MPI_File file;
    int mode = MPI_MODE_RDWR | MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_DELETE_ON_CLOSE;
    CHECK(MPI_File_open(WORLD, "scratch", mode, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    return file;
}

/* Each rank sees every `ranks`th integer. */
static void interleave(MPI_File file, MPI_Datatype etype, int width, const char *representation) {
    MPI_Datatype filetype = resized(etype, ranks * width);
    MPI_File_set_view(file, rank * width, etype, filetype, representation, MPI_INFO_NULL);
    MPI_Type_free(&filetype);
}

static void individual_pointer(void) {
    MPI_File file = open_scratch();
    MPI_Offset offset;
    MPI_Request request;
    int values[3] = {rank, rank + 10, rank + 20}, value;
    interleave(file, MPI_INT, sizeof(int), "native");
    MPI_File_iwrite_all(file, values, 3, MPI_INT, &request);
    MPI_File_get_position(file, &offset);
    CHECK(offset == 3);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_File_sync(file);
    MPI_File_seek(file, -2, MPI_SEEK_END);
    MPI_File_read_all_begin(file, &value, 1, MPI_INT);
    MPI_File_read_all_end(file, &value, MPI_STATUS_IGNORE);
    CHECK(value == rank + 10);
    MPI_File_get_byte_offset(file, 2, &offset);
    CHECK(offset == (2 * ranks + rank) * (int)sizeof(int));
    MPI_File_close(&file);
}

static void shared_pointer(void) {
    enum { EACH = 50 };
    MPI_File file = open_scratch();
    MPI_Offset position;
    int value, mine = 0;
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_write_ordered(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    for (int turn = 0; turn < EACH; turn++)
        MPI_File_write_shared(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_File_get_position_shared(file, &position);
    CHECK(position == ranks * (EACH + 1));
    for (int at = ranks; at < position; at++) {
        MPI_File_read_at(file, at, &value, 1, MPI_INT, MPI_STATUS_IGNORE);
        mine += value == rank;
    }
    CHECK(mine == EACH);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_read_ordered(file, &value, 1, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(value == rank);
    MPI_File_close(&file);
}

static void external32(void) {
    MPI_File file = open_scratch();
    MPI_Aint extent;
    long values[2] = {0x01020304, -2}, back[2];
    unsigned char bytes[4];
    interleave(file, MPI_LONG, 4, "external32");
    MPI_File_get_type_extent(file, MPI_LONG, &extent);
    CHECK(extent == 4);
    MPI_File_write_all(file, values, 2, MPI_LONG, MPI_STATUS_IGNORE);
    MPI_File_read_at_all(file, 0, back, 2, MPI_LONG, MPI_STATUS_IGNORE);
    CHECK(memcmp(values, back, sizeof back) == 0);
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
    MPI_File_read_at(file, 4 * rank, bytes, 4, MPI_BYTE, MPI_STATUS_IGNORE);
    CHECK(memcmp(bytes, "\1\2\3\4", 4) == 0);
    MPI_File_close(&file);
}

static int widen(void *user, MPI_Datatype type, int count, void *file, MPI_Offset at, void *state) {
    for (int item = 0; item < count; item++)
        ((int *)user)[at + item] = ((char *)file)[item];
    return type == MPI_INT ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static int narrow(void *user, MPI_Datatype type, int count, void *file, MPI_Offset at, void *state) {
    for (int item = 0; item < count; item++)
        ((char *)file)[item] = (char)((int *)user)[at + item];
    return type == MPI_INT ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static int one_byte(MPI_Datatype type, MPI_Aint *extent, void *state) {
    *extent = 1;
    return MPI_SUCCESS;
}

static void user_representation(void) {
    MPI_File file = open_scratch();
    MPI_Offset bytes;
    int values[3] = {rank, 7, 9}, back[3];
    CHECK(MPI_Register_datarep("tiny", widen, narrow, one_byte, NULL) == MPI_SUCCESS);
    CHECK(class_of(MPI_Register_datarep("tiny", widen, narrow, one_byte, NULL)) == MPI_ERR_DUP_DATAREP);
    interleave(file, MPI_INT, 1, "tiny");
    MPI_File_write_all(file, values, 3, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_sync(file);
    MPI_File_get_size(file, &bytes);
    MPI_File_read_at(file, 0, back, 3, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(bytes == 3 * ranks && memcmp(values, back, sizeof back) == 0);
    MPI_File_close(&file);
}

/* A reader never sees a mixture of two writes, even of pieces too far apart to sieve. */
static void atomic_mode(void) {
    enum { PIECES = 16 };
    MPI_File file = open_scratch();
    MPI_Datatype sparse;
    int values[PIECES];
    MPI_Type_vector(PIECES, 1, 5000, MPI_INT, &sparse);
    MPI_Type_commit(&sparse);
    MPI_File_set_view(file, 0, MPI_INT, sparse, "native", MPI_INFO_NULL);
    MPI_File_set_atomicity(file, 1);
    for (int round = 0; round < 200; round++) {
        for (int piece = 0; piece < PIECES; piece++)
            values[piece] = round * ranks + rank;
        MPI_File_write_at(file, 0, values, PIECES, MPI_INT, MPI_STATUS_IGNORE);
        MPI_File_read_at(file, 0, values, PIECES, MPI_INT, MPI_STATUS_IGNORE);
        CHECK(memcmp(values, values + 1, sizeof values - sizeof(int)) == 0);
    }
    MPI_Type_free(&sparse);
    MPI_File_close(&file);
}

static int try_open(const char *path, int mode) {
    MPI_File file;
    return class_of(MPI_File_open(WORLD, path, mode, MPI_INFO_NULL, &file));
}

static void bad_requests(void) {
    MPI_File file = open_scratch(), reader;
    CHECK(try_open("missing", MPI_MODE_RDONLY) == MPI_ERR_NO_SUCH_FILE);
    CHECK(try_open("scratch", MPI_MODE_RDWR | MPI_MODE_CREATE | MPI_MODE_EXCL) == MPI_ERR_FILE_EXISTS);
    CHECK(try_open("scratch", MPI_MODE_RDONLY | MPI_MODE_CREATE) == MPI_ERR_AMODE);
    CHECK(try_open(".", MPI_MODE_RDONLY) == MPI_ERR_BAD_FILE);
    CHECK(ranks == 1 || try_open("scratch", rank ? MPI_MODE_RDONLY : MPI_MODE_RDWR) == MPI_ERR_NOT_SAME);
    CHECK(class_of(MPI_File_delete("missing", MPI_INFO_NULL)) == MPI_ERR_NO_SUCH_FILE);

    MPI_File_open(WORLD, "scratch", MPI_MODE_RDONLY, MPI_INFO_NULL, &reader);
    CHECK(class_of(MPI_File_write(reader, &rank, 1, MPI_INT, MPI_STATUS_IGNORE)) == MPI_ERR_READ_ONLY);
    CHECK(class_of(MPI_File_seek(reader, -1, MPI_SEEK_SET)) == MPI_ERR_ARG);
    CHECK(class_of(MPI_File_set_view(reader, 0, MPI_INT, MPI_INT, "ebcdic", MPI_INFO_NULL)) ==
          MPI_ERR_UNSUPPORTED_DATAREP);
    /* One rank's mistake does not leave the others waiting. */
    int value, code = MPI_File_read_at_all(reader, -rank, &value, 1, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(rank == 0 || class_of(code) == MPI_ERR_ARG);
    MPI_File_close(&reader);
    MPI_File_close(&file);
}

/* Only the last rank passes a bad argument. All fail with it, and the file stays usable. */
static void one_ranks_mistakes(void) {
    const int errs = rank == ranks - 1, count = errs ? -1 : 1;
    MPI_File file = open_scratch(), other;
    MPI_Datatype type = errs ? MPI_DATATYPE_NULL : MPI_INT;
    MPI_Status *ignore = MPI_STATUS_IGNORE;
    MPI_Info info, freed;
    MPI_Offset bytes;
    int value;
    MPI_Info_create(&info);
    freed = info;
    MPI_Info_free(&info);
    info = errs ? freed : MPI_INFO_NULL;
    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);

    CHECK(try_open(errs ? NULL : "scratch", MPI_MODE_RDONLY) == MPI_ERR_ARG);
    CHECK(try_open("scratch", errs ? -1 : MPI_MODE_RDONLY) == MPI_ERR_AMODE);
    CHECK(class_of(MPI_File_open(WORLD, "scratch", MPI_MODE_RDONLY, MPI_INFO_NULL,
                                 errs ? NULL : &other)) == MPI_ERR_ARG);
    CHECK(class_of(MPI_File_set_info(file, info)) == MPI_ERR_INFO);
    CHECK(class_of(MPI_File_set_view(file, 0, type, type, "native", MPI_INFO_NULL)) == MPI_ERR_TYPE);
    CHECK(class_of(MPI_File_seek_shared(file, 0, errs ? -1 : MPI_SEEK_SET)) == MPI_ERR_ARG);
    CHECK(class_of(MPI_File_write_all(file, &rank, count, MPI_INT, ignore)) == MPI_ERR_COUNT);
    CHECK(class_of(MPI_File_write_ordered(file, &rank, 1, type, ignore)) == MPI_ERR_TYPE);
    CHECK(class_of(MPI_File_read_at_all(file, 0, errs ? NULL : &value, 1, MPI_INT, ignore)) ==
          MPI_ERR_BUFFER);
    CHECK(class_of(MPI_File_write_all_begin(file, &rank, count, MPI_INT)) == MPI_ERR_COUNT);
    MPI_File_get_size(file, &bytes);
    CHECK(bytes == 0);

    CHECK(MPI_File_write_ordered_begin(file, &rank, 1, MPI_INT) == MPI_SUCCESS);
    CHECK(errs || MPI_File_write_ordered_end(file, &rank, ignore) == MPI_SUCCESS);
    CHECK(class_of(MPI_File_read_all_begin(file, &value, 1, MPI_INT)) == MPI_ERR_IO);
    CHECK(!errs || MPI_File_write_ordered_end(file, &rank, ignore) == MPI_SUCCESS);
    CHECK(MPI_File_read_at_all(file, rank * sizeof(int), &value, 1, MPI_INT, ignore) == MPI_SUCCESS);
    CHECK(value == rank);
    MPI_File_close(&file);
}

/* Every rank hears of a failed collective write, whichever rank held its data at the time. */
static void no_room(void) {
    static int values[10000];
    MPI_File file;
    MPI_File_open(WORLD, "/dev/full", MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    CHECK(class_of(MPI_File_write(file, values, 1, MPI_INT, MPI_STATUS_IGNORE)) == MPI_ERR_NO_SPACE);
    interleave(file, MPI_INT, sizeof(int), "native");
    CHECK(class_of(MPI_File_write_all(file, values, 9, MPI_INT, MPI_STATUS_IGNORE)) == MPI_ERR_NO_SPACE);
    MPI_File_close(&file);

    /* Under a size limit the kernel writes a part and reports no error for it. */
    struct rlimit usual, small;
    file = open_scratch();
    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &usual);
    small = (struct rlimit){1000, usual.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
    int code = MPI_File_write(file, values, 10000, MPI_INT, MPI_STATUS_IGNORE);
    setrlimit(RLIMIT_FSIZE, &usual);
    CHECK(class_of(code) == MPI_ERR_NO_SPACE);
    MPI_File_close(&file);
}

static int try_view(MPI_File file, int first, int second) {
    MPI_Datatype filetype;
    MPI_Type_create_indexed_block(2, 3, (int[]){first, second}, MPI_INT, &filetype);
    MPI_Type_commit(&filetype);
    int code = MPI_File_set_view(file, 0, MPI_INT, filetype, "native", MPI_INFO_NULL);
    MPI_Type_free(&filetype);
    return class_of(code);
}

static void disordered_views(void) {
    MPI_File file = open_scratch(), reader;
    int values[6] = {0, 1, 2, 3, 4, 5};
    MPI_File_write_at_all(file, 0, values, 6, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    CHECK(try_view(file, 0, 3) == MPI_SUCCESS);
    CHECK(try_view(file, 5, rank == 0 ? 1 : 9) == MPI_ERR_IO);
    CHECK(try_view(file, 0, 2) == MPI_ERR_IO);

    MPI_File_open(WORLD, "scratch", MPI_MODE_RDONLY, MPI_INFO_NULL, &reader);
    CHECK(try_view(reader, 5, 1) == MPI_ERR_IO);
    CHECK(try_view(reader, 0, 2) == MPI_SUCCESS);
    MPI_File_read_all(reader, values, 6, MPI_INT, MPI_STATUS_IGNORE);
    CHECK(memcmp(values, (int[]){0, 1, 2, 2, 3, 4}, sizeof values) == 0);
    MPI_File_close(&reader);
    MPI_File_close(&file);
}

static void name_hint(void) {
    MPI_File file = open_scratch();
    MPI_Info info;
    char name[64] = "";
    int found;
    MPI_File_get_info(file, &info);
    MPI_Info_get_string(info, "filename", &(int){sizeof name}, name, &found);
    CHECK(strcmp(name, "scratch") == 0);
    MPI_Info_free(&info);
    MPI_File_close(&file);
}

/* Rank 0 only watches the file, which rank 1 writes once rank 0 has matched its send. */
static void polling_serves_peers(void) {
    for (int way = 0; way < 3 && ranks > 1; way++) {
        MPI_File file = open_scratch();
        MPI_Request request;
        MPI_Offset seen = 0, one = 1;
        if (rank == 0)
            MPI_Irecv(NULL, 0, MPI_INT, 1, 0, WORLD, &request);
        MPI_Barrier(WORLD);
        if (rank == 1) {
            usleep(10000);
            MPI_Ssend(NULL, 0, MPI_INT, 0, 0, WORLD);
            MPI_File_write_shared(file, &one, 1, MPI_OFFSET, MPI_STATUS_IGNORE);
        }
        while (rank == 0 && seen == 0) {
            if (way == 0)
                MPI_File_get_position_shared(file, &seen);
            else if (way == 1)
                MPI_File_get_size(file, &seen);
            else
                MPI_File_read_at(file, 0, &seen, 1, MPI_OFFSET, MPI_STATUS_IGNORE);
        }
        if (rank == 0)
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_File_close(&file);
    }
}

int main(void) {
    begin(MPI_THREAD_MULTIPLE);
    individual_pointer();
    shared_pointer();
    external32();
    user_representation();
    atomic_mode();
    bad_requests();
    one_ranks_mistakes();
    no_room();
    disordered_views();
    name_hint();
    polling_serves_peers();
    CHECK(access("scratch", F_OK) != 0);
    return finish();
}
